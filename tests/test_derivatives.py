"""Every kind of derivative against finite differences, as the reference evaluator computes them."""

import numpy as np
import pytest
from derivative_kernels import KERNELS, draw, real_inputs, shape_of

import autograd_compiler as ac
from autograd_compiler.harness.reference import evaluate, gradients
from autograd_compiler.ir.printer import print_program
from autograd_compiler.passes.derivatives.batch import batch
from autograd_compiler.passes.derivatives.differentiate import gradient
from autograd_compiler.passes.derivatives.higher import hvp, jacobian
from autograd_compiler.passes.derivatives.tangent import tangent
from autograd_compiler.passes.optimiser.optimise import optimise
from autograd_compiler.passes.solver.solve import solve
from autograd_compiler.syntax import read_program

each_kernel = pytest.mark.parametrize("name", KERNELS)


def run(program, arrays, sizes=None):
    names = [tensor.name for tensor in program.inputs]
    return list(evaluate(program, dict(zip(names, arrays, strict=True)), sizes).values())


def difference(program, inputs, direction, step=1e-6):
    """The central difference of the outputs along `direction`."""
    ahead, behind = (
        run(program, [x + side * direction[n] if n in direction else x for n, x in inputs.items()])
        for side in (step, -step)
    )
    return [(a - b) / (2 * step) for a, b in zip(ahead, behind, strict=True)]


def assert_close(got, expected, tolerance=1e-10):
    for one, other in zip(got, expected, strict=True):
        assert one.shape == other.shape
        assert np.isfinite(other).all()
        np.testing.assert_allclose(
            one, other, atol=tolerance * (1 + np.abs(other).max(initial=0)), rtol=0
        )


def check_both_modes(program):
    inputs, wrt = draw(program.inputs), real_inputs(program)
    direction = draw([t for t in program.inputs if not t.integer], seed=1)
    seeds = draw(program.outputs, seed=2)
    tangents = run(tangent(program, wrt), [*inputs.values(), *direction.values()])
    assert_close(tangents, difference(program, inputs, direction), 1e-6)

    got = run(gradient(program, wrt), [*inputs.values(), *seeds.values()])
    expected = gradients(program, inputs, seeds)
    assert_close(got, [expected[name] for name in wrt])
    forward = sum(np.vdot(t, w) for t, w in zip(tangents, seeds.values(), strict=True))
    backward = sum(np.vdot(g, v) for g, v in zip(got, direction.values(), strict=True))
    assert forward == pytest.approx(backward, rel=1e-10, abs=1e-10)


@each_kernel
def test_first_derivatives(name):
    check_both_modes(read_program(KERNELS[name]))


@each_kernel
def test_derivatives_of_the_gradient(name):
    check_both_modes(gradient(read_program(KERNELS[name]), [], with_value=True))


@pytest.mark.parametrize(
    "name", ["gather", "tropical", "product", "viterbi", "reassignment", "band"]
)
def test_third_derivatives(name):
    check_both_modes(gradient(tangent(read_program(KERNELS[name]), []), []))


@each_kernel
def test_derivatives_parse_back_to_the_same_numbers(name):
    program = read_program(KERNELS[name])
    for derived in (gradient(program, []), tangent(program, [])):
        arrays = list(draw(derived.inputs).values())
        assert_close(run(read_program(print_program(derived)), arrays), run(derived, arrays))


@each_kernel
def test_a_batch_is_the_kernel_on_each_slice(name):
    program = read_program(KERNELS[name])
    slices = [draw(program.inputs, seed) for seed in range(2)]
    for batched in ([program.inputs[-1].name], list(slices[0])):
        rows = [{n: row[n] if n in batched else x for n, x in slices[0].items()} for row in slices]
        stacked = [
            np.stack([row[n] for row in rows]) if n in batched else x for n, x in rows[0].items()
        ]
        expected = np.stack([run(program, row.values())[0] for row in rows])
        assert_close(run(batch(program, batched), stacked), [expected])


