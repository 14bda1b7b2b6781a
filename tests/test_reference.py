"""The oracle is itself checked: against plain NumPy and finite differences."""

import ast
from pathlib import Path

import numpy as np
import pytest
from generated.programs import write_program

import autograd_compiler.harness.reference as reference
from autograd_compiler.harness.golden import Golden
from autograd_compiler.harness.reference import DataFault, evaluate, gradients, reductions
from autograd_compiler.harness.reference.run import measure
from autograd_compiler.harness.reference.scalars import SCALARS
from autograd_compiler.ir.ops import OPS
from autograd_compiler.syntax import read_program

random = np.random.default_rng(0)
A, B, x = random.normal(size=(5, 7)), random.normal(size=(7, 4)), random.normal(size=7)
ids = np.array([3, 0, 3, 4, 1, 3, 0])


def value_of(text, **inputs):
    (value,) = evaluate(read_program(text), inputs).values()
    return value


def test_it_imports_nothing_that_it_checks():
    allowed = ("harness.reference", "errors", "ir.expr", "ir.index", "ir.node", "ir.program")
    allowed += ("syntax.sizes",)
    for path in Path(reference.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("autograd_compiler"):
                for alias in node.names:
                    name = f"{node.module}.{alias.name}".removeprefix("autograd_compiler.")
                    assert name.startswith(allowed), f"{path.name} imports {name}"


def test_it_knows_every_operation():
    assert SCALARS.keys() == OPS.keys()


VALUES = {
    "C[i,j] = A[i,k] * B[k,j]": A @ B,
    "C[i,j] = max[k](A[i,k] + B[k,j])": (A[:, :, None] + B).max(1),
    "C[i,j] = argmin[k](A[i,k] * B[k,j])": (A[:, :, None] * B).argmin(1),
    "y = logsumexp[i,k](A[i,k])": np.log(np.exp(A).sum()),
    "y[i] = prod[k](A[i,k])": A.prod(1),
    "y[i] = sum[j in 0:i+1](x[j]) + 0 * x[i]": x.cumsum(),
    "y<7>[i] = min[j in i:7](x[j])": np.minimum.accumulate(x[::-1])[::-1],
    "y = sum[i in 0:5, k in i:7](A[i,k])": np.triu(A).sum(),
    "y[i] = sum[r in 0:3](x[i])": 3 * x,
    "y<7>[i] = pad(x[i-2], 9.0)": np.r_[9, 9, x[:5]],
    "y<7>[i] = x<7>[(i-2) % 7]": np.roll(x, 2),
    "y[n,k] = A[ids[n], k]": A[ids],
    "y<5>[ids[n]] = x[n]": np.bincount(ids, x),
    "y<5>[z] = sum[n in 0:ids[0]](select(ids[n] == z, x[n], 0))": np.bincount(ids[:3], x[:3], 5),
    "y<13>[i+j] = x<7>[i] * x[j]": np.convolve(x, x),
    "scan t reverse { y[t] = pad(y[t+1], 1.0) * x[t]; }": x[::-1].cumprod()[::-1],
    "y[i] = select(x[i] > 0, log(x[i]), x[i] // 0.25 + x[i] % 0.5)": np.where(
        x > 0, np.log(abs(x)), x // 0.25 + x % 0.5
    ),
}


@pytest.fixture(params=["whole", "in small blocks"])
def any_blocks(request, monkeypatch):
    if request.param != "whole":
        monkeypatch.setattr(reductions, "BLOCK_POINTS", 3)
        monkeypatch.setattr(reductions, "FACTOR_POINTS", 5)
        monkeypatch.setattr(reference.rounding, "_WORTH_PLANNING", 0)


def central_differences(program, inputs, seeds, name, direction, sizes=None, step=1e-6):
    def loss(sign):
        moved = inputs | {name: inputs[name] + sign * step * direction}
        outputs = evaluate(program, moved, sizes)
        return sum((outputs[output] * seed).sum() for output, seed in seeds.items())

    return (loss(1) - loss(-1)) / (2 * step)


@pytest.mark.parametrize("text", VALUES)
def test_values_and_gradients(text, any_blocks):
    program, inputs = read_program(text), {"A": A, "B": B, "x": x, "ids": ids}
    ((name, value),) = evaluate(program, inputs).items()
    np.testing.assert_allclose(value, VALUES[text], rtol=1e-12)
    seeds = {name: random.normal(size=value.shape)} if value.dtype.kind == "f" else {}
    for name, found in gradients(program, inputs, seeds).items():
        direction = random.normal(size=found.shape)
        expected = central_differences(program, inputs, seeds, name, direction)
        assert (found * direction).sum() == pytest.approx(expected, rel=1e-6, abs=1e-8)


def test_gradients_of_generated_programs_match_finite_differences():
    noise, compared = np.random.default_rng(1), 0
    for sample in map(write_program, range(60)):
        if sample.dtype == "int" or sample.limits or "stop_gradient" in sample.text:
            continue
        program, sizes = read_program(sample.text, outputs=sample.outputs), sample.sizes

        def draw(tensors, sizes=sizes):
            shapes = {
                t.name: [measure(e, sizes) for e in t.shape] for t in tensors if not t.integer
            }
            return {name: noise.uniform(-1, 1, shape) for name, shape in shapes.items()}

        inputs, seeds, directions = map(draw, (program.inputs, program.outputs, program.inputs))
        for name, found in list(gradients(program, inputs, seeds, sizes).items())[:2]:
            terms = found * directions[name]
            expected = central_differences(
                program, inputs, seeds, name, directions[name], sizes, 1e-7
            )
            assert abs(terms.sum() - expected) < 1e-4 * (1 + abs(terms).sum()), sample.text
            compared += 1
    assert compared > 40


def test_faults_count_only_where_they_are_evaluated():
    wild = np.array([0, 7, -1])
    with pytest.raises(DataFault, match="out of range"):
        value_of("y[n] = x[ids[n]]", x=x, ids=wild)
    guarded = value_of("y[n] = select(0 <= ids[n] && ids[n] < 7, x[ids[n]], 0)", x=x, ids=wild)
    assert list(guarded) == [x[0], 0, 0]
    ragged = "y<3>[n] = sum[j in 0:L<3>[n], m in 0:L[ids<3>[n]]](x[j])"
    assert list(value_of(ragged, L=[2, 0, 1], ids=[1, -1, 0], x=x)) == [0, 0, 2 * x[0]]
    with pytest.raises(DataFault, match="zero"):
        value_of("y[n] = x<7>[5 % ids[n]]", x=x, ids=np.array([2, 0]))


def test_integer_data_divides_as_c_does():
    program = read_program("y[i] = a[i] / b[i] + 100 * (a[i] // b[i])", integer_data=True)
    result = evaluate(program, {"a": [7, -7], "b": [2, 2]}, integer_data=True)
    assert list(result["y"]) == [303, -403]


@pytest.mark.parametrize("low", [-1, 0])
@pytest.mark.parametrize("terms", [3, 300, 30_000])
def test_tolerance_allows_rounding_but_not_a_missing_term(terms, low):
    a, b = random.uniform(low, 1, (2, 8, terms)).astype(np.float32)
    program = read_program(f"y<8>[i] = a<8,{terms}>[i,k] * b<8,{terms}>[i,k]")
    golden = Golden(program, {}, {"a": a, "b": b}, "float")
    one_by_one = (a * b).cumsum(1)
    assert golden.miss([one_by_one[:, -1]]) is None
    assert golden.miss([one_by_one[:, -2]]) is not None


def test_a_gradients_tolerance_follows_its_terms_where_they_cancel():
    program = read_program("y<4,300>[i,j] = c<300>[j] * (x<4>[i] - x[2*(i//2)])")
    c, dy = random.normal(size=300), random.normal(size=(4, 300))
    c -= dy[0] * (c @ dy[0]) / (dy[0] @ dy[0])  # so that each read's own sum cancels too
    dy[1] = 0
    golden = Golden(program, {}, {"c": c, "x": x[:4]}, "float", {"y": dy}, ["x"])
    one_rounding = 2.0**-24 * abs(c * dy[0]).sum()
    assert golden.miss([golden.values[0] + [one_rounding, 0, 0, 0]]) is None
    assert golden.miss([golden.values[0] + [abs(c * dy[0]).mean(), 0, 0, 0]]) is not None


def test_tolerance_stays_tight_through_a_long_recurrence():
    # Bounding each step's error by its terms' sizes would give 3**400 here.
    text = "scan t { y<400>[t] = 1.9 * pad(y[t-1], 0.0) - pad(y[t-2], 0.0) + x<400>[t]; }"
    golden = Golden(read_program(text), {}, {"x": random.normal(size=400)}, "float")
    assert golden.tolerances[0].max() < 1e-3 * abs(golden.values[0]).max()


@pytest.mark.parametrize(
    "body", ["relu(x * 3 - 1)", "floor(x * 3)", "max[k in 0:2](k * x * 3 - k)"]
)
def test_a_kink_is_reported_and_does_not_widen_the_tolerance(body):
    program = read_program(f"y = {body}")
    near, far = (
        Golden(program, {}, {"x": np.float32(x)}, "float", {"y": 1.0}, ["x"]) for x in (1 / 3, 0.4)
    )
    assert near.near_kink and not far.near_kink
    assert near.miss([near.values[0] + 1e-3])
