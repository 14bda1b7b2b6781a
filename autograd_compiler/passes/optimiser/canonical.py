"""A key that is equal for values that differ only in index names and in the order of operands."""

from __future__ import annotations

from functools import lru_cache
from hashlib import blake2b

from autograd_compiler.ir import index as ix
from autograd_compiler.ir.expr import Apply, Axis, Const, Expr, Reduce, Tensor
from autograd_compiler.ir.mutator import Mutator
from autograd_compiler.ir.node import Node
from autograd_compiler.passes.optimiser.rules import COMMUTATIVE
from autograd_compiler.passes.scope import Scope

Key = tuple[Expr, tuple[Axis, ...]]


def canonical(value: Expr, scope: Scope) -> tuple[Key, tuple[str, ...]]:
    """The key, and the value's free indices in the order that the key numbers them."""
    numbering = _Numbering()
    numbered = numbering.expr(value)
    order = tuple(name for name in numbering.numbers if name in value.free)
    return (numbered, tuple(numbering.axis(scope.ranges[name]) for name in order)), order


class _Numbering(Mutator):
    """Renames each index after the order in which it first appears."""

    def __init__(self) -> None:
        super().__init__()
        self.numbers: dict[str, str] = {}

    def _number(self, name: str) -> str:
        return self.numbers.setdefault(name, str(len(self.numbers)))

    def rewrite_atom(self, atom: ix.Atom) -> ix.Index:
        if isinstance(atom, ix.Var):
            return ix.var(self._number(atom.name))
        return super().rewrite_atom(atom)

    def axis(self, axis: Axis) -> Axis:
        return Axis(self._number(axis.name), self.index(axis.start), self.index(axis.stop))

    def rewrite_expr(self, node: Expr) -> Expr:
        match node:
            case Apply(op, args) if op in COMMUTATIVE:
                return Apply(op, tuple(map(self.expr, sorted(args, key=_silhouette))))
            case Reduce(op, axes, body):
                body = self.expr(body)
                numbered = list(map(self.axis, axes))
                if not any(axis.free for axis in axes):
                    numbered.sort(key=lambda axis: axis.name)
                return Reduce(op, tuple(numbered), body)
        return super().rewrite_expr(node)


@lru_cache(maxsize=1 << 16)
def _silhouette(node: Node) -> str:
    """A hash that is blind to index names and to the order of operands."""
    if isinstance(node, Tensor | Const | ix.Size):
        return node.digest
    parts = sorted(map(_silhouette, node.children))
    label = node.op if isinstance(node, Apply | Reduce) else getattr(node, "offset", "")
    return blake2b(f"{type(node).__name__}{label}{parts}".encode(), digest_size=8).hexdigest()
