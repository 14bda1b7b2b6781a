"""The files that `build` writes, as a C program uses them: on any CPU, and short of memory."""

import json
import shutil
import subprocess

import numpy as np
import pytest
from generated.native import STRICT, TOOLCHAINS, Call, Unit, run_units

from autograd_compiler.cli import main
from autograd_compiler.options import Options
from autograd_compiler.status import Status
from autograd_compiler.syntax import read_program
from autograd_compiler.target import TARGETS

# `T` is read in two ways, so it needs a workspace. With ones in `X`, every `Y[i]` is 2 * N.
TWO_STEPS = """
    scan t { T<N>[t] = pad(T[t-1], 0.0) + X<N>[t]; }  # */ #error escaped \\
    Y[i] = T[i] + T[N-1-i] + N - 1;  # ??/
"""
USER = """
#include <stdio.h>
#include <stdlib.h>
#include "f.h"
#include "f.h"

enum { N = 50000 };
static float X[N], Y[N];
static int taken, freed, refusing;

#ifdef __cplusplus
extern "C" {
#endif
void *counted_malloc(size_t bytes) { return refusing ? NULL : (taken++, malloc(bytes)); }
void counted_free(void *block) { freed += block != NULL, free(block); }
#ifdef __cplusplus
}
#endif

static void report(const char *what, int status) {
    printf("%s: %d, Y %g, %d taken, %d freed\\n", what, status, Y[N - 1], taken, freed);
    Y[N - 1] = 0, taken = freed = 0;
}

int main(void) {
    for (int i = 0; i < N; i++) X[i] = 1;
    size_t bytes = f_workspace_size(N);
    char *room = (char *)malloc(bytes + 1);
    report("plain", f(N, X, Y));
    report("odd address", f_with_workspace(N, X, Y, room + 1, bytes));
    report("too little", f_with_workspace(N, X, Y, room, 64));
    report("negative", f(-1, X, Y));
    refusing = 1;
    report("no memory", f(N, X, Y));
    free(room);
    return AC_OK;
}
"""
REPORT = f"""\
plain: 0, Y 100000, 1 taken, 1 freed
odd address: 0, Y 100000, 0 taken, 0 freed
too little: {Status.NO_MEMORY.value}, Y 0, 0 taken, 0 freed
negative: {Status.BAD_SIZE.value}, Y 0, 0 taken, 0 freed
no memory: {Status.NO_MEMORY.value}, Y 0, 0 taken, 0 freed
"""


@pytest.mark.parametrize(("compiler", "lang"), [("gcc", "c"), ("clang", "c++")])
def test_a_program_that_includes_the_header(tmp_path, monkeypatch, compiler, lang):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    monkeypatch.chdir(tmp_path)
    case = {"name": "f", "ins": ["X"], "outs": ["Y"], "data_type": "float", "kernel": TWO_STEPS}
    (tmp_path / "f.json").write_text(json.dumps(case))
    assert main(["build", "f.json", "-o", "."]) == 0
    counted = ["-Dmalloc=counted_malloc", "-Dfree=counted_free"]
    subprocess.run([compiler, *STRICT, "-O2", *counted, "-c", "f.c"], check=True)
    user = [compiler, *STRICT[1:], "f.o", "-x", lang, "-", "-lm"]
    subprocess.run(user, input=USER, text=True, check=True)
    assert subprocess.check_output("./a.out", text=True) == REPORT


@pytest.mark.parametrize("name", ["no-avx512", "no-avx2", "aarch64"])
def test_every_target_is_right_on_a_cpu_that_lacks_it(name):
    if not TOOLCHAINS[name].is_installed():
        pytest.skip(f"{name} is not installed")
    program = read_program("C[i,j] = tanh(sum[k](A<5,7>[i,k] * B<7,19>[k,j]))")
    random = np.random.default_rng(0)
    a, b = (random.uniform(-1, 1, shape).astype(np.float32) for shape in ((5, 7), (7, 19)))
    units = [Unit(program, Options("float", t), [Call({}, [a, b])]) for t in TARGETS.values()]
    run_units(units, TOOLCHAINS[name])
    for target, unit in zip(TARGETS, units, strict=True):
        (call,) = unit.calls
        assert (call.crash, call.status) == (None, Status.OK), target
        np.testing.assert_allclose(call.outputs[0], np.tanh(a @ b), atol=1e-6)
