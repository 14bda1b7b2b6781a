"""Store or recompute: putting a definition in place of its reads, where that costs less.

Definitions are judged from the last to the first, so each sees the loops that its values finally
land in. Storing one costs a pass to write it and a pass for each reader. Inlining it costs its
arithmetic at every step that reads it, and a pass over each operand that a reader did not have.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from math import inf

from autograd_compiler.ir import expr as ex
from autograd_compiler.ir.expr import Apply, Axis, Expr, Read, Reduce, Tensor
from autograd_compiler.ir.mutator import Mutator
from autograd_compiler.ir.node import walk
from autograd_compiler.ir.program import Definition, Program, Scan
from autograd_compiler.passes.build import map_definitions
from autograd_compiler.passes.cost import CACHED_ELEMENTS, MEMORY_PRICE, Model
from autograd_compiler.passes.dataflow import paired_extremes, prune, readers_of
from autograd_compiler.passes.guards import apart, is_gathered_sum, is_scatter, peel
from autograd_compiler.passes.optimiser.simplify import keeps_checks
from autograd_compiler.passes.scope import Scope, evaluations, scope_of
from autograd_compiler.passes.terms import (
    addends,
    contains,
    depth,
    element_at,
    printed_length,
    tensors_read,
)

# Bounds on a statement that inlining makes. They keep it printable, and the passes linear.
LONGEST_BODY, DEEPEST_BODY = 300, 40
LOOP_OVERHEAD = 16
MOST_REPEATS = 4  # of a computed element in one reader; also the longest sum put inside another
STREAMING = 16  # a reduction that shrinks a large tensor this much takes no epilogue


@dataclass(frozen=True)
class Use:
    reader: Definition
    read: Read
    scope: Scope


class Inliner:
    """A program's definitions and who reads them, kept up to date as they are inlined."""

    def __init__(self, program: Program, model: Model) -> None:
        self.program = prune(program)
        self.model = model
        self.definitions = {each.tensor: each for each in self.program.definitions}
        self.outputs = set(program.outputs)
        self.scans: dict[Tensor, Scan] = {
            each.tensor: scan
            for scan in self.program.statements
            if isinstance(scan, Scan)
            for each in scan.definitions
        }
        self._places = {tensor: place for place, tensor in enumerate(self.definitions)}
        self._readers = readers_of(self.program.definitions)
        # A vast product must be stored, so the back end runs it and what follows by blocks of rows.
        self._blocked: set[Tensor] = set()
        for tensor, each in self.definitions.items():
            follows = not self._blocked.isdisjoint(tensors_read(each.body))
            if self.model.is_vast(tensor) and (follows or not _is_pairwise(each.body)):
                self._blocked.add(tensor)

    def run(self, choose: Callable[[Definition, list[Use]], list[Definition] | None]) -> Program:
        """Offers each definition to `choose`, which gives its new readers or None to keep it."""
        for tensor in reversed(list(self.definitions)):
            definition = self.definitions[tensor]
            uses = self._uses(definition)
            for reader in (uses and choose(definition, uses)) or ():
                self.definitions[reader.tensor] = reader
                for operand in tensors_read(reader.body):
                    self._readers.setdefault(operand, set()).add(reader.tensor)
            if tensor not in self.outputs and uses and not self._still_read(tensor):
                for operand in tensors_read(definition.body):
                    self._readers[operand].discard(tensor)
        return prune(map_definitions(self.program, lambda each: self.definitions[each.tensor]))

    def _still_read(self, tensor: Tensor) -> bool:
        readers = (self.definitions[reader] for reader in self._readers[tensor])
        return any(tensor in tensors_read(reader.body) for reader in readers)

    def _uses(self, definition: Definition) -> list[Use]:
        """The reads of the definition, or none if it cannot stand in for them all."""
        tensor = definition.tensor
        readers = sorted(self._readers.get(tensor, ()), key=self._places.__getitem__)
        if readers and self._places[readers[0]] <= self._places[tensor]:
            return []  # the state of a scan
        if tensor.integer and not ex.is_integer(definition.body):
            return []
        found = [
            Use(reader, node, scope)
            for reader in map(self.definitions.__getitem__, readers)
            for node, scope in evaluations(
                reader.body, scope_of(reader), lambda node: tensor in tensors_read(node)
            )
            if isinstance(node, Read) and node.tensor is tensor
        ]
        return found if all(keeps_checks(definition, use.read) for use in found) else []

    def inlined(self, definition: Definition, uses: list[Use]) -> list[Definition] | None:
        """The readers with the definition in place of its reads, unless one grows too long."""
        readers = list(dict.fromkeys(use.reader for use in uses))
        if contains(definition.body, Reduce):
            # One spelling in every reader lets the back end compute it once for them all.
            taken = {name for use in uses for name in use.scope.ranges}
            definition = _RenameBound(taken).definition(definition)
        results = list(map(_Expand(definition).definition, readers))
        for before, after in zip(readers, results, strict=True):
            if isinstance(before.body, Read):
                continue
            if printed_length(after.body) > max(LONGEST_BODY, printed_length(before.body)):
                return None
            if depth(after.body) > max(DEEPEST_BODY, depth(before.body)):
                return None
        return results

    def is_read_once(self, definition: Definition, uses: list[Use]) -> bool:
        """Whether inlining would compute no element twice."""
        steps = list(self.steps(uses).values())
        is_private = len(steps) == 1 and definition.tensor not in self.outputs
        return is_private and steps[0] <= self.model.elements(definition.tensor)

    def is_mostly_unread(self, definition: Definition, uses: list[Use]) -> bool:
        """Whether only a slice or a diagonal is read, and can be computed by itself."""
        tensor, body = definition.tensor, definition.body
        if tensor in self.outputs or tensor in self.scans or tensor.integer or is_scatter(body):
            return False
        return sum(self.steps(uses).values()) * MOST_REPEATS <= self.model.elements(tensor)

    def steps(self, uses: list[Use]) -> dict[tuple[Definition, Read, tuple[Axis, ...]], float]:
        """How often each read is made. In a condition and in its branch, it is made once."""
        steps: dict[tuple[Definition, Read, tuple[Axis, ...]], float] = {}
        for use in uses:
            key = use.reader, use.read, use.scope.axes
            steps[key] = max(steps.get(key, 0), self.model.steps(use.scope))
        return steps

    def can_nest(self, definition: Definition, uses: list[Use]) -> bool:
        """Whether a definition with a reduction may move into its one reader."""
        use = uses[0]
        if self.scans.get(definition.tensor) is not self.scans.get(use.reader.tensor):
            return False
        names = [subscript.bare for subscript in use.read.subscripts]
        if len(uses) > 1 or None in names or len(set(names)) < len(names):
            return False
        if use.scope.guards:
            return _joins_sum(definition.body, use)
        if use.reader.body is use.read:
            return (
                not is_scatter(definition.body) or use.read.tensor.shape == use.reader.tensor.shape
            )
        return not is_scatter(definition.body) and not ex.is_integer(definition.body)

    def _traffic(self, tensor: Tensor, touched: float = inf) -> float:
        """The cost of one pass over the tensor, or over `touched` elements of it."""
        elements = self.model.elements(tensor)
        price = MEMORY_PRICE if tensor in self._blocked else self.model.price(elements)
        return min(elements, touched) * price

    def saving(self, definition: Definition, uses: list[Use]) -> float:
        """How much less it costs to recompute the definition at each use than to store it."""
        model, tensor = self.model, definition.tensor
        elements, work = model.elements(tensor), model.operations(definition)
        each = work / elements - 1 if elements else 0
        operands = sorted(tensors_read(definition.body), key=lambda operand: operand.name)
        steps: dict[Definition, float] = {}
        for (reader, _, _), count in self.steps(uses).items():
            if count > MOST_REPEATS * elements and each > 1:
                return 0  # the operand of a contraction, whose inner loop must stay bare
            steps[reader] = steps.get(reader, 0) + count
        saving = 0.0
        if tensor not in self.outputs:
            saving += LOOP_OVERHEAD + work + self._traffic(tensor)
            saving += sum(self._traffic(operand, work) for operand in operands)
        for reader, count in steps.items():
            new = (operand for operand in operands if operand not in tensors_read(reader.body))
            saving += count + self._traffic(tensor, count)
            saving -= count * each + sum(self._traffic(operand, count * each) for operand in new)
        return saving


