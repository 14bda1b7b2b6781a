"""What printed text may leave out or shorten, and still mean the same to whoever reads it back.

Each test here is stricter than the rule of the language that it relies on, so a doubt only costs a
written range or a written `sum`.
"""

from __future__ import annotations

import math
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace

from autograd_compiler.ir import expr as ex
from autograd_compiler.ir import index as ix
from autograd_compiler.ir.expr import Axis, Expr, Read, Tensor
from autograd_compiler.ir.index import ZERO, Index
from autograd_compiler.ir.node import Node, walk
from autograd_compiler.ir.points import uses_data
from autograd_compiler.ir.program import Definition, Program, Scan, Statement, fresh_name
from autograd_compiler.ir.renaming import Rename, bound_names, fresh_names

CONSTANTS = {"inf": math.inf, "pi": math.pi}
_CLOSED_ON_INTEGERS = ("+", "-", "*", "//", "%", "neg", "min", "max", "abs", "clamp")

Comparison = tuple[Index | str, ...]  # such as (0, "<=", i, "<", N)


def with_plain_names(program: Program) -> Program:
    """The program with no index that would read back as a size or a scalar, and with no input
    that is read once an output has taken its name."""
    scalars = {tensor.name for tensor in program.tensors if not tensor.shape}
    reserved = {*program.sizes, *scalars, *CONSTANTS}
    used = bound_names(program)
    taken = reserved | used | {tensor.name for tensor in program.tensors}
    indices = fresh_names(used & reserved, taken)
    copies = []
    tensors = {}
    for definition in _overwriting_too_soon(program):
        output = definition.tensor
        tensors[output] = output.replace(name=fresh_name(output.name, taken), version=0)
        taken.add(tensors[output].name)
        if output in program.outputs:
            names = tuple(indices.get(name, name) for name in definition.indices)
            copies.append(Definition(output, names, tensors[output][map(ix.var, names)]))
    if not indices and not tensors:
        return program
    statements = map(Rename(indices, tensors).statement, program.statements)
    return replace(program, statements=(*statements, *copies))


def _overwriting_too_soon(program: Program) -> Iterator[Definition]:
    last_read = {
        read.tensor: place
        for place, statement in enumerate(program.statements)
        for definition in statement.definitions
        for read in definition.reads
    }
    inputs = {tensor.name: tensor for tensor in program.inputs}
    for place, statement in enumerate(program.statements):
        for definition in statement.definitions:
            old = inputs.get(definition.tensor.name)
            if old and last_read.get(old, -1) >= place + isinstance(statement, Definition):
                yield definition


def needing_shapes(statement: Statement) -> set[Tensor]:
    """The tensors of a statement whose shapes do not follow from its right sides."""
    unknown = {definition.tensor for definition in statement.definitions}
    bodies = [definition.body for definition in statement.definitions]
    steps = statement.index if isinstance(statement, Scan) else None
    needy = set()
    for definition in statement.definitions:
        for axis in definition.axes:
            if axis.name == steps and definition is not statement.definitions[0]:
                continue
            if not _is_inferred(axis, bodies if axis.name == steps else [definition.body], unknown):
                needy.add(definition.tensor)
        unknown.remove(definition.tensor)
    return needy


def range_is_inferred(reduction: ex.Reduce, axis: Axis) -> bool:
    later = reduction.axes[reduction.axes.index(axis) + 1 :]
    return _is_inferred(axis, [ex.Reduce("sum", later, reduction.body)], ())


def _is_inferred(axis: Axis, roots: Sequence[Node], unknown: Container[Tensor]) -> bool:
    """Whether the index subscripts some axis only bare, and all that it does are its length."""
    bare, shifted = set(), set()
    for read in _reads_using(axis.name, roots):
        for place, subscript in enumerate(read.subscripts):
            while isinstance(subscript.atom, ix.Checked):
                subscript = subscript.atom.index
            if subscript.bare == axis.name:
                bare.add((read.tensor, place))
            elif axis.name in subscript.free:
                shifted.add((read.tensor, place))
    return (
        axis.start is ZERO
        and all(tensor.shape[place] is axis.stop for tensor, place in bare)
        and any(tensor not in unknown for tensor, _ in bare - shifted)
    )


def _reads_using(name: str, roots: Sequence[Node]) -> Iterator[Read]:
    stack, seen = list(roots), set()
    while stack:
        node = stack.pop()
        if name in node.free and node not in seen:
            seen.add(node)
            hidden = isinstance(node, ex.Reduce) and any(axis.name == name for axis in node.axes)
            stack += node.axes if isinstance(node, ex.Reduce) and hidden else node.children
            if isinstance(node, Read):
                yield node


def written_stop(axis: Axis) -> Index:
    """`1:N` is held as `1:max(N, 1)`, so that no extent is negative."""
    stop = axis.stop.atom
    if isinstance(stop, ix.Extreme) and stop.op == "max" and axis.start in (stop.left, stop.right):
        return stop.right if stop.left is axis.start else stop.left
    return axis.stop


