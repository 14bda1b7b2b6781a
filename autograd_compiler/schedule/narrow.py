"""Keeps the positions that `argmax` finds as reals, where those hold them exactly.

They then fit the lanes of the data's vectors, and `at[i] == k` is one vector comparison.
"""

from __future__ import annotations

from dataclasses import replace

from autograd_compiler.ir.expr import Apply, Constraint, Expr, IndexValue, Read, Reduce, Tensor
from autograd_compiler.ir.index import Lookup
from autograd_compiler.ir.mutator import Mutator
from autograd_compiler.schedule.facts import SEARCHES, is_regular
from autograd_compiler.schedule.plan import Schedule, nests, rewrite

EXACT = 1 << 23  # float32 holds every integer up to twice this, which leaves room for other lanes


def narrow_positions(schedule: Schedule) -> Schedule:
    small, copied = set[Tensor](), set[Tensor]()
    for nest in nests(schedule.steps):
        for store in (store for store in nest.stores if store.target.tensor.integer):
            # An integer that is computed from another needs that one as an integer.
            copied.update(read.tensor for read in nest.reads)
            if isinstance(search := store.value, Reduce) and search.op in SEARCHES:
                ends = search.axes[0].start.value, search.axes[0].stop.value
                if all(end is not None and abs(end) < EXACT for end in ends):
                    small.add(store.target.tensor)
    narrow = _Narrow(small.intersection(schedule.tensors) - copied)
    if not narrow.tensors:
        return schedule
    steps = tuple(rewrite(step, narrow) for step in schedule.steps)
    return replace(schedule, steps=steps, tensors=tuple(map(narrow.tensor, schedule.tensors)))


class _Narrow(Mutator):
    def __init__(self, tensors: set[Tensor]) -> None:
        super().__init__()
        self.tensors = tensors

    def tensor(self, tensor: Tensor) -> Tensor:
        return tensor.replace(integer=False) if tensor in self.tensors else tensor

    def rewrite_expr(self, node: Expr) -> Expr:
        for atom, sign in node.index.terms if isinstance(node, Constraint) else ():
            read = atom.value if isinstance(atom, Lookup) else None
            if isinstance(read, Read) and read.tensor in self.tensors and abs(sign) == 1:
                assert isinstance(node, Constraint)
                rest = atom.alone - node.index * sign
                op = "==" if node.equality else ">=" if sign > 0 else "<="
                if is_regular(rest):  # an integer from the data may not fit an `int` kernel's type
                    return Apply(op, (self.expr(read), IndexValue(rest)))
        return super().rewrite_expr(node)
