"""The vector library's loads, stores, shuffles and folds, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from vector_programs import NUMPY_TYPES, builds

ROUTINES = {
    "splat": "*out = $splat(a[1])",
    "select": "*out = $select(a < b, a, b)",
    "to_real": "*out = $to_real($iota() - 1000)",
    "any": "*out = $splat($any(a < 0))",
    "unaligned": "$store(edge - L - 1, a); *out = $load(edge - L - 1)",
    "stream": "$stream(edge - L - 1, a); $stream(z + at, $load(edge - L - 1))",
    "load_first": "int n = b[0]; memcpy(edge - n, &a, n * sizeof(S));"
    "*out = $load_first(edge - n, n)",
    "store_first": "int n = b[0]; $store_first(edge - n, a, n); $store_first(z + at, a, n)",
    "load_where": "memcpy(edge - L + 1, &a, sizeof a - sizeof(S));"
    "*out = $load_where(edge - L + 1, b > 0)",
    "transpose": "if (at % (L * L) == 0) memcpy(out, x + at, L * sizeof a), $transpose(out)",
    **{op: f"*out = ${op}(a, b)" for op in ("fast_max", "fast_min")},
    **{op: f"*out = $splat($fold_{op}(a))" for op in ("sum", "prod", "max", "min")},
}


@pytest.fixture(scope="module", params=builds(NUMPY_TYPES), ids=str)
def build(request):
    return request.param


@pytest.fixture(scope="module")
def run(build, tmp_path_factory):
    return build.compile(ROUTINES, tmp_path_factory.mktemp("lanes"))


@pytest.fixture
def rows(build):
    """Two arrays of distinct whole numbers, with a vector in each row."""
    numbers = np.random.default_rng(0).permutation(4 * build.lanes**2) - 2 * build.lanes**2
    return numbers.reshape(2, -1, build.lanes).astype(NUMPY_TYPES[build.dtype])


def in_every_lane(values, lanes):
    return np.repeat(values[:, None], lanes, 1)


def test_lanes_are_made_and_chosen(build, run, rows):
    a, b = rows
    assert_array_equal(run("splat", a), in_every_lane(a[:, 1], build.lanes))
    assert_array_equal(run("select", a, b), np.minimum(a, b))
    assert_array_equal(run("to_real", a[0]), np.arange(build.lanes) - 1000)
    one_negative_or_none = -np.eye(build.lanes + 1, build.lanes)
    assert_array_equal(run("any", one_negative_or_none)[:, 0], [1] * build.lanes + [0])


def test_memory_is_touched_only_in_the_lanes_asked_for(build, run, rows):
    a, b = rows
    lane = np.arange(build.lanes)
    assert_array_equal(run("unaligned", a), a)
    assert_array_equal(run("stream", a), a)
    count = in_every_lane(np.arange(len(a)) % (build.lanes + 1), build.lanes)
    assert_array_equal(run("load_first", a, count), a * (lane < count))
    assert_array_equal(run("store_first", a, count), a * (lane < count))
    wanted = (b > 0) & (lane < build.lanes - 1)
    assert_array_equal(run("load_where", a, wanted), a * wanted)


def test_transpose(build, run, rows):
    a, _ = rows
    assert_array_equal(run("transpose", a[: build.lanes]), a[: build.lanes].T)


def test_folds(build, run, rows):
    a, _ = rows
    for op, data in (("sum", a), ("prod", a % 2 * 3 - 1), ("max", a), ("min", a)):
        assert_array_equal(run(op, data)[:, 0], getattr(np, op)(data, 1))


def test_largest_and_smallest(build, run, rows):
    a, b = rows
    if build.dtype != "int":
        np.fill_diagonal(a, np.nan)
        b[::3] = np.nan
    assert_array_equal(run("fast_max", a, b), np.where(a > b, a, b))
    assert_array_equal(run("fast_min", a, b), np.where(a < b, a, b))
    assert_array_equal(run("max", a)[:, 0], a.max(1))
    assert_array_equal(run("min", a)[:, 0], a.min(1))
