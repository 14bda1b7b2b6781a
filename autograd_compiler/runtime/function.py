"""A compiled program: one C function, loaded and ready to call."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from autograd_compiler.errors import Error
from autograd_compiler.ir.expr import Tensor
from autograd_compiler.ir.index import Size
from autograd_compiler.ir.points import Point, value_at
from autograd_compiler.ir.program import Program
from autograd_compiler.options import Options
from autograd_compiler.recursion import with_room
from autograd_compiler.runtime import native
from autograd_compiler.runtime.arguments import dtype_of
from autograd_compiler.runtime.caller import Caller
from autograd_compiler.runtime.plans import Kind, Slot, pack_plan
from autograd_compiler.runtime.storage import digest_of
from autograd_compiler.runtime.toolchain import generated_library, open_library


class Function:
    """Loads the C that `write_source` gives for `program`, unless the cache knows the `recipe`."""

    def __init__(
        self, program: Program, dtype: str, recipe: object, write_source: Callable[[], str]
    ) -> None:
        self.program, self.dtype = program, dtype

        def with_entry_points() -> str:
            return write_source() + _entry_points(program)

        with (
            native.compiling,
            native.library_built_meanwhile(),
            generated_library((digest_of(program), recipe), with_entry_points) as path,
        ):
            self.library = open_library(path)
            native.make_fork_safe(self.library)
        self.library.ac_entry_workspace.restype = ctypes.c_size_t

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Takes what a `Kernel` takes, and converts arrays to this function's type."""
        return self._caller.call(args, kwargs)

    @cached_property
    def _caller(self) -> Caller:
        return Caller(self.program, lambda sizes, dtype: self, self.dtype)

    def workspace_bytes(self, sizes: Mapping[str, int]) -> int:
        values = [sizes[name] for name in self.program.sizes]
        return int(self.library.ac_entry_workspace((ctypes.c_int64 * len(values))(*values)))

    def output_slots(self, sizes: Mapping[str, int]) -> list[Slot]:
        return [
            Slot(Kind.ARRAY, dtype_of(tensor, self.dtype), shape_of(tensor, sizes))
            for tensor in self.program.outputs
        ]

    def plan(
        self, sizes: Mapping[str, int], inputs: Sequence[Slot], size_keywords: Sequence[Slot] = ()
    ) -> bytes:
        return pack_plan(
            native.address_of(self.library.ac_entry),
            native.address_of(self.library.ac_entry_workspace),
            [sizes[name] for name in self.program.sizes],
            inputs,
            size_keywords,
            self.output_slots(sizes),
        )

    def failure(self, status: int, sizes: Mapping[str, int], values: Mapping[str, Any]) -> Error:
        from autograd_compiler.runtime.failures import explain

        needed = self.workspace_bytes(sizes) + sum(s.bytes for s in self.output_slots(sizes))
        return explain(status, self.program, sizes, values, needed)


def compile_function(program: Program, options: Options) -> Function:
    program = anonymous(program)
    options = replace(options, lang="c", parameters=None)
    return Function(program, options.dtype, options, lambda: generated_source(program, options))


@with_room
def generated_source(program: Program, options: Options) -> str:
    from autograd_compiler.pipeline import generate  # a cache hit imports no pass

    return generate(program, options).source


def anonymous(program: Program) -> Program:
    """Under a name that cannot meet one of this process's symbols."""
    return replace(program, name="autograd_kernel")


@with_room
def shape_of(tensor: Tensor, sizes: Mapping[str, int]) -> tuple[int, ...]:
    point: Point = {Size(name): value for name, value in sizes.items()}
    return tuple(value_at(extent, point) for extent in tensor.shape)


def _entry_points(program: Program) -> str:
    """The same two functions for every kernel, so that one dispatcher calls them all."""
    sizes = [f"sizes[{n}]" for n in range(len(program.sizes))]
    tensors = [f"tensors[{n}]" for n in range(len(program.inputs) + len(program.outputs))]
    return f"""
size_t ac_entry_workspace(const int64_t *sizes) {{
    return {program.name}_workspace_size({", ".join(sizes)});
}}

int ac_entry(const int64_t *sizes, void **tensors, void *workspace, size_t bytes) {{
    return {program.name}_with_workspace({", ".join([*sizes, *tensors])}, workspace, bytes);
}}
"""