def gather(program: Program, model: Model) -> Program:
    """Inlines what is read just once or in small part, so that algebra sees whole formulas."""
    inliner, twins = Inliner(program, model), paired_extremes(program)

    def choose(definition: Definition, uses: list[Use]) -> list[Definition] | None:
        if definition.tensor in twins:
            return None
        if inliner.is_mostly_unread(definition, uses):
            return inliner.inlined(definition, uses)
        if not inliner.is_read_once(definition, uses):
            return None
        if contains(definition.body, Reduce) and not inliner.can_nest(definition, uses):
            return None
        return inliner.inlined(definition, uses)

    return inliner.run(choose)


def inline(program: Program, model: Model) -> Program:
    """Decides what is stored. A statement is left with one reduction, unless that is vast."""
    return _decide(join(program, model), model, may_recompute=True)


def join(program: Program, model: Model) -> Program:
    """Joins each definition to its private operands, so that they are judged as one."""
    return _decide(program, model, may_recompute=False)


def _decide(program: Program, model: Model, may_recompute: bool) -> Program:
    inliner, twins = Inliner(program, model), paired_extremes(program)

    def is_better_inlined(definition: Definition, uses: list[Use]) -> bool:
        if definition.tensor in twins:
            return False  # it shares a loop with its `argmax`
        once, first = inliner.is_read_once(definition, uses), uses[0]
        if once and len(uses) == 1 and _adds_into(definition, first):
            return inliner.scans.get(definition.tensor) is inliner.scans.get(first.reader.tensor)
        if contains(definition.body, Reduce):
            is_copy = first.reader.body is first.read
            is_epilogue = not contains(first.reader.body, Reduce) and not _streams(
                definition, model
            )
            if once and inliner.can_nest(definition, uses) and (is_copy or is_epilogue):
                return True
            if not model.is_vast(definition.tensor) or not _is_pairwise(definition.body):
                return False
        if once:
            return True
        if not may_recompute or _would_shift_a_peak(definition, uses):
            return False
        return inliner.saving(definition, uses) > 0

    return inliner.run(
        lambda each, uses: inliner.inlined(each, uses) if is_better_inlined(each, uses) else None
    )


