"""Exact questions about the points that meet conditions. The only module that uses islpy.

Each question takes conditions and the ranges of their indices. Sizes, and indices without a
range, may be anything, except that no size is negative. What is not affine (data, `i*j`, `i//N`)
counts as a fresh unknown, and the solver's effort is limited, so a truth may go unproved; a
falsehood is never proved. Most questions are settled by `bounds` or by trying a few points, before
islpy is imported.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from typing import Any, TypeVar

from autograd_compiler import limits
from autograd_compiler.ir import expr as ex
from autograd_compiler.ir import index as ix
from autograd_compiler.ir import points
from autograd_compiler.ir.bounds import Ranges, nonnegative
from autograd_compiler.ir.expr import Axis, Expr
from autograd_compiler.ir.index import Atom, Index
from autograd_compiler.ir.node import Node
from autograd_compiler.ir.points import Point

T = TypeVar("T")

_TRIES = 20_000  # points, for a question that is not affine


def implies(conditions: Iterable[Expr], goal: Expr, ranges: Ranges) -> bool:
    """Whether `goal` is proved wherever the conditions hold."""
    conditions = list(conditions)
    return plainly_implies(conditions, goal, ranges) or is_empty(
        [*conditions, negate(goal)], ranges
    )


def is_empty(conditions: Iterable[Expr], ranges: Ranges) -> bool:
    """Whether it is proved that no point meets the conditions."""
    parts = [part for condition in conditions for part in ex.conjuncts(condition)]
    if any(plainly_implies(parts, negate(part), ranges) for part in parts):
        return True
    if _try_points(parts, ranges) is not None:
        return False
    return bool(_Question(parts, ranges).ask(lambda found: found.is_empty()))


def example(conditions: Sequence[Expr], ranges: Ranges, *about: Index) -> Point | None:
    """A point that meets the conditions, if one is found. It gives `about` a value too."""
    point = _try_points(conditions, ranges, *about)
    if point is None:
        question = _Question(conditions, ranges, *about)
        if question.exact:
            return question.ask(question.first_point)
        axes = relevant_axes((*conditions, *about), ranges)
        return points.search(conditions, axes, {}, edge=1000, tries=_TRIES)
    return point


def least(name: str, conditions: Sequence[Expr], ranges: Ranges) -> int | None:
    """The least value of the first ranged index, `name`, that meets the conditions."""
    question = _Question(conditions, ranges, ix.var(name))
    if question.exact:
        point = question.ask(question.first_point)
    else:
        axes = relevant_axes((*conditions, ix.var(name)), ranges)
        point = points.search(conditions, axes, {}, edge=_TRIES, tries=_TRIES)
    return None if point is None else point[ix.Var(name)]


def sizes_that_avoid(conditions: Sequence[Expr], ranges: Ranges) -> Expr | None:
    """The condition on sizes under which no point meets the conditions, if it can be found."""
    question = _Question(conditions, ranges)
    return question.ask(question.avoiding_sizes) if question.exact else None


def negate(condition: Expr) -> Expr:
    match condition:
        case ex.Constraint(index, False):
            return ex.at_least(-1, index)
        case ex.Apply("!", (part,)):
            return part
        case ex.Apply("||", parts):
            return ex.all_of(map(negate, parts))
    return ex.apply("!", condition)


def any_of(conditions: Iterable[Expr]) -> Expr:
    parts = [part for part in dict.fromkeys(conditions) if part is not ex.FALSE]
    if ex.TRUE in parts:
        return ex.TRUE
    return reduce(lambda left, right: ex.apply("||", left, right), parts) if parts else ex.FALSE


def plainly_implies(conditions: Sequence[Expr], goal: Expr, ranges: Ranges) -> bool:
    """The cheap part of `implies`: the ranges prove the goal, with one condition at most."""
    if goal in conditions:
        return True
    if not isinstance(goal, ex.Constraint):
        return False
    gaps = [goal.index, -goal.index] if goal.equality else [goal.index]
    return all(
        nonnegative(gap, ranges)
        or any(nonnegative(gap - fact, ranges) for fact in _facts(conditions, ranges))
        for gap in gaps
    )


def _facts(conditions: Sequence[Expr], ranges: Ranges) -> Iterator[Index]:
    """Expressions that the conditions keep from being negative."""
    for condition in conditions:
        for part in ex.conjuncts(condition):
            match part:
                case ex.Constraint(index, equality):
                    yield from (index, -index) if equality else (index,)
                case ex.Apply("!", (ex.Constraint(index, True),)):  # t != 0 means t >= 1
                    yield from (side - 1 for side in (index, -index) if nonnegative(side, ranges))


def relevant_axes(roots: Iterable[Node], ranges: Ranges) -> list[Axis]:
    """The axes that the roots use, and all that bound another or are bounded by one."""
    names = set().union(*(root.free for root in roots), *(axis.free for axis in ranges.values()))
    return [axis for axis in ranges.values() if axis.name in names or axis.free]


def _try_points(conditions: Sequence[Expr], ranges: Ranges, *about: Index) -> Point | None:
    axes = relevant_axes((*conditions, *about), ranges)
    names = points.sizes_in(*conditions, *axes, *about)
    for first, step in ((6, 0), (4, 7), (4 + 7 * len(names), -7))[: 3 if names else 1]:
        sizes: Point = {ix.Size(name): first + step * n for n, name in enumerate(names)}
        for edge in (1, 3):
            point = points.search(conditions, axes, sizes, edge=edge, tries=200)
            if point is not None:
                return point
    return None


class _Question:
    """A set in isl's notation. It has names of its own, since isl reserves some of the user's."""

    def __init__(self, conditions: Sequence[Expr], ranges: Ranges, *about: Index) -> None:
        axes = relevant_axes((*conditions, *about), ranges)
        self.sizes: list[Atom] = [*map(ix.Size, points.sizes_in(*conditions, *axes, *about))]
        self.names: dict[Node, str] = {}
        self.exact = True
        inside = [part for a in axes for part in ex.within(ix.var(a.name), a.start, a.stop)]
        clauses = [f"{self.name(size)} >= 0" for size in self.sizes]
        for axis in axes:
            self.name(ix.Var(axis.name))
        clauses += [self.condition(part) for part in (*inside, *conditions)]
        names = list(self.names.values())
        sizes, unknowns = ", ".join(names[: len(self.sizes)]), ", ".join(names[len(self.sizes) :])
        self.text = f"[{sizes}] -> {{ [{unknowns}] : {' and '.join(clauses)} }}"

    def name(self, node: Node) -> str:
        self.exact &= isinstance(node, ix.Var | ix.Size)
        return self.names.setdefault(node, f"x{len(self.names)}")

    def condition(self, node: Expr) -> str:
        match node:
            case ex.Constraint(index, equality):
                return f"{self.index(index)} {'=' if equality else '>='} 0"
            case ex.Apply("&&" | "||" as op, parts):
                joint = " and " if op == "&&" else " or "
                return f"({joint.join(map(self.condition, parts))})"
            case ex.Apply("!", (part,)):
                return f"(not ({self.condition(part)}))"
        return f"{self.name(node)} >= 0"

    def index(self, node: Index) -> str:
        return " + ".join([str(node.offset), *(f"{n}*{self.atom(a)}" for a, n in node.terms)])

    def atom(self, node: Atom) -> str:
        match node:
            case ix.Quotient(dividend, divisor) if (divisor.value or 0) > 0:
                return f"floor(({self.index(dividend)})/{divisor.value})"
            case ix.Remainder(dividend, divisor) if (divisor.value or 0) > 0:
                return f"(({self.index(dividend)}) mod {divisor.value})"
            case ix.Extreme(op, left, right):
                return f"{op}({self.index(left)}, {self.index(right)})"
            case ix.Checked(index, _):
                return f"({self.index(index)})"
        return self.name(node)

    def ask(self, answer: Callable[[Any], T]) -> T | None:
        """None if the solver runs out of effort."""
        import islpy

        context = islpy.Context()
        context.set_max_operations(limits.SOLVER_OPERATIONS)
        try:
            return answer(islpy.Set.read_from_str(context, self.text))
        except islpy.Error:
            return None

    def first_point(self, found: Any) -> Point | None:
        from islpy import dim_type

        if found.is_empty():
            return None
        flat = found.move_dims(dim_type.set, 0, dim_type.param, 0, len(self.sizes))
        point = flat.lexmin().sample_point()
        return {
            atom: point.get_coordinate_val(dim_type.set, n).to_python()
            for n, atom in enumerate(self.names)
            if isinstance(atom, Atom)
        }

    def avoiding_sizes(self, found: Any) -> Expr:
        from islpy import Set, dim_type

        natural = Set.universe(found.params().get_space())
        for n in range(len(self.sizes)):
            natural = natural.lower_bound_val(dim_type.param, n, 0)
        good = natural.subtract(found.params()).gist(natural).compute_divs().coalesce()
        return any_of(
            ex.all_of(
                (ex.equal if side.is_equality() else ex.at_least)(self.affine(side.get_aff()), 0)
                for side in piece.get_constraints()
            )
            for piece in good.get_basic_sets()
        )

    def affine(self, form: Any) -> Index:
        """The floor of an affine form of the sizes."""
        from islpy import dim_type

        denominator = form.get_denominator_val()
        form = form.scale_val(denominator)
        total = ix.constant(form.get_constant_val().to_python())
        for kind in (dim_type.param, dim_type.div):
            for n in range(form.dim(kind)):
                if times := form.get_coefficient_val(kind, n).to_python():
                    is_size = kind == dim_type.param
                    total += (
                        self.sizes[n].alone if is_size else self.affine(form.get_div(n))
                    ) * times
        return total // int(denominator.to_python())
