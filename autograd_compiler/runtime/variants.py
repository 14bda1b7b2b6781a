"""A program with all that has been compiled and derived from it, and which sizes to fix.

Fixed sizes give the fastest code, but each new value costs a compilation. So a kernel starts with
every size fixed, and once it has met a third set of sizes, those that have changed become run-time
parameters. A size that only ever leads a shape, as a batch size does, is one from its first
change: no stride depends on it, so little is lost.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

from autograd_compiler.ir.expr import TRUE
from autograd_compiler.ir.index import Size
from autograd_compiler.ir.mutator import BindSizes
from autograd_compiler.ir.node import walk
from autograd_compiler.ir.program import Program
from autograd_compiler.runtime import native
from autograd_compiler.runtime.cache import remembered
from autograd_compiler.runtime.function import Function, anonymous, generated_source
from autograd_compiler.runtime.storage import digest_of
from autograd_compiler.syntax.sizes import bind_sizes
from autograd_compiler.target import target_named

_FULLY_FIXED_VARIANTS = 2


class Settings(NamedTuple):
    target: str = "native"
    tuned: bool = True
    integer_data: bool = False


class Variants:
    """`varying` are the sizes that are known to be run-time parameters from the start."""

    def __init__(
        self, program: Program, settings: Settings, varying: frozenset[str] = frozenset()
    ) -> None:
        self.program, self.settings, self.varying = program, settings, varying
        self._seen_to_vary = varying
        self.digest = "-".join(map(str, (digest_of(program), *settings)))
        self._first_sizes: dict[str, int] | None = None
        self._narrowed: list[tuple[dict[str, int], Variants]] = []
        self._derived: dict[tuple[Any, ...], tuple[Variants, ...]] = {}
        self._functions: dict[str, Function] = {}

    def function_for(self, sizes: Mapping[str, int], dtype: str) -> Function:
        narrow = self.narrowed(sizes)
        narrow.check_requirements(sizes)
        return narrow.function(dtype)

    def narrowed(self, sizes: Mapping[str, int]) -> Variants:
        """The program with its steady sizes bound. One that `sizes` leaves out stays open."""
        with native.compiling:
            for fixed, narrow in self._narrowed:
                if fixed.items() <= sizes.items():
                    return narrow
            known = {name: sizes[name] for name in self.program.sizes if name in sizes}
            first = known if self._first_sizes is None else self._first_sizes
            changed = {name for name, value in known.items() if first.get(name) != value}
            varying = self._seen_to_vary
            if len(self._narrowed) >= _FULLY_FIXED_VARIANTS:
                varying |= changed | self._changed_before(first)
            elif changed <= self._leading_sizes:
                varying |= changed
            fixed = {name: value for name, value in known.items() if name not in varying}
            narrow = self
            if fixed:
                program = remembered(
                    ("bind", self.digest, fixed), lambda: bind_sizes(self.program, fixed)
                )
                narrow = Variants(program, self.settings, frozenset(program.sizes))
            self._first_sizes, self._seen_to_vary = first, varying
            self._narrowed.append((fixed, narrow))
            return narrow

    def check_requirements(self, sizes: Mapping[str, int]) -> None:
        bind = BindSizes(sizes)
        if any(bind.expr(need.condition) is not TRUE for need in self.program.requirements):
            bind_sizes(self.program, {name: sizes[name] for name in self.program.sizes})

    def derived(self, derive: Callable[..., Any], *details: Any) -> tuple[Variants, ...]:
        """For the program, or each of the programs, that `derive(program, *details)` gives."""
        key = (derive.__name__, *details)
        if key not in self._derived:
            with native.compiling:
                made = remembered((self.digest, key), lambda: derive(self.program, *details))
                programs = made if isinstance(made, tuple) else (made,)
                new = tuple(Variants(p, self.settings, self.varying) for p in programs)
                self._derived.setdefault(key, new)
        return self._derived[key]

    def function(self, dtype: str) -> Function:
        """The program as it stands: any size that is open is a run-time parameter."""
        with native.compiling:
            if dtype not in self._functions:
                self._functions[dtype] = self._compile(dtype)
            return self._functions[dtype]

    def _compile(self, dtype: str) -> Function:
        program, (target_name, tuned, _) = anonymous(self.program), self.settings
        target, portable = target_named(target_name), target_name != "native"

        def write_source() -> str:
            from autograd_compiler.pipeline import Options  # a cache hit imports no pass

            options = Options(dtype=dtype, target=target, tuned=tuned, portable=portable)
            return generated_source(program, options)

        return Function(program, dtype, (dtype, target, tuned, portable), write_source)

    def _changed_before(self, first: dict[str, int]) -> set[str]:
        earlier = (item for fixed, _ in self._narrowed for item in fixed.items())
        return {name for name, value in earlier if first.get(name) != value}

    @cached_property
    def _leading_sizes(self) -> set[str]:
        tensors = (*self.program.inputs, *self.program.outputs)
        inner = walk(*(extent for tensor in tensors for extent in tensor.shape[1:]))
        return set(self.program.sizes) - {node.name for node in inner if isinstance(node, Size)}
