"""Compiles many kernels into one program, and runs calls of them there.

One run of the C compiler serves a whole batch, and the program needs no Python, so it also runs
under sanitizers and emulators.
"""

import os
import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from autograd_compiler.harness.golden import NUMPY_TYPES
from autograd_compiler.harness.reference.run import measure
from autograd_compiler.pipeline import generate

STRICT = ("-std=c11", "-Wall", "-Wextra", "-Werror")
SANITIZE = ("-O1", "-fopenmp", "-fsanitize=address,undefined", "-fno-sanitize-recover=all")


@dataclass(frozen=True)
class Toolchain:
    command: tuple
    emulator: tuple = ()
    targets: tuple = ("generic", "avx2", "avx512", "neon", "native")
    portable: bool = False  # whether the code must carry its fallback for other CPUs

    def is_installed(self):
        if not all(map(shutil.which, [self.command[0], *self.emulator[:1]])):
            return False
        probe = [*self.command, "-x", "c", "-", "-o", os.devnull]
        return not subprocess.run(probe, input=b"int main(void){}", capture_output=True).returncode


def _on_older_cpu(cpu, *targets):
    return Toolchain(("gcc", "-O1", "-fopenmp"), ("qemu-x86_64", "-cpu", cpu), targets, True)


TOOLCHAINS = {
    "quick": Toolchain(("cc", "-O0", "-fopenmp")),
    "gcc": Toolchain(("gcc", "-O2", "-fopenmp"), portable=True),
    "gcc-serial": Toolchain(("gcc", "-O2")),
    "clang": Toolchain(("clang", "-O2", "-fopenmp"), portable=True),
    "clang-serial": Toolchain(("clang", "-O2")),
    "sanitizers": Toolchain(("gcc", *SANITIZE)),
    "no-avx512": _on_older_cpu("Haswell", "avx512", "neon"),
    "no-avx2": _on_older_cpu("Nehalem", "avx2", "avx512"),
    "aarch64": Toolchain(
        ("aarch64-linux-gnu-gcc", "-O2", "-fopenmp", "-static"),
        ("qemu-aarch64",),
        ("neon", "neon", "generic", "avx2"),
        portable=True,
    ),
}


@dataclass
class Call:
    sizes: dict
    inputs: list
    status: int | None = None
    outputs: list = field(default_factory=list)
    crash: str | None = None  # what the compiler or the program said, if either failed


@dataclass
class Unit:
    """One generated C function, and the calls to make of it."""

    program: object
    options: object
    calls: list

    def __post_init__(self):
        self.code = generate(replace(self.program, name="KERNEL"), self.options)

    def blank_outputs(self, call):
        return [
            np.empty(
                [max(0, measure(extent, call.sizes)) for extent in tensor.shape],
                np.int64 if tensor.integer else NUMPY_TYPES[self.options.dtype],
            )
            for tensor in self.program.outputs
        ]


