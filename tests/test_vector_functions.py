"""The vector library's functions, against wider arithmetic and the errors that the docs state."""

import re
from functools import cache
from pathlib import Path

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from vector_programs import NUMPY_TYPES, builds

from autograd_compiler.target import TARGETS

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
SAMPLES = 8000  # from each distribution


@mpmath.workprec(80)
def wide_erf(x):
    values = [str(mpmath.erf(float(v))) for v in np.clip(x, -10, 10)]
    return np.copysign(np.array(values, np.longdouble), x)


UNARY = {
    **{op: getattr(np, op) for op in ("exp", "expm1", "log", "log1p", "sin", "cos", "tanh")},
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": wide_erf,
}
BINARY = {"pow": np.power, "atan2": np.arctan2}
EXACT_UNARY = {
    "abs": np.abs,
    "floor": np.floor,
    "sqrt": np.sqrt,
    "relu": lambda x: np.where(x < 0, 0, x),
}
EXACT_BINARY = {
    "max": lambda a, b: np.where(a == b, a, np.maximum(a, b)),
    "min": lambda a, b: np.where(a == b, a, np.minimum(a, b)),
    "modulo": np.mod,
    "floor_divide": np.floor_divide,
    "truncating_divide": lambda a, b: np.trunc(a / b),
}
ROUTINES = {
    **{op: f"*out = ${op}(a)" for op in UNARY | EXACT_UNARY},
    **{op: f"*out = ${op}(a, b)" for op in BINARY | EXACT_BINARY},
    "clamp": "*out = $clamp(a, b, b + 2)",
}
ONLY_ON_REALS = {*UNARY, "sqrt", "atan2"} - {"log"}
BUILDS = [b for b in builds(NUMPY_TYPES) if b.width == TARGETS[b.target].vector_bytes]
REAL_BUILDS = [build for build in BUILDS if build.dtype != "int"]


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    def compile_all(build):
        unwanted = ONLY_ON_REALS if build.dtype == "int" else ()
        routines = {op: text for op, text in ROUTINES.items() if op not in unwanted}
        return build.compile(routines, tmp_path_factory.mktemp("functions"))

    return cache(compile_all)


def stated_ulps(op, dtype):
    text = (Path(__file__).parent.parent / "docs/accuracy.md").read_text("utf-8")
    row = re.search(rf"^\| `{op}` \| ([\d.]+) \| ([\d.]+) \|", text, re.MULTILINE)
    return float(row[1 if dtype == "float" else 2])


def special_numbers(real):
    info = np.finfo(real)
    edges = [info.smallest_subnormal, info.tiny, info.max, 1 / info.eps]
    sizes = np.array(
        [0, 0.1, 0.5, 1, 2, 3, 40, 65536, np.inf, np.nan, *edges, *np.log(edges)], real
    )
    sizes = np.concatenate([sizes, np.nextafter(sizes, real(0)), np.nextafter(sizes, real(np.inf))])
    return np.concatenate([sizes, -sizes])


def random_numbers(real, count, seed):
    """Any bit pattern, then ranges of several widths, then numbers near zeros of sin and cos."""
    random = np.random.default_rng(seed)
    patterns = np.frombuffer(random.bytes(count * real().itemsize), real)
    ranges = [random.uniform(-size, size, count) for size in (0.01, 1, 2, 6, 30, 110, 760, 70000)]
    whole = random.integers(-8, 8, count)
    turns = random.integers(-40000, 40000, count) * (np.pi / 2)
    return np.concatenate([patterns + 0, *ranges, whole, turns], dtype=real)


def arguments(real, arity, count=SAMPLES):
    special = np.meshgrid(*[special_numbers(real)] * arity)
    shuffled = [
        np.random.default_rng(seed).permutation(random_numbers(real, count, seed))
        for seed in range(arity)
    ]
    return [np.concatenate([a.ravel(), b]) for a, b in zip(special, shuffled, strict=True)]


