"""Threads, forks and memory."""

import pickle
import resource
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from python_process import run_python

import autograd_compiler as ac
from autograd_compiler.runtime.function import Function

MIB = 1 << 20
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def handwritten(body, workspace="0"):
    """A function of `X<N>` to `Y<N>` with this C, whatever the back end would have made."""
    program = replace(ac.kernel("Y<N>[i] = X<N>[i]").program, name="f")
    source = f"""
        #include <stddef.h>
        #include <stdint.h>
        #include <string.h>
        size_t wanted;
        size_t f_workspace_size(int64_t N) {{ return {workspace}; }}
        int f_with_workspace(int64_t N, double *X, double *Y, void *workspace, size_t bytes) {{
            {body}
            return 0;
        }}"""
    return Function(program, "double", source, lambda: source)


@pytest.fixture(scope="module")
def fill():
    """Touches its result and a workspace of 8 times the size, and says where that was."""
    body = "memset(workspace, 1, bytes); memset(Y, 0, 8 * N); Y[0] = (size_t)workspace % 64;"
    return handwritten(body, workspace="64 * N")


def page_faults():
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt


def resident_bytes():
    with open("/proc/self/statm") as status:
        return int(status.read().split()[1]) * resource.getpagesize()


def test_a_call_releases_the_gil():
    """The kernel waits for a Python thread, which sets its flag only once the kernel has begun."""
    wait = handwritten("""
        volatile double *flags = X;
        flags[0] = 1;
        for (int64_t spins = 0; !flags[1] && spins < 20000000000; spins++) {}
        Y[0] = flags[1];""")
    flags = np.zeros(2)

    def answer():
        while not flags[0]:
            pass
        flags[1] = 1

    thread = threading.Thread(target=answer, daemon=True)
    thread.start()
    assert wait(flags)[0] == 1
    thread.join()


def test_many_threads_share_a_kernel_from_its_first_call():
    k = ac.kernel("T[i,j] = A[i,k] * A[j,k]; Y[i,l] = T[i,j] * T[j,l]", tuned=False)

    def work(seed):
        a = np.random.default_rng(seed).normal(size=(70, 9))
        for _ in range(20):
            assert_allclose(k(a), a @ a.T @ a @ a.T, atol=1e-9)
        return True

    with ThreadPoolExecutor(8) as threads:
        assert all(threads.map(work, range(8)))


def test_fork_after_a_threaded_call():
    script = """
        import os, signal
        k, x = ac.kernel("Y[i] = exp(X[i])"), np.zeros(1 << 20)
        k(x)
        if not os.fork():
            signal.alarm(60)
            os._exit(int(k(x).sum() != len(x) or ac.kernel("y = x", tuned=False)(2) != 2))
        print(os.wait()[1], k(x).sum() == len(x))
    """
    assert run_python(script, OMP_NUM_THREADS=2) == "0 True"


@linux_only
def test_a_hundred_thousand_calls_leak_nothing(fill):
    def counts():
        return [sys.getrefcount(held) for held in (x, out, x.dtype, np.ndarray)]

    x, out = np.zeros(16), np.zeros(16)
    fill(x)
    memory, references, blocks = resident_bytes(), counts(), sys.getallocatedblocks()
    for _ in range(100_000):
        fill(x)
        fill(X=out, out=out)
    assert counts() == references
    assert sys.getallocatedblocks() - blocks < 100
    assert resident_bytes() - memory < MIB


