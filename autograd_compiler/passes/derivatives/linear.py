"""What forward and reverse mode share: which values vary, and how a change passes an operation."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from itertools import takewhile
from math import inf

from autograd_compiler.errors import ArgumentError, did_you_mean
from autograd_compiler.ir import expr as ex
from autograd_compiler.ir import index as ix
from autograd_compiler.ir.expr import Expr, Reduce, Tensor
from autograd_compiler.ir.ops import OPS
from autograd_compiler.ir.program import Program
from autograd_compiler.ir.sets import any_of, negate
from autograd_compiler.passes.dataflow import reachable
from autograd_compiler.passes.guards import Guards, apart, guarded, peel
from autograd_compiler.passes.terms import total

MOST_TERMS = 4  # more are merged into one, or shared subexpressions would multiply them


class Change:
    """A tangent or a gradient at one node: a sum of terms, each under its own guards.

    Guards stay outermost while slopes multiply the terms. So in `select(x > 0, log(x), 0)` the
    gradient is `select(x > 0, g/x, 0)`, never `select(x > 0, g, 0) / x`, which is NaN at 0.
    """

    def __init__(self) -> None:
        self._terms: dict[Guards, list[Expr]] = {}

    def add(self, value: Expr | None, outer: Guards = (), inner: Guards = ()) -> Change:
        """Adds `value`. Its own guards are tested after the `outer` ones and before the `inner`."""
        if value is not None:
            own, value = peel(value)
            condition = ex.all_of((*outer, *own, *inner))
            if condition is not ex.FALSE and value is not ex.NOUGHT:
                self._terms.setdefault(tuple(ex.conjuncts(condition)), []).append(value)
        return self

    def terms(self) -> list[tuple[Guards, Expr]]:
        """The terms, with the two branches of a test joined into one `select` again."""
        terms: dict[Guards, list[Expr]] = {}
        for guards, values in self._terms.items():
            other = (*guards[:-1], negate(guards[-1])) if guards else None
            if other and other in terms:
                branches = {guards[-1]: total(values), other[-1]: total(terms.pop(other))}
                holds, fails = sorted(branches, key=lambda test: len(test.children) == 1)  # `!c`
                guards, values = guards[:-1], [ex.select(holds, branches[holds], branches[fails])]
            terms.setdefault(guards, []).extend(values)
        return [(guards, total(values)) for guards, values in terms.items()]

    def few_terms(self) -> list[tuple[Guards, Expr]]:
        terms = self.terms()
        if len(terms) <= MOST_TERMS:
            return terms
        columns = zip(*(guards for guards, _ in terms), strict=False)
        common = [column[0] for column in takewhile(lambda c: len(set(c)) == 1, columns)]
        rests = [ex.all_of(guards[len(common) :]) for guards, _ in terms]
        values = [guarded([rest], value) for rest, (_, value) in zip(rests, terms, strict=True)]
        return [((*common, any_of(rests)), total(values))]


def chosen_inputs(program: Program, wrt: Sequence[str]) -> list[Tensor]:
    """The inputs named in `wrt`, or every real input if it names none."""
    inputs = {tensor.name: tensor for tensor in program.inputs}
    real = [name for name, tensor in inputs.items() if not tensor.integer]
    choices = f"choose from {', '.join(real)}" if real else "the kernel has no real inputs"
    for position, name in enumerate(wrt):
        if name not in inputs:
            hint = did_you_mean(name, real) or choices
            raise ArgumentError(f"cannot differentiate by `{name}`: it is not an input", hint=hint)
        if name not in real:
            raise ArgumentError(
                f"cannot differentiate by `{name}`: it holds integers", hint=choices
            )
        if name in wrt[:position]:
            raise ArgumentError(f"`{name}` is named twice", hint="name each input once")
    if not real:
        raise ArgumentError("there is nothing to differentiate by: no input holds real numbers")
    if all(tensor.integer for tensor in program.outputs):
        hint = "an index has slope 0: output the value that it selects"
        raise ArgumentError(
            "there is nothing to differentiate: every output holds integers", hint=hint
        )
    return [inputs[name] for name in wrt or real]


def operands(node: Expr) -> tuple[Expr, ...]:
    """The parts through which a change can reach `node`."""
    if isinstance(node, ex.Apply) and OPS[node.op].derivative:
        return node.args
    return (node.body,) if isinstance(node, Reduce) and not ex.is_integer(node) else ()


def _differentiable_reads(body: Expr) -> list[Tensor]:
    """The tensors through which a change can reach `body`."""
    reads = (node for node in reachable([body], operands) if isinstance(node, ex.Read))
    return list(dict.fromkeys(read.tensor for read in reads if not read.tensor.integer))


def one_scope(root: Expr) -> list[Expr]:
    """The nodes of `root` that are outside its reductions' bodies, each before its operands."""
    return reachable([root], lambda node: operands(node) if isinstance(node, ex.Apply) else ())


