"""Programs as bytes and as digests. Neither recurses, however deep an expression is."""

from __future__ import annotations

import hashlib
import pickle
from collections.abc import Iterator
from typing import Any

from autograd_compiler.ir.node import Node
from autograd_compiler.ir.program import Program


def pickled(value: Any) -> bytes:
    """Pickles a program or a tuple of them.

    The nodes go first, children before parents, so pickle finds each child in its memo.
    """
    programs = value if isinstance(value, tuple) else (value,)
    nodes = _bottom_up([root for program in programs for root in _roots(program)])
    return pickle.dumps((list(nodes), value))


def unpickled(data: bytes) -> Any:
    return pickle.loads(data)[1]


def digest_of(program: Program) -> str:
    """The same for equal programs, in every process."""
    roots = _roots(program)
    digests = {node: node.digest for node in _bottom_up(roots)}
    parts = (
        program.name,
        program.sizes,
        [len(group) for group in (program.inputs, program.outputs, program.statements)],
        [digests[root] for root in roots],
        [(need.message, need.span) for need in program.requirements],
        list(dict.fromkeys(need.span.text for need in program.requirements if need.span)),
    )
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def _roots(program: Program) -> list[Node]:
    conditions = (need.condition for need in program.requirements)
    return [*program.inputs, *program.outputs, *program.statements, *conditions]


def _bottom_up(roots: list[Node]) -> Iterator[Node]:
    seen: set[Node] = set()
    stack = [(root, False) for root in roots]
    while stack:
        node, children_done = stack.pop()
        if children_done:
            yield node
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            stack.extend((child, False) for child in node.children)
