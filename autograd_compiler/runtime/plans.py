"""Plans: all that `c/dispatch.c` must know to serve one kind of call without Python's help."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from autograd_compiler.errors import Error

NO_PLAN = -1
_WORD = struct.calcsize("n")
_MOST_BYTES = 2 ** (8 * _WORD - 2)


class OutOfMemoryError(Error, MemoryError):
    """There is no memory for a kernel's results or workspace."""


class Kind(IntEnum):
    ARRAY = 0
    NUMBER = 1  # a Python number, for a scalar
    ABSENT = 2  # a size that the shapes fix, or a gradient that defaults to 1
    SIZE = 3
    ADDRESS = 4  # of data that a framework owns, and that its front end has checked


class Slot(NamedTuple):
    kind: Kind
    dtype: np.dtype[Any] = np.dtype(np.int64)
    shape: tuple[int, ...] = ()
    size: int = 0

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def pack_plan(
    entry: int,
    workspace_size: int,
    sizes: Sequence[int],
    inputs: Sequence[Slot],
    size_keywords: Sequence[Slot],
    outputs: Sequence[Slot],
) -> bytes:
    """A `Plan` of `c/dispatch.c`. The first two are the addresses of C functions."""
    needed = sum(slot.bytes for slot in outputs)
    if needed >= _MOST_BYTES:
        raise OutOfMemoryError(f"the results would take {needed:,} bytes")
    words = [entry, workspace_size, len(inputs), len(outputs), len(sizes), *sizes]
    for slot in (*inputs, *size_keywords, *outputs):
        amount = slot.size if slot.kind is Kind.SIZE else slot.bytes
        words += [slot.kind, slot.dtype.num, slot.dtype.itemsize, amount, len(slot.shape)]
        words += slot.shape
    return struct.pack(f"{1 + len(words)}n", _WORD * (1 + len(words)), *words)