def test_an_output_that_no_batched_input_reaches_is_repeated():
    program = read_program("A<2>[i] = 2*A[i]; Y[i] = A[i]*X[i]", outputs=["A", "Y"])
    a, y = run(batch(program, ["X"]), [np.array([1.0, 2.0]), np.array([[1.0, 1.0], [3.0, 4.0]])])
    assert a.tolist() == [[2, 4], [2, 4]]
    assert y.tolist() == [[2, 4], [6, 16]]


def test_an_index_that_the_kernel_never_reads_may_be_bad():
    text = "Y = sum[i in 0:2, j in 0:i+1](E<3>[ids<2,2>[i,j]] * X<2,2>[i,j])"
    second = gradient(gradient(read_program(text), ["E"]), ["X"])
    ids, weights = np.array([[2, -1], [0, 1]]), np.array([1.0, 2.0, 3.0])
    (dx,) = run(second, [np.ones(3), ids, np.ones((2, 2)), 1.0, weights])
    assert dx.tolist() == [[3, 0], [1, 2]]


def test_an_empty_row_may_hold_padding():
    text = "Y<2>[i] = sum[k in 0:n<2>[i]](W<2>[k] * sum[d](X<2,2>[i,d] * E<3>[ids<2>[i]]))"
    padded = np.array([[np.nan, np.nan], [1.0, 2.0]])
    arrays = [np.array([0, 2]), np.array([1.0, 10.0]), padded, np.ones(3), np.array([-1, 1])]
    dx, de = run(gradient(read_program(text), ["X", "E"]), [*arrays, np.ones(2)])
    assert dx.tolist() == [[0, 0], [11, 11]]
    assert de.tolist() == [0, 33, 0]


def test_a_value_that_rows_share_counts_only_if_one_of_them_has_a_term():
    text = "Y<2>[i] = sum[k in 0:n<2>[i]](W<2>[k] * sum[d](X<2>[d] * E<3>[ids<1>[0]]))"
    program, w = gradient(read_program(text), ["X", "E"]), np.array([1.0, 10.0])
    padding = [np.full(2, np.nan), np.ones(3), np.array([-1])]
    dx, de = run(program, [np.array([0, 0]), w, *padding, np.ones(2)])
    assert (dx.tolist(), de.tolist()) == ([0, 0], [0, 0, 0])
    data = [np.array([1.0, 2.0]), np.ones(3), np.array([1])]
    dx, de = run(program, [np.array([0, 2]), w, *data, np.ones(2)])
    assert (dx.tolist(), de.tolist()) == ([11, 11], [0, 33, 0])


def test_hessian_vector_product_of_a_quadratic_form():
    program = read_program("Y = x<3>[i] * A<3,3>[i,j] * x[j]")
    inputs, v = draw(program.inputs), np.array([1.0, -2.0, 0.5])
    got = run(hvp(program, ["x"]), [*inputs.values(), 1.0, v])
    assert_close(got, [(inputs["A"] + inputs["A"].T) @ v])


@pytest.mark.parametrize(
    "name", ["layers", "gather", "linear recurrence", "reassignment", "pooling"]
)
def test_jacobian_times_a_direction_is_the_difference(name):
    program = read_program(KERNELS[name])
    inputs, wrt = draw(program.inputs), real_inputs(program)
    direction = draw([t for t in program.inputs if not t.integer], seed=1)
    blocks = run(jacobian(program, wrt), inputs.values())
    pairs = zip(blocks, direction.values(), strict=True)
    got = sum(np.tensordot(block, v, np.ndim(v)) for block, v in pairs)
    assert_close([got], difference(program, inputs, direction), 1e-6)


def test_jacobian_has_a_block_for_each_output_and_input():
    program = read_program("T<2>[i] = x[i]*s; Y = sum[i](T[i]**2)", outputs=["T", "Y"])
    derived = jacobian(program, ["x", "s"])
    assert {t.name: shape_of(t) for t in derived.outputs} == {
        "dT_dx": (2, 2),
        "dT_ds": (2,),
        "dY_dx": (2,),
        "dY_ds": (),
    }
    got = run(derived, [np.array([1.0, 2.0]), 3.0])
    assert [block.tolist() for block in got] == [[[3, 0], [0, 3]], [1, 2], [18, 36], 30]


