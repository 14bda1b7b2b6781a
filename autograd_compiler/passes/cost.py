"""The cost model: operations and memory traffic, both counted in additions.

A load or a store counts as one operation. Conditions on indices are free, since they become loop
bounds. An equation among a sum's guards leaves only the steps that satisfy it, as in a scatter.
"""

from __future__ import annotations

from collections.abc import Iterable
from math import prod

from autograd_compiler.ir import expr as ex
from autograd_compiler.ir import index as ix
from autograd_compiler.ir.expr import Apply, Axis, Constraint, Expr, Read, Reduce, Tensor
from autograd_compiler.ir.node import walk
from autograd_compiler.ir.ops import OPS
from autograd_compiler.ir.program import Definition, Program
from autograd_compiler.passes.dataflow import paired_extremes
from autograd_compiler.passes.guards import peel
from autograd_compiler.passes.scope import Scope, evaluations, scope_of
from autograd_compiler.passes.terms import contains, is_positional

# An unknown size that only ever leads a shape counts rows, and is taken to be the larger.
NOMINAL_ROWS, NOMINAL_SIZE = 1024, 64

CACHED_ELEMENTS = 1 << 15  # a tensor up to this size stays in cache
VAST_ELEMENTS, VAST_RATIO = 1 << 19, 4  # a vast tensor is this big, and dwarfs every argument
CACHED_PRICE, MEMORY_PRICE, VAST_PRICE = 1, 4, 64  # of moving one element
INDEX_DIVISION = 2
UNROLLED = 32  # steps


def operations(program: Program) -> int:
    """The arithmetic, loads and stores of one call of the program as it is written."""
    model = Model(program)
    twins = paired_extremes(program)

    def count(each: Definition) -> float:
        if each.tensor in twins and each.tensor.integer:  # its `max` pays for the terms
            each = each.replace(body=each.body.replace(body=ex.NOUGHT))
        return model.operations(each)

    return round(sum(map(count, program.definitions)))


