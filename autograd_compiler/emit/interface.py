"""A kernel's files: the entry points, their header, and everything that they call."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from autograd_compiler.emit import GENERATED_MARK
from autograd_compiler.emit.expressions import Speller
from autograd_compiler.emit.library import Library
from autograd_compiler.emit.names import Names
from autograd_compiler.emit.statements import (
    INDENT,
    OWN_NAMES,
    Unit,
    Writer,
    comment,
    function,
    wrap,
)
from autograd_compiler.errors import ArgumentError
from autograd_compiler.ir.expr import Tensor
from autograd_compiler.ir.index import ONE, ZERO, Size
from autograd_compiler.ir.printer import print_shape
from autograd_compiler.ir.program import Program
from autograd_compiler.lower.loops import Block, Procedure
from autograd_compiler.status import Status
from autograd_compiler.target import CACHE_LINE, Target

STACK_BYTES = 32 * 1024  # a workspace up to this size needs no malloc

_STATUSES = f"""\
#ifndef AC_STATUS_DEFINED
#define AC_STATUS_DEFINED
enum {{ {", ".join(f"AC_{status.name}" for status in Status)} }};
#endif"""

_INCLUDES = "\n".join(f"#include <{name}.h>" for name in ("math", "stdint", "stdlib", "string"))

_CONTRACTION = """\
// A product and a sum may fuse. Nothing else that changes a result is allowed.
#if defined(__clang__)
#pragma clang fp contract(fast)
#elif defined(__GNUC__)
#pragma GCC optimize("fp-contract=fast")
#endif"""

_THREADS = """\
#ifdef _OPENMP
#include <omp.h>
#define AC_THREADS omp_get_max_threads()
#define AC_THREAD omp_get_thread_num()
#define AC_PRAGMA(text) _Pragma(#text)
#define AC_PARALLEL(worthwhile) \\
    AC_PRAGMA(omp parallel for if(worthwhile) num_threads(threads) reduction(max : status))
#else
#define AC_THREADS 1
#define AC_THREAD 0
#define AC_PARALLEL(worthwhile) (void)threads;
#endif"""


@dataclass(frozen=True)
class Interface:
    """How a kernel is called. With `shared_pointers`, an input and output of one name are one."""

    program: Program
    tensors: tuple[Tensor, ...]
    shared_pointers: bool
    dtype: str
    source: str  # the program, as text for the files' heads


@dataclass(frozen=True)
class Version:
    """The kernel as lowered for one target."""

    target: Target
    procedure: Procedure


