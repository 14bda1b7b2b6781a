"""Terms to definitions, once every shape and range is known. Each read is proved on the way."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter as Tally
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

from autograd_compiler.errors import LimitError, ProgramError, Span
from autograd_compiler.ir import expr as ex
from autograd_compiler.ir import index as ix
from autograd_compiler.ir import sets
from autograd_compiler.ir.bounds import Tighten, nonnegative
from autograd_compiler.ir.expr import Axis, Expr, Tensor
from autograd_compiler.ir.index import Index
from autograd_compiler.ir.mutator import Mutator
from autograd_compiler.ir.node import walk
from autograd_compiler.ir.ops import OPS
from autograd_compiler.ir.program import Definition, Requirement, fresh_name
from autograd_compiler.limits import SCATTERED_TOTAL
from autograd_compiler.syntax import integers, needs, roles
from autograd_compiler.syntax.formulas import formula_at
from autograd_compiler.syntax.needs import Need
from autograd_compiler.syntax.proof import Place, confine
from autograd_compiler.syntax.terms import (
    Assign,
    Counter,
    Element,
    Fold,
    Formula,
    Loop,
    NamedSize,
    Operation,
    Real,
    Term,
    Variable,
    Whole,
    bare_axes,
)

_COMPARISONS: dict[str, Callable[[Index, Index], Expr]] = {
    "<": lambda a, b: ex.at_least(b - 1, a),
    "<=": lambda a, b: ex.at_least(b, a),
    ">": lambda a, b: ex.at_least(a - 1, b),
    ">=": ex.at_least,
    "==": ex.equal,
    "!=": lambda a, b: sets.negate(ex.equal(a, b)),
}


@dataclass
class Steps:
    """The `scan` that is being built."""

    time: Loop
    reverse: bool
    axes: dict[Variable, int]  # the axis of time, for each of the block's tensors
    done: set[Variable] = field(default_factory=set)  # those that this step has assigned


@dataclass
class Workshop:
    """What the statements of one function share."""

    tensors: dict[Variable, Tensor]
    sizes: Mutator  # puts in the values of unknowns
    names: set[str]  # those of tensors and sizes
    integer_data: bool
    requirements: dict[Expr, Requirement] = field(default_factory=dict)
    steps: Steps | None = None
    uses: Tally[str] = field(default_factory=Tally)

    def require(self, need: Requirement) -> None:
        if needs.is_broken(need):
            raise needs.failure(need, ProgramError)
        if not needs.is_met(need) and not sets.plainly_implies((), need.condition, {}):
            self.requirements.setdefault(need.condition, need)

    def all_requirements(self) -> tuple[Requirement, ...]:
        """Refuses them if no sizes meet them together, as with `N == N//2 + 1` and `N >= 5`.

        Only an equation between shapes makes that likely enough to be worth the proof.
        """
        conditions = list(self.requirements)

        def is_impossible(last: int) -> bool:
            return sets.is_empty(conditions[: last + 1], {})

        has_equation = any(isinstance(c, ex.Constraint) and c.equality for c in conditions)
        if has_equation and is_impossible(len(conditions) - 1):
            culprit = conditions[bisect_left(range(len(conditions) - 1), True, key=is_impossible)]
            context = ", for any sizes that the rest allows"
            raise needs.failure(self.requirements[culprit], ProgramError, context)
        return tuple(self.requirements.values())

    def require_natural(
        self, extent: Index, what: str, span: Span, hint: str | None = None
    ) -> None:
        for atom in walk(extent):
            if isinstance(atom, ix.Quotient | ix.Remainder) and atom.divisor.value is None:
                note = span, ("it divides by ", atom.divisor)
                self.require(
                    Need(
                        sets.negate(ex.equal(atom.divisor, 0)),
                        f"{what} divides by zero",
                        span,
                        (note,),
                    )
                )
        note = span, ("it would be ", extent)
        hint = hint or "an input is too small for what is done with it"
        self.require(
            Need(ex.at_least(extent, 0), f"{what} cannot be negative", span, (note,), hint)
        )

    def new_name(self, wanted: str) -> str:
        name = wanted
        while name in self.names:  # counting on from the last time keeps 10,000 versions linear
            self.uses[wanted] += 1
            name = f"{wanted}{'_' * wanted[-1].isdigit()}{self.uses[wanted] + 1}"
        self.names.add(name)
        return name


@dataclass(frozen=True)
class Builder:
    """Builds what stands at one place in a statement."""

    shop: Workshop
    place: Place = Place({})
    names: Mapping[Loop, str] = field(default_factory=dict)
    scattered: tuple[tuple[Term, Expr], ...] = ()  # a subscript on the left, and that it fits

    def given(self, condition: Expr) -> Builder:
        return replace(self, place=self.place.given(condition))

    def inside(self, loops: Iterable[Loop]) -> Builder:
        inner = self
        for loop in loops:
            if loop.extent is not None:
                start, stop = ix.ZERO, self.shop.sizes.index(loop.extent)
                self.shop.require_natural(stop, f"the extent of `{loop.name}`", loop.span)
            else:
                start, stop = map(inner.index, loop.bounds)
                if not nonnegative(stop - start, inner.place.ranges):
                    stop = ix.maximum(start, stop)
            axis = Axis(fresh_name(loop.name, inner.place.ranges), start, stop)
            names = {**inner.names, loop: axis.name}
            inner = replace(inner, place=inner.place.inside(axis), names=names)
        return inner

    def axes(self, loops: Iterable[Loop]) -> tuple[Axis, ...]:
        return tuple(self.place.ranges[self.names[loop]] for loop in loops)

    def definitions(self, step: Assign) -> list[Definition]:
        """`Y[f(j)] = x` becomes `Y[z] = sum[j](select(f(j) == z, x, 0))`."""
        inner, tensor = self.inside(step.loops), self.shop.tensors[step.target.variable]
        bare = {axis: loop for loop, axis in bare_axes(step.target.args).items()}
        scattered = tuple(
            (term, ex.all_of(ex.within(inner.index(term), 0, tensor.shape[axis])))
            for axis, term in enumerate(step.target.args)
            if axis not in bare
        )
        body = replace(inner, scattered=scattered).typed(step.value, tensor.integer)
        indices: list[str] = []
        matches = []
        for axis in range(len(tensor.shape)):
            if axis in bare:
                indices.append(inner.names[bare[axis]])
            else:
                indices.append(fresh_name("z", {*inner.place.ranges, *indices}))
                subscript = inner.subscript(step.target, axis, "writes")
                matches.append(ex.equal(subscript, ix.var(indices[-1])))
        if not matches:
            return [Definition(tensor, tuple(indices), body)]
        added = inner.axes(loop for loop in step.loops if loop not in bare.values())

        def scatter(target: Tensor, value: Expr) -> Definition:
            term = ex.select(ex.all_of(matches), _as_real(value), 0.0)
            return Definition(target, (*indices,), ex.Reduce("sum", added, term) if added else term)

        if not tensor.integer:
            return [scatter(tensor, body)]
        # Sums are real. Terms of one sign add up exactly, or else their total fails the check.
        parts, whole = [], ix.ZERO
        for sign in (1, -1):
            value = Tighten(inner.place.ranges).index(ix.maximum(ex.lookup(body) * sign, 0))
            if value is not ix.ZERO:
                real = Tensor(self.shop.new_name(tensor.name), tensor.shape)
                parts.append(scatter(real, ex.IndexValue(value)))
                whole += self._exact(ex.lookup(parts[-1].element)) * sign
        return [*parts, Definition(tensor, tuple(indices), ex.IndexValue(whole))]

    def _exact(self, total: Index) -> Index:
        return total if self.shop.integer_data else ix.checked(total, ix.constant(SCATTERED_TOTAL))

    def typed(self, term: Term, integer: bool) -> Expr:
        if not integer:
            return self.real(term)
        index = self.index(term)
        if isinstance(index.atom, ix.Lookup) and ex.is_integer(index.atom.value):
            return index.atom.value
        return ex.IndexValue(index)

    def index(self, term: Term) -> Index:
        return integers.to_index(term, self.integer_leaf)

    def integer_leaf(self, term: Term) -> Index:
        if isinstance(term, Operation) and term.op in ("select", "pad"):
            return ex.lookup(self.choice(term, integer=True))
        return ex.lookup(self.value(term))

    def real(self, term: Term) -> Expr:
        return _as_real(self.value(term))

    def condition(self, term: Term) -> Expr:
        value = self.value(term)
        if (
            isinstance(value, ex.Constraint)
            or isinstance(value, ex.Apply)
            and OPS[value.op].condition
        ):
            return value
        if ex.is_integer(value):
            return sets.negate(ex.equal(ex.lookup(value), 0))
        return ex.apply("!=", value, 0.0)

    def value(self, term: Term) -> Expr:
        """An integer stays one, so that `i//2 == j` is a fact about indices."""
        match term:
            case Real(value=value):
                return ex.Const(value)
            case Whole(index=index):
                return ex.IndexValue(index)
            case Counter(loop=loop):
                return ex.IndexValue(ix.var(self.names[loop]))
            case Element():
                subscripts = [self.subscript(term, n, "reads") for n in range(len(term.args))]
                return self.read(term, subscripts)
            case Fold(op=op, loops=loops):
                inner = self.inside(loops)
                return ex.Reduce(op, inner.axes(loops), inner.real(term.args[0]))
            case Formula(callee=callee):
                return formula_at(callee, [self.real(arg) for arg in term.args])
        assert isinstance(term, Operation)
        match term.op:
            case "select" | "pad":
                return self.choice(term, integer=False)
            case "!":
                return sets.negate(self.condition(term.args[0]))
            case "&&":
                first = self.condition(term.args[0])
                return ex.all_of([first, self.given(first).condition(term.args[1])])
            case "||":
                first = self.condition(term.args[0])
                return sets.any_of([first, self.given(sets.negate(first)).condition(term.args[1])])
        return self.operation(term, [self.value(arg) for arg in term.args])

    def operation(self, term: Operation, args: list[Expr]) -> Expr:
        op = term.op
        if op == "int":
            return ex.IndexValue(ex.lookup(args[0]))
        if all(
            isinstance(arg, ex.IndexValue | ex.Read | ex.Reduce) and ex.is_integer(arg)
            for arg in args
        ):
            operands = [ex.lookup(arg) for arg in args]
            if op in _COMPARISONS:
                return _COMPARISONS[op](*operands)
            if op in integers.ARITHMETIC:
                with suppress(LimitError):  # what is too large for an integer is a real
                    return ex.IndexValue(integers.calculate(op, operands, term.span))
        args = [_as_real(arg) for arg in args]
        if op == "neg" and isinstance(args[0], ex.Const):
            return ex.Const(-args[0].value)
        return ex.apply("truncating_divide" if op == "/" and self.shop.integer_data else op, *args)

    def choice(self, term: Operation, integer: bool) -> Expr:
        def branch(builder: Builder, part: Term) -> Expr:
            return builder.typed(part, True) if integer else builder.value(part)

        if term.op == "select":
            test = self.condition(term.args[0])
            then = branch(self.given(test), term.args[1])
        else:
            element = term.args[0]
            assert isinstance(element, Element)
            subscripts = [self.index(arg) for arg in element.args]
            pairs = zip(subscripts, self.shop.tensors[element.variable].shape, strict=True)
            inside = (part for index, extent in pairs for part in ex.within(index, 0, extent))
            test = ex.all_of(part for part in inside if not self.place.plainly(part))
            then = self.given(test).read(element, subscripts)
        branches = [then, branch(self.given(sets.negate(test)), term.args[-1])]
        reals = [_as_real(part) for part in branches]
        if integer or all(map(ex.is_integer, branches)) and any(map(ex.is_integer, reals)):
            return ex.select(test, *branches)
        return ex.select(test, *reals)

    def subscript(self, element: Element, axis: int, verb: str) -> Index:
        term, name = element.args[axis], element.variable.name
        subscript, extent = self.index(term), self.shop.tensors[element.variable].shape[axis]
        conditions = confine(subscript, extent, self.place)
        if conditions is None:
            return ix.checked(subscript, extent)
        for condition, escape in conditions:
            source = element.span.source
            hint = f"write `pad({source}, 0.0)`, guard it with `select`, or shorten the range"
            if verb == "writes":
                hint = f"make `{name}` larger"
            if (subscript.value or 0) < 0:
                hint = f"count from the end with a size, as in `{name}<N>[N{subscript.value}]`"
            hint = roles.undeclared_size(term.free) or hint
            message = f"`{source}` {verb} outside axis {axis} of `{name}`"
            need = Need(condition, message, term.span, (), hint, escape)
            if condition is ex.FALSE and isinstance(term, NamedSize):
                raise roles.blame_size(needs.failure(need, ProgramError), term)
            self.shop.require(need)
            self.check_fits_with_writes(subscript, extent, need)
        return subscript

    def check_fits_with_writes(self, subscript: Index, extent: Index, need: Need) -> None:
        """In `Y<N>[M] = X<M>[N-1]`, the write needs `M < N` and the read needs `N <= M`."""
        if not self.scattered:
            return
        place = self.place.given(ex.all_of(fits for _, fits in self.scattered))
        for condition, escape in confine(subscript, extent, place) or ():
            if condition is ex.FALSE:
                terms = [term for term, _ in self.scattered]
                notes = tuple((term.span, ("whenever this is in range",)) for term in terms)
                error = needs.failure(replace(need, notes=notes, escape=escape), ProgramError)
                size = next((term for term in terms if isinstance(term, NamedSize)), None)
                raise roles.blame_size(error, size) if size else error

    def read(self, element: Element, subscripts: list[Index]) -> Expr:
        steps = self.shop.steps
        if steps and element.variable in steps.axes:
            axis = steps.axes[element.variable]
            self.check_is_past(element, subscripts[axis], element.args[axis].span, steps)
        return self.shop.tensors[element.variable][subscripts]

    def check_is_past(self, element: Element, step: Index, span: Span, steps: Steps) -> None:
        now, name = ix.var(self.names[steps.time]), element.variable.name
        step = step.atom.index if isinstance(step.atom, ix.Checked) else step
        age = step - now if steps.reverse else now - step
        is_past = ex.at_least(age, 0 if element.variable in steps.done else 1)
        if not sets.implies(self.place.guards, is_past, self.place.ranges):
            time, sign = steps.time.name, "+" if steps.reverse else "-"
            when = "is the present step" if age is ix.ZERO else "may be a step that has not run"
            raise ProgramError(
                f"`{name}` is read before the `scan` has computed it",
                [(span, f"this {when}"), (steps.time.span, "runs downward" * steps.reverse)],
                f"read an earlier step, as in `pad({name}[{time}{sign}1], 0.0)`; "
                "a tensor from before the `scan` needs a name of its own",
            )


def _as_real(value: Expr) -> Expr:
    if isinstance(value, ex.IndexValue) and value.index.value is not None:
        return ex.Const(float(value.index.value))
    return value
