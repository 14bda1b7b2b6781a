"""Judges a case's generated code against golden values, and scores a run of cases."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from pathlib import Path

import numpy as np

from autograd_compiler.cases import Case
from autograd_compiler.errors import LimitError
from autograd_compiler.harness.golden import NUMPY_TYPES, UNDERFLOW, Golden, element_name
from autograd_compiler.harness.inputs import Source
from autograd_compiler.harness.isolate import Misbehaviour, call_isolated
from autograd_compiler.harness.reference import DataFault
from autograd_compiler.harness.reference.rounding import Array
from autograd_compiler.harness.reference.run import measure
from autograd_compiler.harness.sizes import choose_sizes, work
from autograd_compiler.ir.expr import Tensor
from autograd_compiler.runtime.toolchain import shared_library

SCORES = (0, 2.25, 4.5, 6.75, 9, 10.5, 12, 12.75, 13.5, 14.25, 15)  # by cases passed, of ten
MOST_BYTES, MOST_OPERATIONS = 3 << 30, 10**11  # past either, a case is refused (docs/limits.md)
MOST_DRAWS = 12
_MOST_DRAWS_NEAR_KINKS = 4
_WORK = 2_000_000  # the operations that open sizes aim at: room for whole tiles and remainders

# C++ names are mangled and their arrays are references, so cffi calls through this.
_CPP_ENTRY = """
struct ac_argument {{
    void *data;
    template <class T> operator T &() const {{ return *static_cast<T *>(data); }}
}};
extern "C" int ac_entry({parameters}) {{ {name}({arguments}); return 0; }}
"""


@dataclass(frozen=True)
class Verdict:
    passed: bool
    detail: str


def check_case(case: Case, source: Path) -> Verdict:
    """Compiles `source`, the case's `.c` or `.cc` file, runs it on random inputs and compares."""
    sizes = choose_sizes(case.forward, _WORK)
    _refuse_if_too_large(case, sizes)
    text, lang, function = source.read_text("utf-8"), "c", case.name
    if source.suffix == ".cc":
        text, lang, function = text + _cpp_entry(case), "c++", "ac_entry"
    try:
        with shared_library(text, lang) as library:
            verdict = _judge(case, sizes, library, function)
    except Misbehaviour as fault:
        verdict = Verdict(False, f"the kernel {fault}")
    chosen = " ".join(f"{name}={value}" for name, value in sizes.items())
    return Verdict(verdict.passed, f"{verdict.detail}  {chosen}".rstrip())


def summary(passed: int, total: int) -> str:
    score = f", score {SCORES[passed]:g}/{SCORES[-1]}" if total == len(SCORES) - 1 else ""
    return f"{passed}/{total} cases passed{score}"


def draw_arguments(case: Case, source: Source) -> tuple[dict[str, Array], dict[str, Array]]:
    """The forward kernel's inputs, and the gradient of each output by the output's name."""
    inputs = {tensor.name: source.draw(tensor) for tensor in case.forward.inputs}
    return inputs, {name: source.draw(tensor) for name, tensor in _seed_tensors(case).items()}


def program_inputs(
    case: Case, inputs: Mapping[str, Array], seeds: Mapping[str, Array]
) -> dict[str, Array]:
    """Those of the drawn arguments that the built program takes, in its order."""
    given = {**inputs, **{tensor.name: seeds[name] for name, tensor in _seed_tensors(case).items()}}
    return {tensor.name: given[tensor.name] for tensor in case.program.inputs}


def _parameters(case: Case, sizes: Mapping[str, int], arrays: dict[str, Array]) -> dict[str, Array]:
    """The C function's tensors in order. A result starts as NaN, unless it is an input too."""
    for tensor in case.program.outputs:
        dtype = np.int64 if tensor.integer else NUMPY_TYPES[case.dtype]
        blank = -0x5EED5EED if tensor.integer or case.dtype == "int" else np.nan
        shape = [measure(extent, sizes) for extent in tensor.shape]
        arrays.setdefault(tensor.name, np.full(shape, blank, dtype))
    return {name: arrays[name] for name in case.parameters}


def elements(tensors: tuple[Tensor, ...], sizes: Mapping[str, int]) -> int:
    return sum(prod(measure(extent, sizes) for extent in tensor.shape) for tensor in tensors)


