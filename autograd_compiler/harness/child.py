"""Calls one compiled kernel through cffi, as a process of its own, so that a crash stays here.

Usage: child.py LIBRARY FUNCTION MEMORY SIZES OFFSETS. MEMORY is a file that holds every tensor, and
the last two are JSON lists. It prints the function's status. It is run by path and imports nothing
of the package, to start quickly.
"""

import json
import mmap
import os
import resource
import sys

from cffi import FFI


def call(library: str, function: str, memory: str, sizes: list[int], offsets: list[int]) -> int:
    ffi = FFI()
    parameters = ["int64_t"] * len(sizes) + ["char *"] * len(offsets)
    ffi.cdef(f"int {function}({', '.join(parameters)});")
    with open(memory, "r+b") as file:
        start = ffi.from_buffer(mmap.mmap(file.fileno(), 0))
    # Unloading the library would pull OpenMP's code from under its idle threads.
    kernel = getattr(ffi.dlopen(library, os.RTLD_NOW | os.RTLD_NODELETE), function)
    return int(kernel(*sizes, *(start + offset for offset in offsets)))


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    library, function, memory, sizes, offsets = sys.argv[1:]
    print(call(library, function, memory, json.loads(sizes), json.loads(offsets)))
