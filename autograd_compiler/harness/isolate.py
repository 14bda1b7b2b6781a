"""Runs a compiled kernel where it can do no harm, and says what it did besides its job."""

from __future__ import annotations

import json
import signal
import subprocess
import sys
import tempfile
from collections.abc import Container, Mapping, Sequence
from pathlib import Path

import numpy as np

from autograd_compiler.harness.reference.rounding import Array
from autograd_compiler.status import Status

_FENCE = 4096  # bytes on either side of each tensor
_FILL = 0xFF  # a NaN in either precision, so that a stray read shows too


class Misbehaviour(Exception):
    """The kernel crashed, hung, gave an error code, or wrote where it should not."""


def call_isolated(
    library: Path,
    function: str,
    sizes: Sequence[int],
    tensors: Mapping[str, Array],
    results: Container[str],
    seconds: float,
) -> dict[str, Array]:
    """The results after one call. `tensors` are in the function's order, and are not changed."""
    places, end = {}, _FENCE
    for name, array in tensors.items():
        # One element past a cache line: no more alignment than a caller has to give.
        start = end - end % 64 + 64 + array.itemsize
        places[name] = slice(start, start + array.nbytes)
        end = start + array.nbytes + _FENCE
    with tempfile.NamedTemporaryFile(prefix="autograd-compiler-") as file:
        written = 0
        for name, array in tensors.items():
            file.write(bytes([_FILL]) * (places[name].start - written))
            file.write(np.ascontiguousarray(array).reshape(-1).data)
            written = places[name].stop
        file.write(bytes([_FILL]) * _FENCE)
        file.flush()
        offsets = [place.start for place in places.values()]
        _run([str(library), function, file.name, json.dumps(sizes), json.dumps(offsets)], seconds)
        memory = np.fromfile(file.name, np.uint8)
    after = {}
    for name, array in tensors.items():
        start, stop = places[name].start, places[name].stop
        fences = (memory[start - _FENCE // 2 : start], memory[stop : stop + _FENCE // 2])
        if any((fence != _FILL).any() for fence in fences):
            raise Misbehaviour(f"wrote outside {name}")
        now = memory[start:stop].view(array.dtype).reshape(array.shape)
        if name in results:
            after[name] = now
        elif not np.array_equal(now, array):
            raise Misbehaviour(f"changed its input {name}")
    return after


def _run(arguments: list[str], seconds: float) -> None:
    command = [sys.executable, "-P", str(Path(__file__).with_name("child.py")), *arguments]
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=seconds
        )
    except subprocess.TimeoutExpired:
        raise Misbehaviour(f"did not return in {seconds:.0f} s") from None
    if done.returncode < 0:
        raise Misbehaviour(f"crashed: {signal.strsignal(-done.returncode)}")
    if done.returncode or not done.stdout:
        reason = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
        raise Misbehaviour(f"could not be run: {reason}")
    status = done.stdout.split()[-1]
    if status != "0":
        names = {str(known.value): known.name for known in Status}
        raise Misbehaviour(f"returned {names.get(status, status)}")
