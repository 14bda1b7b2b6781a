"""What the scheduler knows of a machine."""

from __future__ import annotations

import os
import platform
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from autograd_compiler.errors import ArgumentError

KIB = 1024
CACHE_LINE = 64
ELEMENT_BYTES = {"float": 4, "double": 8, "int": 4}


@dataclass(frozen=True)
class Target:
    """The number of cores is left out: results have the same bits for any number of threads."""

    name: str
    vector_bytes: int
    registers: int
    features: tuple[str, ...] = ()  # as `__builtin_cpu_supports` spells them
    l1_bytes: int = 32 * KIB
    l2_bytes: int = 512 * KIB
    l3_bytes: int = 32 * KIB * KIB
    thread_cycles: int = 24_000  # the least work that repays waking the threads


TARGETS = {
    target.name: target
    for target in (
        Target("generic", 16, 16),
        Target("avx2", 32, 16, ("avx2", "fma"), l2_bytes=256 * KIB),
        Target(
            "avx512",
            64,
            32,
            ("avx512f", "avx512dq", "avx512vl", "avx512bw", "avx2", "fma"),
            l2_bytes=1024 * KIB,
        ),
        Target("neon", 16, 32, l1_bytes=64 * KIB),
    )
}
TARGET_NAMES = (*TARGETS, "native")


def target_named(name: str) -> Target:
    if name not in TARGET_NAMES:
        raise ArgumentError(f"there is no target `{name}`", hint=f"use {', '.join(TARGET_NAMES)}")
    return _native() if name == "native" else TARGETS[name]


@cache
def _native() -> Target:
    from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found]

    present = {name.lower().replace("fma3", "fma") for name, on in __cpu_features__.items() if on}
    fitting = [target for target in TARGETS.values() if present.issuperset(target.features)]
    if platform.machine() in ("aarch64", "arm64"):
        target = TARGETS["neon"]
    else:
        target = max(fitting, key=lambda target: target.vector_bytes)
    caches = {1: target.l1_bytes, 2: target.l2_bytes, 3: target.l3_bytes} | _data_caches()
    return replace(target, l1_bytes=caches[1], l2_bytes=caches[2], l3_bytes=caches[3])


def _data_caches() -> dict[int, int]:
    """Bytes by cache level, where the system tells."""
    return {
        int((folder / "level").read_text()): int((folder / "size").read_text().strip("K\n")) * KIB
        for folder in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*")
        if os.access(folder / "size", os.R_OK)
        and "Instruction" not in (folder / "type").read_text()
    }
