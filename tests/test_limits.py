"""Past a limit the answer is a LimitError. Below it nothing recurses too deeply."""

import json

import numpy as np
import pytest
from python_process import run_python

from autograd_compiler import limits
from autograd_compiler.errors import LimitError
from autograd_compiler.syntax import read_program
from autograd_compiler.syntax.sizes import bind_sizes


def nested(opening, inside, closing, depth):
    return opening * depth + inside + closing * depth


def calls(depth, width):
    defs = ["def f0(X) -> Y { Y[i] = X[i] + 1; }"]
    defs += [
        f"def f{n + 1}(X) -> Y {{ Y = {nested(f'f{n}(', 'X', ')', width)}; }}" for n in range(depth)
    ]
    return "\n".join(defs)


def indices(count, form="i{}"):
    return ",".join(form.format(n) for n in range(count))


PAST = {
    "characters": "Y = x" + " " * limits.SOURCE_CHARACTERS,
    "nesting: parentheses": "Y = " + nested("(", "x", ")", 5000),
    "nesting: calls": "Y = " + nested("exp(", "x", ")", limits.NESTING),
    "nesting: subscripts": "Y = " + nested("X[", "0", "]", 1000),
    "nesting: signs": "Y = " + "-" * 5000 + "x",
    "nesting: powers": "Y = " + "x**" * 5000 + "x",
    "nesting: quotients": "Y = " + "x/" * 5000 + "x",
    "nesting: conditions": "Y = " + "x < " * 5000 + "x",
    "operations": "Y = " + nested("(0 < ", "x", " < 1)", 40),
    "axes": f"Y = X[{indices(limits.RANK + 1)}]",
    "axes: of slices": f"Y[{indices(31)}] = softmax(X[{indices(31)}])",
    "indices": f"Y = sum[{indices(limits.INDICES + 1, 'i{} in 0:1')}](x)",
    "indices: implicit": "Y = " + indices(limits.INDICES + 1, "X[i{}]").replace(",", "*"),
    "statements": "x = 1;" * (limits.STATEMENTS + 1),
    "statements: expanded": calls(8, 25),
    "operations in calls": calls(4, 150).replace("[i]", ""),
    "calls": calls(500, 1),
    "elements": "Y<16777216,16777216,2>[i,j,k] = 0",
    "an integer": "Y<4>[i] = X<4>[(i * 4000000000 * 4000000000) % 4]",
    "an integer: reached": "Y<100>[i] = pad(X<4>[i * 2305843009213693952], 0)",
    "terms: products": "Y = X[" + indices(20, "(i{0} + j{0})").replace(",", "*") + "]",
    "terms: doubling": "Y<4>[i] = X[" + nested("abs(", "i", " - 1)", 60) + "]",
    "terms: cases": "Y<4>[i] = X[" + indices(40, "abs(i - {})").replace(",", "+") + "]",
    "terms: extents": ";".join(f"T{n + 1}[i] = T{n}[i+1] + Z{n}[i+1]" for n in range(300)),
}


@pytest.mark.parametrize("limit", PAST)
def test_past_a_limit(limit):
    with pytest.raises(LimitError, match=limit.partition(":")[0]) as raised:
        read_program(PAST[limit])
    assert len(str(raised.value)) < 10_000


def test_every_refusal_fits_in_4_gb(tmp_path):
    """The cap on processor time only ends a run that would never finish."""
    (tmp_path / "texts").write_text(json.dumps(list(PAST.values())))
    script = f"""
        import json, resource
        resource.setrlimit(resource.RLIMIT_AS, (4 * 10**9, 4 * 10**9))
        resource.setrlimit(resource.RLIMIT_CPU, (120, 120))
        for text in json.load(open({str(tmp_path / "texts")!r})):
            try:
                ac.kernel(text)
            except ac.LimitError:
                print("refused")
    """
    assert run_python(script, OPENBLAS_NUM_THREADS=1).split() == ["refused"] * len(PAST)


def test_the_size_of_a_tensor_is_checked_once_it_is_known():
    with pytest.raises(LimitError, match="elements in `Y`"):
        bind_sizes(read_program("Y<N,N>[i,j] = 0"), {"N": 2**25})


def test_deep_calls_inside_deep_expressions():
    text = calls(limits.CALL_DEPTH, 1).replace("Y = f", "Y = f0(X) + " + "-" * 30 + "f")
    assert len(read_program(text).statements) > limits.CALL_DEPTH


DEPTH = limits.NESTING - 3
BELOW = {
    "terms": ("Y[i] = " + " - ".join(f"{n}*X[i]" for n in range(2000)), -1999000 * 0.5, -1999000),
    "factors": ("Y[i] = X[i]" + " * 2 * (X[i] + 0) " * 100, 0.5, 101),
    "functions": ("Y[i] = " + nested("abs(", "X[i]", ")", DEPTH), 0.5, 1),
    "Horner": ("Y[i] = " + nested("(1 + X[i]*", "1", ")", DEPTH // 3), 2, 4),
    "choices": ("Y[i] = " + "".join(f"select(X[i] > {n}, {n}, " for n in range(DEPTH, 1, -1))
                + "X[i]" + ")" * (DEPTH - 1), 0.5, 1),
    "calls": (calls(limits.CALL_DEPTH, 1), 1.5, 1),
}  # fmt: skip


@pytest.mark.parametrize("shape", BELOW)
def test_below_the_limits_the_whole_pipeline_works(shape, tmp_path):
    """In a process of its own, which keeps Python's usual recursion limit, on a small stack."""
    text, *expected = BELOW[shape]
    (tmp_path / "kernel").write_text(text)
    script = f"""
        import sys, threading
        def use():
            both = ac.kernel(open({str(tmp_path / "kernel")!r}).read()).value_and_grad("X")
            assert "dX" in str(both)
            print(*(result[0] for result in both(np.full(3, 0.5), np.ones(3))))
        threading.stack_size(512 << 10)
        thread = threading.Thread(target=use)
        thread.start()
        thread.join()
        assert (sys.getrecursionlimit(), threading.stack_size()) == (1000, 512 << 10)
    """
    np.testing.assert_allclose([*map(float, run_python(script).split())], expected)
