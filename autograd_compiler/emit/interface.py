"""How a kernel is called: its parameters, its header, and its entry points in C or C++."""

from __future__ import annotations

from collections.abc import Sequence

from autograd_compiler.emit import GENERATED_MARK
from autograd_compiler.emit.names import Names
from autograd_compiler.emit.text import call, comment, function, heading, indented, paragraphs, wrap
from autograd_compiler.errors import ArgumentError
from autograd_compiler.ir.index import ONE
from autograd_compiler.ir.printer import print_program, print_shape
from autograd_compiler.ir.program import Program
from autograd_compiler.status import Status

STACK_BYTES = 32 * 1024  # a workspace up to this size needs no malloc

STATUSES = f"""\
#ifndef AC_STATUS_DEFINED
#define AC_STATUS_DEFINED
enum {{ {", ".join(f"AC_{status.name}" for status in Status)} }};
#endif"""

_NOTES = (
    "Returns AC_OK or an error. Tensors are row-major, and one that is written overlaps no other.",
    "The bytes of workspace that the next function needs to use every thread.",
    "The same kernel, which never allocates. With less workspace it uses fewer threads.",
)


class Interface:
    def __init__(self, program: Program, dtype: str, order: Sequence[str] | None) -> None:
        """`order` names the pointers. An input and the output of its name then share one."""
        self.program, self.name, self.dtype = program, program.name, dtype
        self.in_place = order is not None
        self.tensors = program.inputs + program.outputs
        self.written = set(program.outputs)
        if order is not None:
            named = {tensor.name: tensor for tensor in reversed(self.tensors)}
            self.tensors = tuple(named[name] for name in order)
            self.written = {named[output.name] for output in program.outputs}
        # The caller's names are given out first, so that they are the ones kept.
        self.names = Names([self.name])
        self.sizes = [self.names.size(name) for name in program.sizes]
        self.pointers = [self.names.buffer(tensor) for tensor in self.tensors]
        for output in program.outputs:  # one that shares a pointer still has a name of its own
            self.names.buffer(output)
        self.types = ["int64_t" if tensor.integer else dtype for tensor in self.tensors]
        self.arguments = self.sizes + self.pointers
        self.size_parameters = [f"int64_t {size}" for size in self.sizes]
        self.parameters = self.size_parameters + [
            f"{'' if tensor in self.written else 'const '}{type} *{name}"
            for tensor, type, name in zip(self.tensors, self.types, self.pointers, strict=True)
        ]
        source = comment(print_program(program))
        self.preface = "\n".join([f"// {GENERATED_MARK}. Do not edit.", "//", *source])

    def header(self) -> str:
        shapes = "".join(
            f"\n  {name}{print_shape(tensor.shape) if tensor.shape else ', a scalar,'} is "
            + ("written" if tensor in self.written else "read")
            for tensor, name in zip(self.tensors, self.pointers, strict=True)
        )
        notes = (_NOTES[0] + shapes, *_NOTES[1:])
        declarations = (
            "\n".join([*comment(note), *wrap(f"{line};")])
            for note, line in zip(notes, self._headings("", self.name), strict=True)
        )
        return paragraphs(
            self.preface,
            f"#ifndef AC_{self.name}_H\n#define AC_{self.name}_H",
            "#include <stddef.h>\n#include <stdint.h>",
            STATUSES,
            '#ifdef __cplusplus\nextern "C" {\n#endif',
            *declarations,
            "#ifdef __cplusplus\n}\n#endif",
            "#endif",
        )

    def c_entries(self, linkage: str = "", name: str = "") -> list[str]:
        """The header's three functions, in terms of `ac_run`."""
        name = name or self.name
        allocating, measuring, twin = self._headings(linkage, name)
        nothing = ["NULL"] * len(self.pointers)
        measure = call("ac_run", *self.sizes, *nothing, "NULL", "0", "&bytes")
        run = call("ac_run", *self.arguments, "(char *)workspace", "bytes", "NULL")
        run_twin = call(f"{name}_with_workspace", *self.arguments, "workspace", "bytes")
        allocate = indented(
            f"char stack[{STACK_BYTES}];",
            f"size_t bytes = {call(f'{name}_workspace_size', *self.sizes)};",
            "void *workspace = bytes > sizeof stack ? malloc(bytes) : stack;",
            f"int status = {run_twin};",
            "if (workspace != stack) free(workspace);",
            "return status;",
        )
        return [
            function(measuring, indented("size_t bytes = 0;", f"{measure};", "return bytes;")),
            function(twin, indented(f"return {run};")),
            function(allocating, allocate),
        ]

    def cpp_entries(self) -> list[str]:
        """One `void` function that takes arrays by reference, and throws if it fails."""
        if self.sizes:
            size = self.program.sizes[0]
            raise ArgumentError(
                f"C++ takes arrays by reference, so it needs the size `{size}` bound",
                hint=f'add `"sizes": {{"{size}": 64}}` to the case',
            )
        references, pointers = [], []
        for tensor, type, name in zip(self.tensors, self.types, self.pointers, strict=True):
            extents = "".join(f"[{extent.value}]" for extent in tensor.shape)
            is_scalar = tensor.shape in ((), (ONE,))
            references.append(f"{type} &{name}" if is_scalar else f"{type} (&{name}){extents}")
            pointers.append(f"({type} *)&{name}")
        causes = (f'"{self.name}: {status.name.lower().replace("_", " ")}"' for status in Status)
        body = indented(
            f"static const char *const failure[] = {{{', '.join(causes)}}};",
            f"int status = {call('ac_kernel', *pointers)};",
            "if (status) throw std::runtime_error(failure[status]);",
        )
        entry = function(heading("void", self.name, references), body)
        return [*self.c_entries("static inline ", "ac_kernel"), "#include <stdexcept>", entry]

    def _headings(self, linkage: str, name: str) -> list[str]:
        workspace = ["void *workspace", "size_t bytes"]
        return [
            heading(f"{linkage}int", name, self.parameters),
            heading(f"{linkage}size_t", f"{name}_workspace_size", self.size_parameters),
            heading(f"{linkage}int", f"{name}_with_workspace", self.parameters + workspace),
        ]