def run_units(units, toolchain, threads=(3,)):
    """Fills in every call. A result that changes with the number of threads counts as a crash."""
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "kernels")
        complaint = _compile(units, toolchain, program)
        if complaint is None:
            calls = [(n, unit, call) for n, unit in enumerate(units) for call in unit.calls]
            for count in threads:
                _run([*toolchain.emulator, program], calls, count)
        elif len(units) == 1:
            for call in units[0].calls:
                call.crash = complaint
        else:
            for half in (units[: len(units) // 2], units[len(units) // 2 :]):
                run_units(half, toolchain, threads)


def _compile(units, toolchain, program):
    texts, workspaces, calls = [], [], []
    for n, unit in enumerate(units):
        # Each file has its own copy of the helpers, so their names are made to differ.
        text = re.sub(r"\b(ac|AC)_", rf"\1_k{n}_", unit.code.source).replace("KERNEL", f"kernel{n}")
        texts.append(re.sub(r'#include ".*"', "", text))
        sizes = [f"sizes[{k}]" for k in range(len(unit.program.sizes))]
        arguments = ", ".join([*sizes, *_pointers(unit), "workspace", "room"])
        workspaces.append(f"case {n}: return kernel{n}_workspace_size({', '.join(sizes)});")
        calls.append(f"case {n}: return kernel{n}_with_workspace({arguments});")
    texts += [
        Path(__file__).with_name("driver.c").read_text(),
        "size_t workspace_of(int kernel, const int64_t *sizes) { (void)sizes; switch (kernel) {",
        *workspaces,
        "} abort(); }",
        "int call(int kernel, const int64_t *sizes, void **tensors, const int64_t *bytes,",
        "void *workspace, size_t room) { (void)sizes; (void)bytes; switch (kernel) {",
        *calls,
        "} abort(); }",
    ]
    command = [*toolchain.command, *STRICT, "-pipe", "-x", "c", "-", "-o", program, "-lm"]
    done = subprocess.run(command, input="\n".join(texts), capture_output=True, text=True)
    return _gist(done.stderr) if done.returncode else None


def _pointers(unit):
    """A tensor that is updated in place is first copied to where its output is expected."""
    names = [tensor.name for tensor in unit.program.inputs + unit.program.outputs]
    if unit.options.parameters is None:
        return [f"tensors[{k}]" for k in range(len(names))]
    places = ([k for k, name in enumerate(names) if name == p] for p in unit.options.parameters)
    return [
        f"memcpy(tensors[{output[0]}], tensors[{k}], bytes[{k}])" if output else f"tensors[{k}]"
        for k, *output in places
    ]


def _run(command, calls, threads):
    settings = {"OMP_NUM_THREADS": str(threads), "OMP_WAIT_POLICY": "passive"}
    environment = os.environ | settings | {"ASAN_OPTIONS": "detect_leaks=0"}
    while calls:
        request = b"".join(_request(*entry) for entry in calls)
        try:
            done = subprocess.run(
                command, input=request, capture_output=True, env=environment, timeout=120
            )
            reply, said = done.stdout, f"exit {done.returncode}: {_gist(done.stderr.decode())}"
        except subprocess.TimeoutExpired as late:
            reply, said = late.stdout or b"", "did not return"
        answered = _read_replies(calls, reply, threads)
        if answered < len(calls):
            calls[answered][2].crash = said
        calls = calls[answered + 1 :]


def _request(number, unit, call):
    outputs, sizes = unit.blank_outputs(call), [call.sizes[name] for name in unit.program.sizes]
    head = [number, len(sizes), len(call.inputs), len(outputs), *sizes]
    head += [array.nbytes for array in (*call.inputs, *outputs)]
    return b"".join(array.tobytes() for array in (np.array(head, np.int64), *call.inputs))


def _read_replies(calls, reply, threads):
    """Returns how many calls were answered in full."""
    position = 0
    for answered, (_, unit, call) in enumerate(calls):
        arrays = []
        for blank in (np.empty((), np.int64), *unit.blank_outputs(call)):
            if position + blank.nbytes > len(reply):
                return answered
            arrays.append(
                np.frombuffer(reply, blank.dtype, blank.size, position).reshape(blank.shape)
            )
            position += blank.nbytes
        status, *outputs = arrays
        if call.status is not None:
            results = zip(unit.program.outputs, outputs, call.outputs, strict=True)
            changed = [t.name for t, a, b in results if not status and a.tobytes() != b.tobytes()]
            if changed or status != call.status:
                call.crash = f"{', '.join(changed) or 'the status'} changes with {threads} threads"
        call.status, call.outputs = int(status), outputs
    return len(calls)


def _gist(said):
    lines = said.splitlines()
    first = next((n for n, line in enumerate(lines) if "error" in line.lower()), 0)
    return "\n".join(line[:200] for line in lines[first : first + 3])