def _judge(case: Case, sizes: dict[str, int], library: Path, function: str) -> Verdict:
    """Draws inputs until a draw settles the matter, or there is nothing left to try."""
    source = Source(case.forward, sizes, case.dtype, case.ranges)
    names = [tensor.name for tensor in case.program.outputs]
    trouble, misses, all_zero = "", 0, None
    for _ in range(MOST_DRAWS):
        inputs, seeds = draw_arguments(case, source)
        started = time.monotonic()
        try:
            golden = Golden(case.forward, sizes, inputs, case.dtype, seeds, case.grad_to)
        except DataFault as fault:
            trouble = f"{fault} in every draw"
            source.after_fault()
            continue
        if unfit := _not_finite(golden, names, case.dtype) or _swamped(golden, names, case.dtype):
            trouble = unfit
        else:
            patience = 60 + 200 * (time.monotonic() - started)
            tensors = _parameters(case, sizes, program_inputs(case, inputs, seeds))
            after = call_isolated(library, function, [*sizes.values()], tensors, names, patience)
            results = [after[name] for name in names]
            if miss := golden.miss(results):
                # At a kink both sides are right, so the draw is changed and the tolerance is not.
                misses += 1
                if golden.near_kink and misses < _MOST_DRAWS_NEAR_KINKS:
                    trouble = miss.describe(names)
                    continue
                return Verdict(False, miss.describe(names))
            passed = Verdict(True, f"relative error {_relative_error(results, golden.values):.1e}")
            if any(values.any() for values in golden.values):
                return passed
            all_zero = passed  # which is right for some kernels, and for others is underflow
        if not source.rescale():
            break
    cure = 'give its inputs "ranges"' + (', or bind its "sizes",' if sizes else "")
    return all_zero or Verdict(False, f"{trouble}: {cure} in the case file")


def _relative_error(results: list[Array], golden: list[Array]) -> float:
    """The largest error, over the largest golden value."""
    pairs = zip(results, golden, strict=True)
    error = max(np.abs(got - expected).max(initial=0) for got, expected in pairs)
    return float(error / (max(np.abs(values).max(initial=0) for values in golden) or 1))


def _not_finite(golden: Golden, names: list[str], dtype: str) -> str | None:
    """The first golden value that is NaN, or infinite once it has the kernel's data type."""
    largest = np.iinfo(np.int32).max if dtype == "int" else np.finfo(NUMPY_TYPES[dtype]).max
    for name, values in [*golden.undefined.items(), *zip(names, golden.values, strict=True)]:
        fits = np.abs(values) <= float(largest)
        if values.dtype.kind == "f" and not fits.all():
            at = tuple(map(int, np.unravel_index(fits.argmin(), values.shape)))
            element = element_name(name, at)
            return f"the golden value of {element} is {values[at]:.3g}, not a finite {dtype}"
    return None


def _swamped(golden: Golden, names: list[str], dtype: str) -> str | None:
    """A result that anything would pass for, as when a recurrence is chaotic or all underflows."""
    for name, values, tolerances in zip(names, golden.values, golden.tolerances, strict=True):
        vague = (tolerances > 0.1 * np.abs(values)) & (tolerances > 1e-2)
        underflows = 0 < np.abs(values).max(initial=0) < 100 * UNDERFLOW[dtype]
        if underflows or vague.sum() > 0.5 * np.count_nonzero(values):
            return f"rounding alone decides {name}, so nothing is proved"
    return None


def _seed_tensors(case: Case) -> dict[str, Tensor]:
    """The gradient program's last inputs, by the name of the output whose gradient each is."""
    outputs = [tensor.name for tensor in case.forward.outputs if not tensor.integer]
    last = case.program.inputs[len(case.program.inputs) - len(outputs) :]
    return dict(zip(outputs, last, strict=True)) if case.grad_to else {}


def _cpp_entry(case: Case) -> str:
    numbers = range(len(case.parameters))
    return _CPP_ENTRY.format(
        name=case.name,
        parameters=", ".join(f"void *ac_{n}" for n in numbers),
        arguments=", ".join(f"ac_argument{{ac_{n}}}" for n in numbers),
    )


def _refuse_if_too_large(case: Case, sizes: Mapping[str, int]) -> None:
    # Each element is held as two float64 samples; a gradient adds its sums, and a result its
    # tolerance and the temporaries of the comparison.
    memory = (56 if case.grad_to else 24) * elements(case.forward.tensors, sizes)
    memory += 64 * elements(case.program.outputs, sizes)
    hint = 'check the same kernel at smaller "sizes"; `build` has no such limit'
    if memory > MOST_BYTES:
        raise LimitError(
            f"checking {case.name} would take {memory / 2**30:.3g} GiB of memory, "
            f"and the limit is {MOST_BYTES / 2**30:g} GiB",
            hint=hint,
        )
    if (operations := work(case.forward, sizes)) > MOST_OPERATIONS:
        raise LimitError(
            f"checking {case.name} would take {operations:.3g} operations, "
            f"and the limit is {MOST_OPERATIONS:.3g}",
            hint=hint,
        )