@cache
def reference(op, dtype):
    count = SAMPLES // 20 if op == "erf" else SAMPLES
    inputs = arguments(NUMPY_TYPES[dtype], 2 if op in BINARY else 1, count)
    return inputs, (UNARY | BINARY)[op](*(x.astype(np.longdouble) for x in inputs))


def ulps(got, wide):
    """Infinity counts as the number after the largest."""
    info = np.finfo(got.dtype)
    beyond = np.longdouble(2) ** info.maxexp
    got, wide = (np.clip(x.astype(np.longdouble), -beyond, beyond) for x in (got, wide))
    exponent = np.frexp(np.clip(abs(wide), info.tiny, info.max))[1]
    return np.nan_to_num(abs(got - wide) / np.ldexp(np.longdouble(info.eps), exponent - 1))


def assert_same_signs_and_nans(got, expected):
    assert_array_equal(np.isnan(got), np.isnan(expected))
    assert_array_equal(np.signbit(got)[got == got], np.signbit(expected)[got == got])


@pytest.mark.skipif(np.finfo(np.longdouble).nmant < 63, reason="needs a wide long double")
@pytest.mark.parametrize("build", REAL_BUILDS, ids=str)
@pytest.mark.parametrize("op", UNARY | BINARY)
def test_error_is_within_the_stated_ulps(op, build, compiled):
    inputs, wide = reference(op, build.dtype)
    got = compiled(build)(op, *inputs)
    assert_same_signs_and_nans(got, wide)
    error = ulps(got, wide)
    worst = error.argmax()
    assert error[worst] <= stated_ulps(op, build.dtype), [x[worst] for x in inputs]
    at_a_limit = (inputs[0] == 0) | np.isinf(inputs[0])
    is_plain = np.isin(abs(wide), [0, 0.5, 1, np.inf])
    assert_array_equal(got[at_a_limit & is_plain], wide[at_a_limit & is_plain])
    if op in ("sin", "cos", "tanh", "sigmoid", "erf"):
        assert np.nanmax(abs(got)) == 1


@pytest.mark.parametrize("build", REAL_BUILDS, ids=str)
def test_exact_operations_give_what_numpy_does(build, compiled):
    run = compiled(build)
    a, b = arguments(NUMPY_TYPES[build.dtype], 2)
    for op, function in (EXACT_UNARY | EXACT_BINARY).items():
        got, expected = run(op, a, b), function(a) if op in EXACT_UNARY else function(a, b)
        assert_array_equal(got, expected, op)
        assert_same_signs_and_nans(got, expected)
    assert_array_equal(run("clamp", a, b), np.clip(a, b, b + 2))


@pytest.mark.parametrize("build", REAL_BUILDS, ids=str)
def test_small_whole_powers_are_exact(build, compiled):
    a, b = np.mgrid[-12:13, 0:6]
    assert_array_equal(compiled(build)("pow", a, b), a**b)


@pytest.mark.parametrize("build", [b for b in BUILDS if b.dtype == "int"], ids=str)
def test_int_data(build, compiled):
    run = compiled(build)
    a, b = np.meshgrid(*[np.array([-(2**31), -7, -2, -1, 1, 2, 3, 9, 2**31 - 1], np.int32)] * 2)
    for op in ("abs", "floor", "relu"):
        assert_array_equal(run(op, a), EXACT_UNARY[op](a), op)
    for op, function in EXACT_BINARY.items():
        assert_array_equal(run(op, a, b), function(a.astype(int), b).astype(int).astype(np.int32))
    assert_array_equal(run("log", [1, 7, 8, -1]), [0, 1, 2, 0])
    assert_array_equal(run("pow", [2, -3, 2], [10, 3, 40]), [1024, -27, 2**31 - 1])
    assert run("floor_divide", [7, 7], [2, 0])[0] == 3  # and the unused lane does not trap