def _joins_sum(body: Expr, use: Use) -> bool:
    """Whether a guarded sum's whole term is this sum, so that the two can be one."""
    outer, inner = use.reader.body, peel(body)[1]
    return is_gathered_sum(outer) and is_gathered_sum(inner) and peel(outer.body)[1] is use.read


def _adds_into(definition: Definition, use: Use) -> bool:
    """Whether this is a scatter that can add straight into its reader, and need no buffer."""
    reader = use.reader
    return (
        is_scatter(definition.body)
        and use.read.subscripts == reader.element.subscripts
        and use.read.tensor.shape == reader.tensor.shape
        and [term for term in addends(reader.body) if use.read in walk(term)] == [use.read]
    )


def _streams(definition: Definition, model: Model) -> bool:
    """Whether the result is next to nothing to store. Left alone, the reduction waits for no other
    value, and so may share its pass over memory with others."""
    largest = max(map(model.elements, tensors_read(definition.body)), default=0)
    return largest > CACHED_ELEMENTS and largest >= STREAMING * model.elements(definition.tensor)


def _is_pairwise(body: Expr) -> bool:
    """Whether the body's reductions are short enough to unroll inside another loop."""
    reductions = [node for node in walk(body) if isinstance(node, Reduce)]
    return all(
        node.op == "sum"
        and not is_scatter(node)
        and len(node.axes) == 1
        and (node.axes[0].extent.value or MOST_REPEATS + 1) <= MOST_REPEATS
        for node in reductions
    )


def _would_shift_a_peak(definition: Definition, uses: list[Use]) -> bool:
    """`s - max(s)` must be exactly 0 at the peak, and is not if `s` is fused into an FMA."""
    return _is_a_product(definition.body) and any(
        isinstance(node, Reduce)
        and node.op in ("max", "min", "logsumexp")
        and node.body is use.read
        for use in uses
        for node in walk(use.reader.body)
    )


def _is_a_product(value: Expr) -> bool:
    if isinstance(value, Apply) and value.op == "select":
        return any(map(_is_a_product, value.args[1:]))
    return isinstance(value, Apply) and value.op == "*"


class _Expand(Mutator):
    def __init__(self, definition: Definition) -> None:
        super().__init__()
        self.expanded = definition

    def rewrite_expr(self, node: Expr) -> Expr:
        if self.expanded.tensor not in tensors_read(node):
            return node
        node = super().rewrite_expr(node)
        if isinstance(node, Read) and node.tensor is self.expanded.tensor:
            return element_at(self.expanded, node)
        return node


class _RenameBound(Mutator):
    def __init__(self, taken: set[str]) -> None:
        super().__init__()
        self.taken = taken

    def rewrite_expr(self, node: Expr) -> Expr:
        node = super().rewrite_expr(node)
        return apart(node, self.taken) if isinstance(node, Reduce) else node
