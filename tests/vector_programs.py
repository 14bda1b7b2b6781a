"""Builds small programs around the vector library, for any compiler and target, and runs them."""

import platform
import shutil
import subprocess
from dataclasses import dataclass
from string import Template

import numpy as np
import pytest

from autograd_compiler.emit.library import Library, mask_name, type_name
from autograd_compiler.target import ELEMENT_BYTES, TARGETS, target_named

NUMPY_TYPES = {"float": np.float32, "double": np.float64, "int": np.int32}
COMPILERS = {
    "gcc": ["gcc", "-std=c11"],
    "clang": ["clang", "-std=c11"],
    "g++": ["g++", "-std=c++11", "-xc++"],
    "clang++": ["clang++", "-std=c++11", "-xc++"],
    "arm-gcc": ["aarch64-linux-gnu-gcc", "-std=c11", "-static"],
}

# A routine runs once for each vector of `x` and `y`, with those as `a` and `b`. `edge` is the
# start of a page that may not be touched, and the page before it may.
PROGRAM = Template("""
#define _DEFAULT_SOURCE 1
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#define TARGET $attribute
#define AC_VECTOR_INLINE static inline __attribute__((always_inline)) TARGET
$library
typedef $scalar S;
typedef $real V;
typedef $mask M;
enum { L = $lanes, PAGE = 1 << 16, MOST = 1 << 20 };
static S x[MOST], y[MOST], z[MOST] __attribute__((aligned(64))), *edge;
#define ROUTINE(name, ...) \\
    TARGET static void run_##name(size_t count) { \\
        for (size_t at = 0; at < count; at += L) { \\
            V a, b, *out = (V *)(z + at); \\
            memcpy(&a, x + at, sizeof a), memcpy(&b, y + at, sizeof b); \\
            (void)out; \\
            __VA_ARGS__; \\
        } \\
    }
$routines
int main(int argc, char **argv) {
    char *pages = (char *)mmap(0, 2 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (argc != 3 || mprotect(pages, PAGE, PROT_READ | PROT_WRITE)) return 1;
    edge = (S *)(pages + PAGE);
    size_t count = fread(x, sizeof(S), atol(argv[2]), stdin);
    if (fread(y, sizeof(S), count, stdin) != count) return 1;
    $dispatch
    return fwrite(z, sizeof(S), count, stdout) != count;
}
""")


@dataclass(frozen=True)
class Build:
    compiler: str
    target: str
    dtype: str
    width: int

    def __str__(self):
        return f"{self.compiler}-{self.target}-{self.dtype}-{self.width}B"

    @property
    def lanes(self):
        return self.width // ELEMENT_BYTES[self.dtype]

    def source(self, routines):
        """`routines` maps names to statements, in which `$op` calls the library's `op`."""
        target = TARGETS[self.target]
        library = Library(target, self.dtype)
        texts = []
        for name, body in routines.items():
            calls = {
                op: library.function(op, self.lanes) for op in Template(body).get_identifiers()
            }
            texts.append(f"ROUTINE({name}, {Template(body).substitute(calls)})")
        features = ",".join(target.features)
        return PROGRAM.substitute(
            attribute=f'__attribute__((target("{features}")))' if features else "",
            library=library.text(),
            scalar=self.dtype,
            real=type_name(self.dtype, self.lanes),
            mask=mask_name(self.dtype, self.lanes),
            lanes=self.lanes,
            routines="\n".join(texts),
            dispatch="\n".join(f'if (!strcmp(argv[1], "{n}")) run_{n}(count);' for n in routines),
        )

    def compile(self, routines, folder):
        """Gives `run(name, x, y)`, which returns what that routine leaves in `z`."""
        command = COMPILERS[self.compiler]
        emulator = ["qemu-aarch64"] if self.compiler == "arm-gcc" else []
        for tool in (command[0], *emulator):
            if not shutil.which(tool):
                pytest.skip(f"needs {tool}")
        if not emulator and self.target != "generic":
            runs_here = TARGETS[self.target].vector_bytes <= target_named("native").vector_bytes
            if platform.machine() != "x86_64" or not runs_here:
                pytest.skip(f"needs a processor with {self.target}")
        (folder / "main.c").write_text(self.source(routines))
        flags = ["-O2", "-ffp-contract=fast", "-Wall", "-Wextra", "-Werror"]
        subprocess.run([*command, *flags, "main.c", "-o", "main", "-lm"], cwd=folder, check=True)

        def run(name, x, y=None):
            data = np.array([x, x if y is None else y], NUMPY_TYPES[self.dtype]).reshape(2, -1)
            count = data.shape[1]
            data = np.pad(data, [(0, 0), (0, -count % self.lanes)], "edge")
            arguments = [*emulator, folder / "main", name, str(data.shape[1])]
            done = subprocess.run(arguments, input=data.tobytes(), capture_output=True, check=True)
            return np.frombuffer(done.stdout, data.dtype)[:count].reshape(np.shape(x))

        return run


def builds(dtypes):
    """Every target at every width that it has, with the compilers taking turns."""
    widths = [("avx512", 64), ("avx512", 32), ("avx512", 16), ("avx2", 32), ("avx2", 16)]
    others = ["clang", "g++", "clang++"]
    for turn, dtype in enumerate(dtypes):
        yield Build("arm-gcc", "neon", dtype, 16)
        for place, (target, width) in enumerate([*widths, ("generic", 16)]):
            widest = width == TARGETS[target].vector_bytes
            compiler = "gcc" if widest else others[(turn + place) % len(others)]
            yield Build(compiler, target, dtype, width)
        yield Build(others[turn % len(others)], "avx512", dtype, 64)
