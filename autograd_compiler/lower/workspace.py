"""Places temporaries in one workspace. Those that are never live together share a slot.

Tensors that a parallel loop owns go in a part that each thread has to itself.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce

from autograd_compiler.ir.expr import Tensor
from autograd_compiler.ir.index import ZERO, Index, maximum, product, var
from autograd_compiler.lower.loops import THREAD
from autograd_compiler.schedule.plan import Branch, Loop, Schedule, Step, Storage, storage, touched
from autograd_compiler.target import CACHE_LINE, ELEMENT_BYTES


@dataclass(frozen=True)
class Workspace:
    offsets: dict[Storage, Index]
    shared_bytes: Index
    private_bytes: Index


@dataclass
class _Life:
    tensor: Tensor
    private: bool
    first: int
    last: int


def plan_workspace(schedule: Schedule, dtype: str) -> Workspace:
    lives: list[_Life] = []
    _find_lives(schedule.steps, schedule.tensors, False, 0, lives)
    shared, shared_bytes = _place((life for life in lives if not life.private), dtype)
    private, private_bytes = _place((life for life in lives if life.private), dtype)
    mine = shared_bytes + private_bytes * var(THREAD)
    offsets = shared | {key: mine + offset for key, offset in private.items()}
    return Workspace(offsets, shared_bytes, private_bytes)


def _find_lives(
    steps: Iterable[Step], tensors: Iterable[Tensor], private: bool, now: int, lives: list[_Life]
) -> int:
    """Adds the lives of a block's tensors, and of those inside it. Returns the time at its end."""
    owned = {storage(tensor): tensor for tensor in tensors}
    found: dict[Storage, _Life] = {}
    for step in steps:
        start, now = now, now + 1
        if isinstance(step, Loop):
            now = _find_lives(step.steps, step.tensors, private or bool(step.parallel), now, lives)
        elif isinstance(step, Branch):
            now = _find_lives(step.then + step.otherwise, (), private, now, lives)
        for key in sorted(touched(step) & owned.keys()):
            found.setdefault(key, _Life(owned[key], private, start, now)).last = now
    lives += found.values()
    return now


def _place(lives: Iterable[_Life], dtype: str) -> tuple[dict[Storage, Index], Index]:
    def size(life: _Life) -> Index:
        element = 8 if life.tensor.integer else ELEMENT_BYTES[dtype]
        lines = (product(life.tensor.shape) * element + CACHE_LINE - 1) // CACHE_LINE
        return lines * CACHE_LINE

    # The largest go first, so that a slot seldom grows; sizes not yet known count as large.
    slots: list[list[_Life]] = []
    for life in sorted(lives, key=lambda life: (size(life).value is not None, -size(life).offset)):
        free = (s for s in slots if all(o.last <= life.first or life.last <= o.first for o in s))
        if slot := next(free, None):
            slot.append(life)
        else:
            slots.append([life])
    offsets, end = dict[Storage, Index](), ZERO
    for slot in slots:
        offsets |= {storage(life.tensor): end for life in slot}
        end += reduce(maximum, dict.fromkeys(map(size, slot)))
    return offsets, end