class Files:
    def __init__(self, interface: Interface) -> None:
        self.interface, self.name = interface, interface.program.name
        self.names = Names([*OWN_NAMES, self.name])
        # The caller's names come first, so that they are the ones kept.
        spell = Speller(Library(Target("", 0, 0), interface.dtype), self.names)
        self.sizes = [spell.integer(Size(name)) for name in interface.program.sizes]
        self.pointers = [spell.buffer(tensor) for tensor in interface.tensors]
        self.types = [spell.element_type(tensor) for tensor in interface.tensors]
        self.arguments = self.sizes + self.pointers
        self.size_parameters = [f"int64_t {size}" for size in self.sizes]
        self.parameters = self.size_parameters + [
            f"{'const ' * (not self._is_written(tensor))}{type} *{name}"
            for tensor, type, name in zip(interface.tensors, self.types, self.pointers, strict=True)
        ]

    def header(self) -> str:
        shapes = [
            f"{name}: {'written' if self._is_written(tensor) else 'read'}, row-major, shape "
            f"{print_shape(tensor.shape) or 'scalar'}"
            for tensor, name in zip(self.interface.tensors, self.pointers, strict=True)
        ]
        notes = (
            "\n".join(
                ["Returns AC_OK or an error. What is written must overlap nothing.", *shapes]
            ),
            "The bytes of workspace that the next function needs to use every thread.",
            "The same kernel, which never allocates. With less workspace it uses fewer threads.",
        )
        declarations = (
            "\n".join([*comment(note), *wrap(f"{heading};", "")])
            for note, heading in zip(notes, self._headings(self.name), strict=True)
        )
        return _paragraphs(
            self._preface(),
            f"#ifndef AC_{self.name}_H\n#define AC_{self.name}_H",
            "#include <stddef.h>\n#include <stdint.h>",
            _STATUSES,
            '#ifdef __cplusplus\nextern "C" {\n#endif',
            *declarations,
            "#ifdef __cplusplus\n}\n#endif",
            "#endif",
        )

    def c_source(self, requirements: Block, versions: Sequence[Version]) -> str:
        code = self._code(requirements, versions, self._headings(self.name))
        return _paragraphs(self._preface(), _INCLUDES, *code)

    def cpp_source(self, requirements: Block, versions: Sequence[Version]) -> str:
        if self.sizes:
            raise ArgumentError(
                f"C++ takes arrays by reference, so it needs the size `{self.sizes[0]}` bound",
                hint=f'add `"sizes": {{"{self.interface.program.sizes[0]}": 64}}` to the case',
            )
        references, pointers = [], []
        for tensor, type, name in zip(
            self.interface.tensors, self.types, self.pointers, strict=True
        ):
            shape = () if tensor.shape == (ONE,) else tensor.shape
            extents = "".join(f"[{extent.value}]" for extent in shape)
            references.append(f"{type} (&{name}){extents}" if shape else f"{type} &{name}")
            pointers.append(f"({type} *)&{name}")
        names = ", ".join(f'"{self.name}: {s.name.lower().replace("_", " ")}"' for s in Status)
        lines = [
            f"static const char *const failure[] = {{{names}}};",
            f"if (int status = ac_kernel({', '.join(pointers)})) throw std::runtime_error(failure[status]);",
        ]
        headings = [f"static inline {heading}" for heading in self._headings("ac_kernel")]
        return _paragraphs(
            self._preface(),
            f"{_INCLUDES}\n#include <stdexcept>",
            *self._code(requirements, versions, headings, "ac_kernel"),
            function(f"void {self.name}({', '.join(references)})", _indented(lines)),
        )

    def _is_written(self, tensor: Tensor) -> bool:
        outputs = self.interface.program.outputs
        if self.interface.shared_pointers:
            return tensor.name in (output.name for output in outputs)
        return tensor in outputs

    def _preface(self) -> str:
        return "\n".join(
            [f"// {GENERATED_MARK}. Do not edit.", "//", *comment(self.interface.source)]
        )

    def _headings(self, name: str) -> list[str]:
        with_workspace = [*self.parameters, "void *workspace", "size_t bytes"]
        return [
            f"int {name}({', '.join(self.parameters)})",
            f"size_t {name}_workspace_size({', '.join(self.size_parameters) or 'void'})",
            f"int {name}_with_workspace({', '.join(with_workspace)})",
        ]

    def _code(
        self, requirements: Block, versions: Sequence[Version], headings: list[str], name: str = ""
    ) -> list[str]:
        """`versions` ends with the one to run where the processor suits none before it."""
        name = name or self.name
        unit = Unit(
            Library(versions[0].target, self.interface.dtype),
            Names(),
        )
        parts = [_STATUSES, _CONTRACTION, _THREADS]
        checks = Writer(unit, self.names.copy())
        checks.spell.dtype = "double"  # counts of elements are multiplied as reals
        checks.block(requirements)
        parts += self._function(checks, "ac_check", self.size_parameters, [])
        choices = []
        for version in reversed(versions):
            text = self._version(unit, version)
            run = f"return ac_run_{version.target.name}({', '.join([*self.arguments, 'workspace', 'bytes', 'needed'])});"
            if version is versions[-1]:
                parts += text
                choices = _indented([run])
            else:
                parts += ["#ifdef __x86_64__", *text, "#endif"]
                tests = (f'__builtin_cpu_supports("{f}")' for f in version.target.features)
                choice = _indented([f"if ({' && '.join(tests)})"]) + wrap(run, 2 * INDENT)
                choices = ["#ifdef __x86_64__", *choice, "#endif", *choices]
        valid = f"if (ac_check({', '.join(self.sizes)})) return AC_BAD_SIZE;"
        parts.append(
            function(f"static int ac_run({self._run_parameters()})", _indented([valid]) + choices)
        )
        return parts + self._entries(name, headings, versions)

    def _run_parameters(self) -> str:
        return ", ".join([*self.parameters, "char *workspace", "size_t bytes", "size_t *needed"])

    def _function(
        self, writer: Writer, name: str, parameters: list[str], first: list[str]
    ) -> list[str]:
        lines = [*_indented(first), *writer.body(), f"{INDENT}return AC_OK;"]
        heading = f"static int {name}({', '.join(parameters) or 'void'})"
        texts = [writer.unit.library.text(), *writer.unit.functions, function(heading, lines)]
        writer.unit.functions.clear()
        return texts

    def _version(self, unit: Unit, version: Version) -> list[str]:
        """A function that runs the procedure, or with `needed` only says how much room it takes."""
        procedure, features = version.procedure, ",".join(version.target.features)
        writer = Writer(unit, self.names.copy())
        shared, each = map(writer.spell.index, (procedure.shared_bytes, procedure.private_bytes))
        writer.block(procedure.body)
        first = ["int threads = AC_THREADS;"]
        if procedure.shared_bytes is ZERO and procedure.private_bytes is ZERO:
            first += ["if (needed) return AC_OK;", "(void)workspace, (void)bytes;"]
        else:
            first += [
                f"size_t shared = {CACHE_LINE} + (size_t)({shared}), each = (size_t)({each});",
                "if (needed) return *needed = shared + each * (size_t)threads, AC_OK;",
                "if (!workspace || bytes < shared + each) return AC_NO_MEMORY;",
                "while (bytes < shared + each * (size_t)threads) threads--;",
                f"workspace += -(uintptr_t)workspace % {CACHE_LINE};",
            ]
        first += self._aliases(writer) if self.interface.shared_pointers else []
        unused = [name for name in self.arguments if name not in writer.spell.used]
        unused += ["threads"] * ("threads" not in writer.context)
        first += [f"(void){name};" for name in unused]
        target = f', target("{features}")' if features else ""
        macros = [
            "#undef AC_ROUTINE\n#undef AC_VECTOR_INLINE",
            f"#define AC_ROUTINE __attribute__((noinline{target})) static",
            f"#define AC_VECTOR_INLINE __attribute__((always_inline{target})) static inline",
        ]
        name = f"ac_run_{version.target.name}"
        return ["\n".join(macros), *self._function(writer, name, [self._run_parameters()], first)]

    def _aliases(self, writer: Writer) -> Iterator[str]:
        """Declares the outputs that the schedule writes straight over the input of their name."""
        spell = writer.spell
        for name, new in list(spell.used.items()):
            if new and new.version and name not in (*writer.declared, *self.pointers):
                old = spell.buffer(new.replace(version=0))
                yield f"{spell.element_type(new)} *{name} = {old};"

    def _entries(self, name: str, headings: list[str], versions: Sequence[Version]) -> list[str]:
        def run(*last: str, pointers: Sequence[str] = self.pointers) -> str:
            return f"ac_run({', '.join([*self.sizes, *pointers, *last])})"

        measure = run("NULL", "0", "&bytes", pointers=["NULL"] * len(self.pointers))
        twin = f"{name}_with_workspace({', '.join([*self.arguments, 'workspace', 'bytes'])})"
        allocating = [
            f"char slack[{STACK_BYTES}];",
            f"size_t bytes = {name}_workspace_size({', '.join(self.sizes)});",
            "void *workspace = bytes > sizeof slack ? malloc(bytes) : slack;",
            f"int status = {twin};",
            "if (workspace != slack) free(workspace);",
            "return status;",
        ]
        bodies = (
            (headings[1], ["size_t bytes = 0;", f"{measure};", "return bytes;"]),
            (headings[2], [f"return {run('(char *)workspace', 'bytes', 'NULL')};"]),
            (headings[0], allocating),
        )
        return [function(heading, _indented(lines)) for heading, lines in bodies]


def _indented(lines: Sequence[str]) -> list[str]:
    return [part for line in lines for part in wrap(line, INDENT)]


def _paragraphs(*parts: str) -> str:
    return "\n\n".join(part for part in parts if part) + "\n"