@linux_only
def test_calls_that_fail_or_overlap_give_their_memory_back():
    body = "memset(workspace, 1, bytes); memset(Y, 0, 8 * N); if (X[0]) return 3;"
    k, good, bad = handwritten(body, workspace="8 * N"), np.zeros(MIB // 8), np.ones(MIB // 8)
    memory = []
    for _ in range(30):
        for out in (None, bad):
            with pytest.raises(ac.ArgumentError, match="divided by zero"):
                k(bad, out=out)
        k(good, out=good)
        memory.append(resident_bytes())
    assert memory[-1] - memory[5] < 8 * MIB


def test_results_and_workspaces_are_aligned(fill):
    for n in (1, 3, 100, 5_000, 300_000):
        results = [fill(np.zeros(n)) for _ in range(5)]
        assert {(result.ctypes.data % 64, result[0]) for result in results} == {(0, 0)}


def test_the_c_never_sees_an_unaligned_input():
    """Most CPUs would read one rightly, so no result shows this."""
    remainder = handwritten("Y[0] = (size_t)X % 8;")
    for offset in (0, 1, 4):
        assert remainder(np.zeros(16, np.uint8)[offset : offset + 8].view(np.float64)) == 0


def test_the_workspace_is_sized_at_each_call():
    """Its size follows OpenMP's thread count, which may change between calls."""
    function = handwritten("Y[0] = bytes; wanted += 64;", workspace="wanted")
    assert [function([0.0])[0] for _ in range(3)] == [0, 64, 128]


def test_results_are_ordinary_arrays(fill):
    x = np.zeros(10_000)
    fill(x)
    tracemalloc.start()
    result = fill(x)
    traced = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert traced >= result.nbytes
    result[:] = 7
    result.resize(50_000, refcheck=False)
    assert_array_equal(result, np.repeat([7, 0], [10_000, 40_000]))


def test_alternating_sizes_settle_without_page_faults(fill):
    inputs = [np.zeros(n) for n in (20_000, 9_000, 27_000)]
    ac.release_memory()
    for _ in range(5):
        before = page_faults()
        for x in inputs:
            fill(x)
    assert page_faults() - before < 10


def test_kept_memory_stays_within_the_peak(fill):
    ac.release_memory()
    for n in range(20_000, 200_001, 20_000):
        fill(np.zeros(n))
    peak = 9 * 8 * 200_000
    assert 0.8 * peak <= ac.release_memory() <= 1.05 * peak
    assert ac.release_memory() == 0


@linux_only
def test_a_failed_allocation_is_an_error():
    script = """
        import resource
        ramp = ac.kernel("Y<N>[i] = X[j] * i", tuned=False)
        ramp([1.0], N=1), ramp([1.0], N=2)
        resource.setrlimit(resource.RLIMIT_AS, (8 << 30, 8 << 30))
        for x, n in (([1.0], 2**31), ([1.0], 2**47), (np.broadcast_to(1.0, 2**31), 1)):
            try:
                ramp(x, N=n)
            except ac.Error as error:
                print(isinstance(error, MemoryError))
        print(ramp([1.0], N=3))
    """
    assert run_python(script).splitlines() == ["True", "True", "True", "[0. 1. 2.]"]


def test_a_workspace_that_cannot_be_had_is_an_error():
    with pytest.raises(ac.OutOfMemoryError, match="workspace"):
        handwritten("", workspace="(size_t)1 << 60")(np.zeros(1))


@linux_only
def test_a_rounding_mode_of_the_callers_is_left_alone():
    """From before the first library is loaded, since loading one can set the mode too."""
    script = """
        import ctypes, platform
        libm = ctypes.CDLL("libm.so.6")
        upward = {"x86_64": 0x800, "aarch64": 0x400000}[platform.machine()]
        k, one = ac.kernel("Y[i] = exp(X[i]) + floor(X[i])"), np.float32(1)
        libm.fesetround(upward)
        k(np.zeros(1 << 18, np.float32))
        print(libm.fegetround() == upward, one + np.float32(1e-30) > one)
    """
    assert run_python(script) == "True True"


def test_a_pickled_kernel_runs_in_another_process():
    gradient = ac.kernel("y = x * x", tuned=False).grad("x")
    assert gradient(1) == 2
    assert run_python(f"import pickle; print(pickle.loads({pickle.dumps(gradient)})(3))") == "6.0"