class Model:
    """Estimates for a program, and for any other with the same inputs and outputs."""

    def __init__(self, program: Program, typical_sizes: Iterable[tuple[str, int]] = ()) -> None:
        self._typical_sizes = dict(typical_sizes)
        inner = (extent for tensor in program.inputs for extent in tensor.shape[1:])
        self._inner_sizes = {node for node in walk(*inner) if isinstance(node, ix.Size)}
        self._lengths: dict[Scope, dict[str, float]] = {}
        self._largest = max(map(self.elements, program.inputs + program.outputs), default=1)

    def elements(self, tensor: Tensor) -> float:
        return prod(self._estimate(extent, {}) for extent in tensor.shape)

    def is_vast(self, tensor: Tensor) -> bool:
        return self.price(self.elements(tensor)) == VAST_PRICE

    def price(self, elements: float) -> float:
        """What it costs to write or to read one element of a tensor of this size."""
        if elements <= CACHED_ELEMENTS:
            return CACHED_PRICE
        vast = elements >= max(VAST_ELEMENTS, VAST_RATIO * self._largest)
        return VAST_PRICE if vast else MEMORY_PRICE

    def lengths(self, scope: Scope) -> dict[str, float]:
        """The mean number of steps of each axis."""
        if scope not in self._lengths:
            lengths: dict[str, float] = {}
            middles: dict[str, float] = {}
            for axis in scope.narrowed.values():
                lengths[axis.name] = self._length(axis, middles)
                middles[axis.name] = self._estimate(axis.start, middles) + lengths[axis.name] / 2
            self._lengths[scope] = lengths
        return self._lengths[scope]

    def box(self, names: Iterable[str], scope: Scope) -> float:
        """The number of values that the named indices take together."""
        wanted = set(names)
        return prod(length for name, length in self.lengths(scope).items() if name in wanted)

    def steps(self, scope: Scope) -> float:
        """How many times a value in this scope is evaluated."""
        lengths = self.lengths(scope)
        steps = prod(lengths.values())
        for guard in scope.guards:
            if isinstance(guard, Constraint) and guard.equality:
                steps /= max(1, _choices(guard.index, lengths))
        return steps

    def operations(self, definition: Definition) -> float:
        """The cost of a definition whose loops compute each distinct value once a step."""
        counts: dict[tuple[Expr, tuple[Axis, ...]], float] = {}
        pruned: dict[tuple[Axis, ...], float] = {}
        for node, scope in evaluations(definition.body, scope_of(definition)):
            steps = min(self.steps(scope), pruned.get(scope.axes, float("inf")))
            if isinstance(node, Reduce):
                inner = scope.enter(node.axes)
                guard = ex.all_of(peel(node.body)[0]) if node.op == "sum" else ex.TRUE
                steps = pruned[inner.axes] = self.steps(inner.given(guard))
            key = node, scope.axes
            counts[key] = max(
                counts.get(key, 0), steps * (own_cost(node) + self._addressing(node, scope))
            )
        return sum(counts.values()) + self.elements(definition.tensor)

    def least_work(self, root: Expr, scope: Scope) -> float:
        """The arithmetic if every part were computed just once for each value of its indices.

        This ranks algebraic forms. Later passes move each part out of the loops it does not need.
        """
        costs: dict[Expr, float] = {}
        for node, inner in evaluations(root, scope, lambda node: isinstance(node, Apply | Reduce)):
            axes = node.axes if isinstance(node, Reduce) else ()
            names = node.free | {axis.name for axis in axes}
            costs[node] = own_cost(node) * self.box(names, inner.enter(axes))
        return sum(costs.values())

    def _addressing(self, node: Expr, scope: Scope) -> float:
        """The divisions and clamps in subscripts. Those of short loops' indices unroll away."""
        kinds = ix.Quotient, ix.Remainder, ix.Extreme
        if not isinstance(node, Read) or not contains(node, *kinds):
            return 0
        atoms = (n for n in walk(*node.subscripts) if isinstance(n, kinds))
        return INDEX_DIVISION * sum(self.box(atom.free, scope) > UNROLLED for atom in atoms)

    def _length(self, axis: Axis, middles: dict[str, float]) -> float:
        if contains(axis.extent, ix.Lookup):
            return NOMINAL_SIZE
        least = 1 if axis.extent.value is None else 0
        return max(least, self._estimate(axis.extent, middles))

    def _estimate(self, index: ix.Index, middles: dict[str, float]) -> float:
        if not index.terms:
            return index.offset
        total = index.offset + sum(n * self._atom(atom, middles) for atom, n in index.terms)
        return total if index.free else max(1, total)

    def _atom(self, atom: ix.Atom, middles: dict[str, float]) -> float:
        match atom:
            case ix.Var(name):
                return middles.get(name, 0)
            case ix.Size(name):
                nominal = NOMINAL_SIZE if atom in self._inner_sizes else NOMINAL_ROWS
                return self._typical_sizes.get(name, nominal)
            case ix.Quotient(dividend, divisor):
                return self._estimate(dividend, middles) / (self._estimate(divisor, middles) or 1)
            case ix.Remainder(_, extent) | ix.Checked(_, extent):
                return self._estimate(extent, middles) / 2
            case ix.Product(factors):
                return prod(self._atom(factor, middles) for factor in factors)
            case ix.Extreme(op, left, right):
                sides = self._estimate(left, middles), self._estimate(right, middles)
                return min(sides) if op == "min" else max(sides)
        return NOMINAL_SIZE


def own_cost(node: Expr) -> float:
    """The cost of a node without its operands. For a reduction, that of one step."""
    match node:
        case Apply(op, args):
            free = is_positional(args[0] if op == "select" else node)
            return 0 if free else OPS[op].cost
        case Reduce(op, _, _):
            return OPS["exp"].cost + 3 if op == "logsumexp" else 1
        case Read():
            return 1
        case Constraint():
            return not is_positional(node)
    return 0


def _choices(index: ix.Index, lengths: dict[str, float]) -> float:
    """Of how many steps one has `index == 0`."""
    choices = [1.0]
    for atom, _ in index.terms:
        if isinstance(atom, ix.Var):
            choices.append(lengths[atom.name])
        elif isinstance(atom, ix.Remainder):
            choices.append(atom.divisor.value or 1)
    return max(choices)
