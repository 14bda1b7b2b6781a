"""Names the values that a block uses more than once, each just before its first use.

That order is what keeps a register tile in registers: a row of `B` is loaded once, and each
element of `A` lives only for its few products.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace

from autograd_compiler.lower.loops import (
    Assign,
    Block,
    Cell,
    Declare,
    Effect,
    Element,
    For,
    If,
    Operation,
    Statement,
    Type,
    Value,
    Variable,
    addresses,
)

LONGEST_EXPRESSION = 9  # in operations: what still fits on a line or two

Fresh = Callable[[str, Type], Variable]


def share_values(block: Block, fresh: Fresh, outer: dict[Value, Value] | None = None) -> Block:
    names = dict(outer or {})
    uses = _count_uses(block, names)
    result: list[Statement] = []

    def shared(value: Value) -> tuple[Value, int]:
        """The value, with its named parts replaced, and the number of operations left in it."""
        if value in names:
            return names[value], 0
        spelt, size = value, 0
        if isinstance(value, Element):
            spelt = value.replace(whole=shared(value.whole)[0])
        elif isinstance(value, Operation):
            parts = [(arg, 0) if arg in addresses(value) else shared(arg) for arg in value.args]
            spelt = value.replace(args=tuple(part for part, _ in parts))
            size = 1 + sum(part_size for _, part_size in parts)
        if isinstance(value, Operation | Cell) and (uses[value] > 1 or size > LONGEST_EXPRESSION):
            names[value] = variable = fresh(_hint(value), value.type)
            result.append(Declare(variable, (spelt,)))
            return variable, 0
        return spelt, size

    def forget(changed: Value) -> None:
        for stale in [known for known in names if changed in known.variables]:
            del names[stale]

    for statement in block:
        match statement:
            case Declare(variable, values):
                statement = Declare(variable, tuple(shared(value)[0] for value in values))
            case Assign(target, value):
                statement = Assign(target, shared(value)[0])
                forget(target)
            case Effect(operation):
                args = (shared(arg)[0] for arg in operation.args[len(statement.changed) :])
                statement = Effect(operation.replace(args=(*statement.changed, *args)))
                for changed in statement.changed:
                    forget(changed)
            case For():
                statement = replace(statement, body=share_values(statement.body, fresh, names))
            case If(condition, then, otherwise):
                condition = shared(condition)[0]
                branches = (share_values(branch, fresh, names) for branch in (then, otherwise))
                statement = If(condition, *branches)
        result.append(statement)
    return result


def _count_uses(block: Block, named: dict[Value, Value]) -> Counter[Value]:
    uses: Counter[Value] = Counter()
    stack = [value for statement in block for value in _values(statement)]
    while stack:
        value = stack.pop()
        uses[value] += 1
        if uses[value] == 1 and value not in named:
            if isinstance(value, Operation):
                stack += (arg for arg in value.args if arg not in addresses(value))
            elif isinstance(value, Element):
                stack.append(value.whole)
    return uses


def _values(statement: Statement) -> Iterator[Value]:
    match statement:
        case Declare(_, values):
            yield from values
        case Assign(_, value) | If(value):
            yield value
        case Effect(operation):
            yield from operation.args[len(statement.changed) :]


def _hint(value: Value) -> str:
    if isinstance(value, Operation) and addresses(value):
        value = value.args[0]
    return value.buffer.name.lower() if isinstance(value, Cell) else "t"