def with_implicit_sums(definition: Definition) -> Expr:
    """The body without the `sum` of each top-level term that is plainly a contraction."""
    implicit: dict[str, Axis] = {}  # such an index has one range for the whole statement
    stripped: list[Expr] = []

    def strip(term: Expr) -> Expr:
        match term:
            case ex.Apply("+" | "-" as op, (left, right)):
                is_sum = isinstance(right, ex.Apply) and right.op in ("+", "-")
                return ex.apply(op, strip(left), right if is_sum else strip(right))
            case ex.Reduce("sum", axes, body) if all(is_plain(term, axis) for axis in axes):
                implicit.update((axis.name, axis) for axis in axes)
                stripped.append(body)
                return body
        return term

    def is_plain(term: ex.Reduce, axis: Axis) -> bool:
        return (
            axis.name not in definition.indices
            and implicit.get(axis.name, axis) is axis
            and (axis.name not in implicit or _is_inferred(axis, [*stripped, term.body], ()))
            and sum(axis.name in factor.free for factor in _factors(term.body)) > 1
            and range_is_inferred(term, axis)
        )

    return strip(definition.body)


def _factors(term: Expr) -> list[Expr]:
    if isinstance(term, ex.Apply) and term.op in ("*", "neg"):
        return [factor for arg in term.args for factor in _factors(arg)]
    return [term]


def is_product(value: Expr) -> bool:
    """Whether the text of `value` has only `*` and `/` outside brackets, and at least one."""
    if not isinstance(value, ex.Apply) or value.op not in ("*", "/"):
        return False
    first = value.args[0]
    if isinstance(first, ex.IndexValue):
        return first.index.bare is not None
    floors = isinstance(first, ex.Apply) and first.op in ("*", "/", "//", "%", "truncating_divide")
    return not floors or is_product(first)


def with_whole_numbers(operands: Sequence[Expr]) -> list[Expr]:
    """`2*x` for `2.0*x`, where the other operand keeps the arithmetic real."""
    real = any(not isinstance(x, ex.Const) and not ex.is_integer(x) for x in operands)
    return [
        ex.IndexValue(ix.constant(int(x.value)))
        if real and isinstance(x, ex.Const) and 0 < abs(x.value) < 1e6 and x.value.is_integer()
        else x
        for x in operands
    ]


def kept_real(op: str, operands: Sequence[Expr]) -> Sequence[Expr]:
    """`1.0*i//j`, for real arithmetic on integers: `i//j` would fail at 0, and `i*j` wrap."""
    if op in _CLOSED_ON_INTEGERS and all(map(ex.is_integer, operands)):
        return [1.0 * operands[0], *operands[1:]]
    return operands


def reads_as_integer(body: Expr) -> bool:
    """Whether a tensor with this body is an integer tensor to whoever reads the text."""
    match body:
        case ex.IndexValue(index):
            lookups = (node.value for node in walk(index) if isinstance(node, ix.Lookup))
            return any(
                not (isinstance(v, Read) and v.tensor.integer and v.subscripts) for v in lookups
            )
        case ex.Apply("select", (_, *branches)):
            return ex.is_integer(body) and any(map(reads_as_integer, branches))
    return isinstance(body, ex.Reduce) and ex.is_integer(body)


def is_pad(condition: Expr, value: Expr) -> bool:
    """Whether the condition says no more than that the read `value` is in range."""
    if not isinstance(value, Read) or any(isinstance(n, ix.Checked) for n in walk(value)):
        return False
    pairs = zip(value.subscripts, value.tensor.shape, strict=True)
    inside = [part for subscript, extent in pairs for part in ex.within(subscript, 0, extent)]
    # A condition that also guards a read inside a subscript must stay in front of it.
    needs_data = uses_data(*value.subscripts)
    return all(part in inside and uses_data(part) == needs_data for part in ex.conjuncts(condition))


def chained(condition: Expr) -> list[Expr | Comparison]:
    """The conjuncts, with two neighbours that bound one expression joined: `0 <= p - r < P`."""
    parts: list[Expr | Comparison] = []
    waiting = ex.conjuncts(condition) or [ex.TRUE]
    while waiting:
        match waiting:
            case [ex.Constraint(low, False), ex.Constraint(high, False), *_] if (
                _moving(low).terms and _moving(low + high) is ZERO
            ):
                if all(n < 0 for _, n in _moving(low).terms):
                    low, high = high, low
                middle = _moving(low) if len(_moving(low).terms) == 1 else low
                parts.append((middle - low, "<=", middle, "<", middle + high + 1))
                waiting.pop(0)
            case [ex.Constraint(index, equality), *_]:
                parts.append(_comparison(index, "==" if equality else ">="))
            case [ex.Apply("!", (ex.Constraint(index, True),)), *_]:
                parts.append(_comparison(index, "!="))
            case _:
                parts.append(waiting[0])
        waiting.pop(0)
    return parts


def _moving(index: Index) -> Index:
    """The terms that are not fixed for a whole call."""
    return Index(tuple(term for term in index.terms if term[0].free or uses_data(term[0])), 0)


def _comparison(gap: Index, op: str) -> Comparison:
    """`gap op 0`, with each term on the side where it is positive."""
    left = Index(tuple(term for term in gap.terms if term[1] > 0), 0)
    right = left - gap
    if not _moving(left).terms and (_moving(right).terms or not left.terms):
        left, right = right - right.offset, left - right.offset
        return (left, "<", right + 1) if op == ">=" else (left, op, right)
    if op == ">=" and right.terms and right.offset == 1:
        return left, ">", right - 1
    return (right, op, left) if op != ">=" and uses_data(right) else (left, op, right)