def interface(program):
    return " ".join(t.name for t in program.inputs), " ".join(t.name for t in program.outputs)


@pytest.mark.parametrize(
    ("text", "wrt", "reverse", "forward"),
    [
        ("C[i] = A[i]*B[i]", "B A", ("A B dC", "dB dA"), ("A B tB tA", "tC")),
        ("Y[i] = X[i]*dX[i]", "X dX", ("X dX dY", "ddX dddX"), ("X dX tX tdX", "tY")),
        ("dA[i] = A[i]*tA[i]", "A", ("A tA ddA", "dddA"), ("A tA ttA", "tdA")),
        ("A[i] = A[i]*B[i]", "A B", ("A B dA", "dA dB"), ("A B tA tB", "tA")),
        ("A[i] = A[i]*B[i]", "B", ("A B dA", "dB"), ("A B tB", "tA")),
        ("Y[dt] = X[dt]*t", "t", ("X t dY", "ddt"), ("X t tt", "tY")),
    ],
)
def test_names(text, wrt, reverse, forward):
    program = read_program(text)
    assert interface(gradient(program, wrt.split())) == reverse
    assert interface(tangent(program, wrt.split())) == forward


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("C[i] = A[i]*B[i] + D[i]", "B dC"),
        ("C[i] = exp(A[i] + B[i])", "A B dC"),
        ("C[i] = A[i]/B[i]", "B dC"),
        ("C[i] = floor(A[i])*B[i]", "dC"),
        ("C[i] = A[ids[i]]", "ids dC"),
    ],
)
def test_pruning_keeps_the_inputs_that_the_rules_read(text, kept):
    assert interface(gradient(read_program(text), ["A"], prune_inputs=True))[0] == kept


def test_integer_outputs_have_no_gradient():
    program = read_program("a = argmax[i](X[i]); m = X[a]", outputs=["a", "m"])
    assert interface(gradient(program, ["X"], with_value=True)) == ("X dm", "a m dX")
    assert interface(tangent(program, ["X"])) == ("X tX", "tm")


@pytest.mark.parametrize(
    ("text", "wrt", "message"),
    [
        ("Y[n] = Table[ids[n]]", ["Tabel"], "did you mean `Table`"),
        ("Y[n] = E[ids[n]]", ["Y"], "not an input"),
        ("Y[n] = E[ids[n]]", ["ids"], "holds integers"),
        ("Y[n] = E[ids[n]]", ["E", "E"], "named twice"),
        ("a = argmax[i](X[i])", ["X"], "every output holds integers"),
        ("Y<3>[i] = 1.5*i", [], "no input holds real numbers"),
    ],
)
def test_refusals(text, wrt, message):
    for derive in (gradient, tangent, hvp, jacobian):
        with pytest.raises(ac.Error, match=message):
            derive(read_program(text), wrt)


@pytest.mark.parametrize(
    "text",
    [
        "Y<22>[h] = sum[p in 0:20](select(0 <= h-p < 3, X<20>[p] * W<3>[h-p], 0))",
        "Y<4>[i] = sum[k in 0:4](select(k < i && k == int(u<3>[i-1]), X<4>[k], 0))",
        "Y<60>[z] = sum[i in 0:40, j in 0:i+1](select(j == z, exp(X<60>[j]), 0))",
        "Y<4>[n] = tanh(sum[k](select(X<3>[k] > 1 && k == int(u<4>[n]), X[k], 0)))",
    ],
)
def test_solving_a_kernel_keeps_its_values(text):
    program = read_program(text)
    arrays = draw(program.inputs).values()
    for solved in (solve(program), optimise(solve(program))):
        assert_close(run(solved, arrays), run(program, arrays))
