"""Whatever is passed gives the right result or a clear error."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import autograd_compiler as ac

x = np.arange(9.0).reshape(3, 3)


@pytest.fixture(scope="module")
def k():
    """A transposition: any misread layout or unnoticed overlap changes its result."""
    kernel = ac.kernel("Y[i,j] = X[j,i] * s", tuned=False)
    kernel(x, 2.0)  # so that each odd argument meets a plan that it must not be taken to fit
    return kernel


def unaligned(array):
    moved = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    moved[...] = array
    return moved


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


LAYOUTS = {
    "reversed": lambda array: array[::-1, ::-1].copy()[::-1, ::-1],
    "transposed": np.asfortranarray,
    "strided": lambda array: np.repeat(array, 2, axis=1)[:, ::2],
    "unaligned": unaligned,
    "byte-swapped": lambda array: array.astype(array.dtype.newbyteorder()),
    "unpickled": lambda array: pickle.loads(pickle.dumps(array)),
    "subclass": lambda array: array.copy().view(np.recarray),
}
OTHER_INPUTS = {
    "read-only": read_only,
    "list": np.ndarray.tolist,
    "integers": lambda array: array.astype(np.int64),
    "buffer": memoryview,
}


@pytest.mark.parametrize("form", LAYOUTS | OTHER_INPUTS)
def test_any_form_of_input(k, form):
    given = (LAYOUTS | OTHER_INPUTS)[form](x)
    result = k(given, 2.0)
    assert_array_equal(result, 2 * x.T, strict=True)
    assert result.flags.c_contiguous and result.flags.owndata and result.flags.writeable
    assert_array_equal(given, x)


def test_broadcast_and_empty_inputs(k):
    assert_array_equal(k(np.broadcast_to(x[1], (3, 3)), 1), np.tile(x[1], (3, 1)).T)
    assert k(np.zeros((0, 3)), 1).shape == (3, 0)


@pytest.mark.parametrize(
    ("array_type", "scalar", "result_type"),
    [
        (np.float32, 2.0, np.float32),
        (np.float32, 2, np.float32),
        (np.float32, [2.0], np.float32),
        (np.float32, np.float32(2), np.float32),
        (np.float32, np.int64(2), np.float32),
        (np.float32, np.float64(2), np.float64),
        (np.float32, np.array(2.0), np.float64),
        (np.float64, np.float32(2), np.float64),
        (np.float16, 2.0, np.float32),
    ],
)
def test_the_widest_array_decides_the_type(k, array_type, scalar, result_type):
    for _ in range(2):
        result = k(x.astype(array_type), scalar)
        assert_array_equal(result, (2 * x.T).astype(result_type), strict=True)


@pytest.mark.parametrize(
    "given",
    [
        x + 1j,
        x.astype(str),
        x.astype(object),
        None,
        [[1, 2], [3]],
        np.ma.masked_less(x, 2),
        10**400,
    ],
    ids=["complex", "text", "objects", "none", "ragged", "masked", "huge"],
)
def test_what_is_not_real_numbers_is_refused(k, given):
    with pytest.raises(ac.ArgumentError, match="`X`"):
        k(given, 2.0)


def test_any_integer_type_for_indices():
    take = ac.kernel("Y[n] = E[ids[n]]", tuned=False)
    for code in [*np.typecodes["AllInteger"], ">i8", ">u2"]:
        assert take(x[1], np.array([2, 0], code)).tolist() == [5, 3]
    assert take(x[1], [2, 0]).tolist() == [5, 3]
    for ids in (np.array([2.0, 0.0]), [True, False]):
        with pytest.raises(ac.ArgumentError, match="`ids` must hold integers"):
            take(x[1], ids)
    with pytest.raises(ac.ArgumentError, match="does not fit"):
        take(x[1], np.array([2**64 - 1, 0], np.uint64))


@pytest.mark.parametrize("layout", ["plain", *LAYOUTS])
def test_out_in_any_layout(k, layout):
    out = LAYOUTS.get(layout, np.copy)(np.zeros((3, 3)))
    assert k(x, 2.0, out=out) is out
    assert_array_equal(out, 2 * x.T)


def test_out_may_overlap_an_input(k):
    same = x.copy()
    k(same, 2.0, out=same)
    assert_array_equal(same, 2 * x.T)
    both = np.arange(10.0)
    k(both[:9].reshape(3, 3), 2.0, out=both[1:].reshape(3, 3))
    assert_array_equal(both[1:], 2 * x.T.ravel())
    same = x.copy()
    k(x, same[0, 2, ...], out=same)
    assert_array_equal(same, 2 * x.T)


def test_several_out_arrays():
    swap = ac.kernel("P[i] = B[i]; Q[i] = A[i]", outputs=["P", "Q"], tuned=False)
    for container in (tuple, list, tuple):
        b, a = x[0].copy(), x[1].copy()
        p, q = swap(b, a, out=container([a, b]))
        assert p is a and q is b
        assert (a.tolist(), b.tolist()) == (x[0].tolist(), x[1].tolist())
    with pytest.raises(ac.ArgumentError, match="`P` and `Q` overlap"):
        swap(b, a, out=(a, a))
    with pytest.raises(ac.ArgumentError, match="one array for each"):
        swap(b, a, out=a)


@pytest.mark.parametrize(
    ("out", "said"),
    [
        (np.zeros((3, 4)), r"shape \(3, 4\)"),
        (np.zeros((3, 3), np.float32), "float32"),
        (read_only(x), "read-only"),
        (np.lib.stride_tricks.as_strided(np.zeros(3), (3, 3), (0, 8)), "broadcast"),
        (0.0, "not a NumPy array"),
    ],
)
def test_an_out_that_will_not_do_is_refused(k, out, said):
    with pytest.raises(ac.ArgumentError, match=said):
        k(x, 2.0, out=out)
