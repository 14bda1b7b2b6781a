"""A program with all that has been compiled and derived from it, and which sizes to fix.

Fixed sizes give the fastest code, but each new value costs a compilation. So a kernel starts with
every size fixed, and once it meets a third set of sizes, those that have changed become run-time
parameters. A size that only ever leads a shape, as a batch size does, is one from its first
change: no stride depends on it, so little is lost.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

from autograd_compiler.ir.points import sizes_in
from autograd_compiler.ir.program import Program
from autograd_compiler.options import Options
from autograd_compiler.runtime import native
from autograd_compiler.runtime.cache import remembered
from autograd_compiler.runtime.function import Function, compile_function
from autograd_compiler.runtime.storage import digest_of
from autograd_compiler.syntax.sizes import bind_sizes
from autograd_compiler.target import target_named

_FULLY_FIXED_VARIANTS = 2
# Code tuned for a large size suits a small one better than the other way round.
_LEAST_ESTIMATE = 32


class Settings(NamedTuple):
    target: str = "native"
    tuned: bool = True
    integer_data: bool = False


class Variants:
    """`estimates` has the sizes known to be run-time parameters, with values to tune for."""

    def __init__(
        self, program: Program, settings: Settings, estimates: Mapping[str, int] | None = None
    ) -> None:
        self.program, self.settings, self.estimates = program, settings, dict(estimates or {})
        self.digest = "-".join(map(str, (digest_of(program), *settings)))
        self._sizes_met: list[dict[str, int]] = []
        self._narrowed: list[tuple[dict[str, int], Variants]] = []
        self._derived: dict[tuple[Any, ...], tuple[Variants, ...]] = {}
        self._functions: dict[str, Function] = {}

    def function_for(self, sizes: Mapping[str, int], dtype: str) -> Function:
        return self.narrowed(sizes).function(dtype)

    def narrowed(self, sizes: Mapping[str, int]) -> Variants:
        """The program with its steady sizes bound. One that `sizes` leaves out stays open."""
        if self.estimates.keys() >= set(self.program.sizes):
            return self
        with native.compiling:
            for fixed, narrow in self._narrowed:
                if fixed.items() <= sizes.items():
                    return narrow
            met = [*self._sizes_met, dict(sizes)]
            values = {name: {each.get(name, 0) for each in met} for name in self.program.sizes}
            changed = {name for name in values if len(values[name]) > 1}
            if len(met) <= _FULLY_FIXED_VARIANTS and not changed <= self._leading_sizes:
                changed = set()
            estimates = {
                name: max(_LEAST_ESTIMATE, 1 << (max(values[name]) - 1).bit_length())
                for name in values
                if name in changed or name not in sizes
            } | self.estimates
            fixed = {name: sizes[name] for name in values if name not in estimates}
            bound = remembered((self.digest, fixed), lambda: bind_sizes(self.program, fixed))
            self._sizes_met = met
            self._narrowed.append((fixed, Variants(bound, self.settings, estimates)))
            return self._narrowed[-1][1]

    def derived(self, derive: Callable[..., Any], *details: Any) -> tuple[Variants, ...]:
        """For the program, or each of the programs, that `derive(program, *details)` gives."""
        key = (derive.__name__, *details)
        if key not in self._derived:
            with native.compiling:
                made = remembered((self.digest, key), lambda: derive(self.program, *details))
                programs = made if isinstance(made, tuple) else (made,)
                new = tuple(Variants(each, self.settings, self.estimates) for each in programs)
                self._derived.setdefault(key, new)
        return self._derived[key]

    def function(self, dtype: str) -> Function:
        """The program as it stands: any size that is open is a run-time parameter."""
        with native.compiling:
            if dtype not in self._functions:
                self._functions[dtype] = compile_function(self.program, self.options(dtype))
            return self._functions[dtype]

    def options(self, dtype: str) -> Options:
        return Options(
            dtype=dtype,
            target=target_named(self.settings.target),
            tuned=self.settings.tuned,
            portable=self.settings.target != "native",
            estimates=tuple(self.estimates.items()),
        )

    @cached_property
    def _leading_sizes(self) -> set[str]:
        tensors = (*self.program.inputs, *self.program.outputs)
        inner = sizes_in(*(extent for tensor in tensors for extent in tensor.shape[1:]))
        return set(self.program.sizes) - set(inner)
