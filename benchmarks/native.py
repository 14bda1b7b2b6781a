"""Compiles the benchmark's own C, which shares nothing with the compiler under test."""

import ctypes
import subprocess
import tempfile
from pathlib import Path


def load_library(name: str, *flags: str) -> ctypes.CDLL:
    source = Path(__file__).parent / "c" / name
    with tempfile.TemporaryDirectory() as folder:
        library = f"{folder}/library.so"
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", *flags, source, "-o", library], check=True)
        return ctypes.CDLL(library)
