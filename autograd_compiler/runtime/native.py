"""The C half of the runtime (`c/`): one library for all kernels, compiled once and cached.

Checking and allocating arrays in Python would cost more than half a microsecond each, which is
more than a small kernel takes.
"""

from __future__ import annotations

import ctypes
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from numpy._core.multiarray import _ARRAY_API

from autograd_compiler.errors import Error
from autograd_compiler.runtime.toolchain import open_library, shared_library

Dispatch = Callable[[bytes, tuple[str | None, ...], tuple[Any, ...], dict[str, Any]], Any]

# Held while a kernel is derived or compiled, so that threads do not repeat each other's work.
# A fork waits for it, or the child would inherit it locked.
compiling = threading.RLock()
os.register_at_fork(
    before=compiling.acquire, after_in_parent=compiling.release, after_in_child=compiling.release
)

_OMP_PAUSE_SOFT = 1
_openmp_runtimes: set[int | None] = set()


def c_source(*names: str) -> str:
    return "\n".join((Path(__file__).with_name("c") / name).read_text("utf-8") for name in names)


@cache
def library() -> ctypes.CDLL:
    flags: tuple[str, ...] = ("-O1", f"-DOBJECT_BYTES={object.__basicsize__}", "-pthread")
    if sys.platform == "darwin":
        flags += ("-undefined", "dynamic_lookup")  # Python's functions are in the executable
    with shared_library(c_source("pool.h", "python.h", "dispatch.c"), flags=flags) as path:
        return open_library(path, ctypes.PyDLL)


@cache
def dispatcher() -> Dispatch:
    """`dispatch` of `c/dispatch.c`."""
    start = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(("ac_start", library()))
    dispatch: Dispatch = start(_ARRAY_API)
    return dispatch


@contextmanager
def library_built_meanwhile() -> Iterator[None]:
    """On first use, a second core compiles this library while the first compiles the kernel."""

    def build() -> None:
        with suppress(Error):  # it is raised again where the library is needed
            library()

    builder = threading.Thread(target=build)
    if not library.cache_info().currsize:
        builder.start()
    try:
        yield
    finally:
        if builder.ident is not None:
            builder.join()


def release_memory() -> int:
    """Returns the buffers kept for reuse to the system, and says how many bytes they held."""
    if not library.cache_info().currsize:
        return 0
    return int(ctypes.PYFUNCTYPE(ctypes.c_size_t)(("ac_release_memory", library()))())


def address_of(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def make_fork_safe(kernel_library: ctypes.CDLL) -> None:
    """Has OpenMP end its threads before a fork: the child would wait for ever for the parent's."""
    pause = getattr(kernel_library, "omp_pause_resource_all", None)
    if pause is not None and address_of(pause) not in _openmp_runtimes:
        _openmp_runtimes.add(address_of(pause))
        os.register_at_fork(before=lambda: pause(_OMP_PAUSE_SOFT))