def varying_nodes(root: Expr, active: Container[Tensor]) -> set[Expr]:
    varying: set[Expr] = set()
    for node in reversed(reachable([root], operands)):
        is_active = isinstance(node, ex.Read) and node.tensor in active
        if is_active or not varying.isdisjoint(operands(node)):
            varying.add(node)
    return varying


def active_tensors(program: Program, wrt: Iterable[Tensor]) -> set[Tensor]:
    """The tensors that a change passes on its way from `wrt` to an output."""
    read_by: dict[Tensor, list[Tensor]] = {}
    reads: dict[Tensor, list[Tensor]] = {}
    for definition in program.definitions:
        if not (tensor := definition.tensor).integer:
            reads[tensor] = _differentiable_reads(definition.body)
            for source in reads[tensor]:
                read_by.setdefault(source, []).append(tensor)
    changed = reachable(wrt, lambda tensor: read_by.get(tensor, ()))
    return set(changed) & set(reachable(program.outputs, lambda tensor: reads.get(tensor, ())))


def slopes(node: ex.Apply, change: Expr, result: Expr) -> tuple[Expr | None, ...]:
    """`change` times the slope in each argument. `result` is the node's value, maybe as stored."""
    rule = OPS[node.op].derivative
    return rule(change, result, *node.args) if rule else (None,) * len(node.args)


def one_axis_at_a_time(node: Reduce) -> Reduce:
    if len(node.axes) == 1:
        return node
    return Reduce(node.op, node.axes[:1], Reduce(node.op, node.axes[1:], node.body))


def finite_shift(peak: Expr) -> Expr:
    """What to subtract before `exp`, given the greatest exponent. Any constant would be right."""
    return ex.apply("stop_gradient", ex.select(ex.apply("<", ex.apply("abs", peak), inf), peak, 0))


def as_weighted_sum(node: Reduce, outer: Iterable[str]) -> tuple[Reduce, Expr | None]:
    """A sum, and the slope of `node` in each of that sum's terms (None for 1).

    `outline` leaves any other reduction in place only where no tensor can hold it.
    """
    node = apart(node, outer)
    if node.op == "sum":
        return node, None
    if node.op == "logsumexp":
        term = ex.apply("exp", node.body - finite_shift(node.replace(op="max")))
        mass = Reduce("sum", node.axes, term)
        return node.replace(op="sum"), ex.select(ex.apply("!=", mass, 0), term / mass, 0)
    node = one_axis_at_a_time(node)
    name = node.axes[0].name
    if node.op != "prod":
        wins = ex.equal(ix.var(name), ex.lookup(node.replace(op="arg" + node.op)))
        return Reduce("sum", node.axes, guarded([wins], node.body)), None
    others = apart(node, [*outer, name])
    same = ex.equal(ix.var(others.axes[0].name), ix.var(name))
    return node.replace(op="sum"), others.replace(body=ex.select(same, 1, others.body))
