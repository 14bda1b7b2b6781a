"""The range of each index in a block, and with it the shape of each tensor.

An index takes the first that applies: its written range; the declared output axis that it
subscripts; the axes that it subscripts bare on the right; the longest range that fits (`fitting`).
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from autograd_compiler.errors import ProgramError
from autograd_compiler.ir import expr as ex
from autograd_compiler.ir import index as ix
from autograd_compiler.ir.bounds import ranges_of
from autograd_compiler.ir.index import Index
from autograd_compiler.ir.mutator import BindSizes
from autograd_compiler.ir.points import sizes_in
from autograd_compiler.syntax import fitting, integers, roles
from autograd_compiler.syntax.needs import Need
from autograd_compiler.syntax.scope import Scope
from autograd_compiler.syntax.terms import (
    Assign,
    Block,
    Counter,
    Element,
    Fold,
    Invoke,
    Loop,
    NamedSize,
    Operation,
    Term,
    Variable,
    bare_axes,
)
from autograd_compiler.syntax.unknowns import Side

_DATA = ix.Lookup(ex.NOUGHT).alone  # stands for any integer that comes from data


@dataclass(frozen=True)
class _Use:
    """One subscript of one element."""

    element: Element
    axis: int

    @property
    def variable(self) -> Variable:
        return self.element.variable

    @property
    def extent(self) -> Index:
        return self.variable.shape[self.axis]

    @property
    def side(self) -> Side:
        span = self.element.span
        if self.axis < len(self.element.args):
            span = self.element.args[self.axis].span
        words = f"axis {self.axis} of `{self.variable.name}` has size ", self.extent
        return self.extent, (span, words)


def infer_ranges(block: Block, scope: Scope) -> None:
    _Inference(block, scope).run()


class _Inference:
    def __init__(self, block: Block, scope: Scope) -> None:
        self.block, self.scope, self.unknowns = block, scope, scope.unknowns
        self.loops: dict[Loop, str] = {}  # outermost first, each with a name of its own
        self.written: dict[Loop, list[_Use]] = defaultdict(list)
        self.bare: dict[Loop, list[_Use]] = defaultdict(list)
        self.limiting: dict[Loop, list[tuple[Index, _Use]]] = defaultdict(list)
        self.wanted: dict[Loop, tuple[Side, Need]] = {}  # by the callee
        self.results: list[tuple[Side, Side, Need]] = []
        for step in block.steps:
            self.enter(step.loops)
            if isinstance(step, Assign):
                self.collect_target(step.target)
                self.collect(step.value, False)
            else:
                self.collect_call(step)
        # In X[i+1] - X[i], the axis need only be long enough.
        for loop, uses in self.bare.items():
            name = self.loops[loop]
            shifted = {
                (use.variable, use.axis)
                for subscript, use in self.limiting[loop]
                if name in subscript.free and not isinstance(use.element.args[use.axis], Counter)
            }
            uses[:] = [use for use in uses if (use.variable, use.axis) not in shifted]

    def enter(self, loops: tuple[Loop, ...]) -> None:
        for loop in loops:
            self.loops.setdefault(loop, f"{loop.name}#{len(self.loops)}")

    def index(self, term: Term) -> Index:
        def leaf(part: Term) -> Index:
            return ix.var(self.loops[part.loop]) if isinstance(part, Counter) else _DATA

        return integers.to_index(term, leaf)

    def collect(self, term: Term, guarded: bool) -> None:
        if isinstance(term, Fold):
            self.enter(term.loops)
        if isinstance(term, Operation) and term.op == "pad":
            assert isinstance(term.args[0], Element)
            self.collect_read(term.args[0], True)
            for subscript in term.args[0].args:
                self.collect(subscript, guarded)
            self.collect(term.args[1], True)
            return
        if isinstance(term, Element):
            self.collect_read(term, guarded)
        chooses = isinstance(term, Operation) and term.op in ("select", "&&", "||")
        for place, part in enumerate(term.parts):
            self.collect(part, guarded or chooses and place > 0 and self.may_guard(term))

    def may_guard(self, term: Term) -> bool:
        """`X[i] > 0 && X[i+1] > 0` reads both everywhere, as far as ranges go."""
        return isinstance(term, Operation) and (term.op == "select" or _tests_index(term.args[0]))

    def collect_read(self, element: Element, guarded: bool) -> None:
        for axis, term in enumerate(element.args):
            use, subscript = _Use(element, axis), self.index(term)
            if isinstance(term, Counter):
                self.bare[term.loop].append(use)
            if not guarded:
                self.limit(subscript, use)

    def limit(self, subscript: Index, use: _Use) -> None:
        for loop in _with_bounds(use.element.args[use.axis].free):
            self.limiting[loop].append((subscript, use))

    def collect_target(self, target: Element) -> None:
        axes = bare_axes(target.args)
        for loop, axis in axes.items():
            self.written[loop].append(_Use(target, axis))
        for axis, term in enumerate(target.args):
            if axis not in axes.values():
                self.collect(term, False)
                self.limit(self.index(term), _Use(target, axis))
                if not target.variable.declared:
                    error = self.no_shape(target, axis)
                    raise roles.blame_size(error, term) if isinstance(term, NamedSize) else error

    def no_shape(self, target: Element, axis: int) -> ProgramError:
        name, subscript = target.variable.name, target.args[axis].span
        sizes = ",".join(f"N{n or ''}" for n in range(len(target.args)))
        hint = f"write `{name}<{sizes}>{target.span.source.removeprefix(name)}`"
        if target.variable.earlier:
            hint += (
                f", which zeroes the rest; to keep it, write `select(condition, new, {name}[…])`"
            )
        label = "this is not a bare index of its own, so it gives no size"
        return ProgramError(f"`{name}` needs a shape", [(subscript, label)], hint)

    def collect_call(self, call: Invoke) -> None:
        sizes, name = BindSizes(call.sizes), call.callee.name
        for target, output in zip(call.targets, call.callee.outputs, strict=True):
            self.collect_target(target)
            for axis, extent in enumerate(map(sizes.index, output.shape)):
                note = call.callee.axis_spans[output.name][axis], (f"`{name}` gives size ", extent)
                need = Need(
                    ex.TRUE,
                    f"the result of `{name}` does not fit `{target.variable.name}`",
                    target.span,
                )
                self.results.append(
                    (_Use(target, len(call.loops) + axis).side, (extent, note), need)
                )
        for argument in call.arguments:
            self.enter(argument.loops)
            self.collect(argument.value, False)
            parameter, span = argument.parameter, argument.value.span
            for axis, loop in enumerate(argument.loops):
                extent = sizes.index(parameter.shape[axis])
                note = (
                    call.callee.axis_spans[parameter.name][axis],
                    (f"`{name}` needs size ", extent),
                )
                need = Need(
                    ex.TRUE,
                    f"`{span.source}` does not fit the parameter `{parameter.name}` of `{name}`",
                    span,
                )
                self.wanted[loop] = (extent, note), need

    def run(self) -> None:
        # Arguments come before results, so that a mismatch is blamed on the result.
        for loop, (side, need) in self.wanted.items():
            loop.extent = side[0]
            for use in self.bare[loop]:
                self.unknowns.agree(use.side, side, need)
                self.take(use, loop)
        for first, second, need in self.results:
            self.unknowns.agree(first, second, need)
        waiting = [loop for loop in self.loops if not loop.bounds and loop.extent is None]
        for loop in waiting:
            self.from_declared_output(loop)
        while waiting := [loop for loop in waiting if loop.extent is None]:
            settled = [loop for loop in waiting if self.from_bare_axes(loop)] or [
                loop
                for loop in waiting
                if (self.from_bare_axes(loop) if self.bare[loop] else self.from_fit(loop, True))
            ]
            if not settled:
                self.from_last_resort(waiting)

    def from_declared_output(self, loop: Loop) -> None:
        for output in self.written[loop]:
            if output.variable.declared:
                self.settle(loop, output.side)
                for use in sorted(self.bare[loop], key=lambda use: not use.variable.is_input):
                    self.adopt(use, loop, output)
                return

    def adopt(self, use: _Use, loop: Loop, output: _Use) -> None:
        """An axis with no size yet takes the output's. One that has a size is cropped."""
        variable = use.variable
        if variable.declared or not self.unknowns.is_known(use.extent):
            return
        if variable.is_input:
            self.unknowns.solve(use.extent, output.extent)
            self.take(use, loop)
        elif open_sizes := set(sizes_in(output.extent)):
            # In `T[i] = X[i]; Y<N>[i] = T[i]`, it is `X` that fixes `N`.
            shapes = [
                shape for name, (shape, _) in self.scope.shapes.items() if name in self.scope.inputs
            ]
            shapes += [source.shape for source in self.scope.inputs.values()]
            if open_sizes - set(sizes_in(*(self.unknowns.resolve(e) for s in shapes for e in s))):
                self.unknowns.solve(use.extent, output.extent)

    def from_bare_axes(self, loop: Loop) -> bool:
        uses = self.bare[loop]
        first = next((use for use in uses if self.unknowns.is_known(use.extent)), None)
        if first is None:
            return False
        mismatch = self.mismatch(loop)
        for use in uses:
            self.unknowns.agree(first.side, use.side, mismatch)
            self.take(use, loop)
        self.settle(loop, first.side)
        return True

    def mismatch(self, loop: Loop) -> Need:
        name = loop.name
        lengths = [n for use in self.bare[loop] if (n := use.extent.value) is not None]
        stop = min(lengths, default="N")
        hint = f"make the sizes equal, or use a part of each: `sum[{name} in 0:{stop}](…)`"
        if output := next(iter(self.written[loop]), None):
            hint = f"make the sizes equal, or crop by giving `{output.variable.name}` a shape"
        return Need(ex.TRUE, f"`{name}` runs over axes of different sizes", loop.span, hint=hint)

    def take(self, use: _Use, loop: Loop) -> None:
        use.variable.taken.setdefault(use.axis, (loop.name, use.side[1][0]))

    def settle(self, loop: Loop, side: Side) -> None:
        loop.extent = side[0]
        integers.check_length(self.unknowns.resolve(side[0]), loop.span)
        mismatch = self.mismatch(loop)
        for output in self.written[loop]:
            self.unknowns.agree(side, output.side, mismatch)

    def from_last_resort(self, waiting: list[Loop]) -> None:
        """Settles one index, by the reads that are ready or by the shape that its tensor had."""
        if any(self.from_fit(loop, patient) for patient in (True, False) for loop in waiting):
            return
        for loop in waiting:
            for output in self.written[loop]:
                earlier = output.variable.earlier
                if earlier and len(earlier.shape) == len(output.variable.shape):
                    extent = earlier.shape[output.axis]
                    if self.unknowns.is_known(extent):
                        self.settle(loop, (extent, (earlier.span, ("this has size ", extent))))
                        return
        error = self.no_range(waiting[0])
        error.hint = roles.undeclared_size(waiting) or error.hint
        raise error

    def from_fit(self, loop: Loop, patient: bool) -> bool:
        """If `patient`, it waits while any read of the index also has one with no range yet."""
        reads, others = [], set()
        for subscript, use in self.limiting[loop]:
            if self.unknowns.is_known(use.extent):
                needed = _with_bounds(use.element.args[use.axis].free) - {loop}
                if all(other.bounds or other.extent is not None for other in needed):
                    reads.append((subscript, self.unknowns.resolve(use.extent)))
                    others |= needed
                elif patient:
                    return False
        names = sorted(others, key=lambda other: int(self.loops[other].partition("#")[2]))
        extent = fitting.longest_range(self.loops[loop], reads, ranges_of(map(self.axis, names)))
        if extent is not None:
            self.settle(loop, (extent, (loop.span, (f"`{loop.name}` has extent ", extent))))
        return extent is not None

    def axis(self, loop: Loop) -> ex.Axis:
        if loop.extent is None:
            return ex.Axis(self.loops[loop], *map(self.index, loop.bounds))
        return ex.Axis(self.loops[loop], ix.ZERO, self.unknowns.resolve(loop.extent))

    def no_range(self, loop: Loop) -> ProgramError:
        name, span = loop.name, loop.span
        hint = f"write its range: `sum[{name} in 0:N](…)`; or, for a number to pass in, `{name}<>`"
        if output := next(iter(self.written[loop]), None):
            target = output.variable
            sizes = (_size_name(term, n) for n, term in enumerate(output.element.args))
            rest = ",…" if len(target.shape) > len(output.element.args) else ""
            subscripts = output.element.span.source.removeprefix(target.name)
            hint = f"give the output a shape: `{target.name}<{','.join(sizes)}{rest}>{subscripts}`"
        if any(isinstance(step, Invoke) and loop in step.loops for step in self.block.steps):
            hint = f"a call gives whole tensors: drop `{name}`, or pass a slice such as `X[{name}]`"
        label = "no axis has it as a bare subscript, and no unguarded read limits it"
        return ProgramError(f"the range of `{name}` is unknown", [(span, label)], hint)


def _with_bounds(loops: frozenset[Loop]) -> set[Loop]:
    """The indices, and all that their ranges use: in `sum[j in i:i+3](X[j])`, `X` limits `i`."""
    found, waiting = set(loops), list(loops)
    while waiting:
        for bound in waiting.pop().bounds:
            waiting += bound.free - found
            found |= bound.free
    return found


def _size_name(subscript: Term, axis: int) -> str:
    return subscript.loop.name.upper() if isinstance(subscript, Counter) else f"N{axis}"


def _tests_index(term: Term) -> bool:
    return (
        isinstance(term, Counter)
        or isinstance(term, Operation)
        and any(map(_tests_index, term.args))
    )
