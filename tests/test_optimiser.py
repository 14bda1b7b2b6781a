"""Each kind of rewrite: what it saves, counted, and that the values stay the reference's."""

from math import prod
from pathlib import Path

import numpy as np
import pytest
from optimised_programs import assert_same, checked, draw, kernel, step, stored_elements

from autograd_compiler import cases
from autograd_compiler.harness import reference
from autograd_compiler.ir import index as ix
from autograd_compiler.ir.expr import Apply, Reduce
from autograd_compiler.ir.node import walk
from autograd_compiler.ir.printer import print_program, print_statement
from autograd_compiler.ir.program import Scan
from autograd_compiler.passes.cost import operations
from autograd_compiler.passes.derivatives.differentiate import gradient
from autograd_compiler.passes.derivatives.split import split
from autograd_compiler.passes.optimiser.optimise import optimise
from autograd_compiler.passes.optimiser.simplify import simplify
from autograd_compiler.passes.terms import is_plain, printed_length
from autograd_compiler.syntax import read_program
from autograd_compiler.syntax.sizes import bind_sizes

CASES = Path(__file__).parent.parent / "cases"


def lines(program):
    return [print_statement(each) for each in program.definitions]


def calls(program, op):
    """In how many statements' worth of places the operation or reduction stands."""
    return sum(
        isinstance(node, Apply | Reduce) and node.op == op
        for each in program.definitions
        for node in walk(each.body)
    )


def largest_stored(program):
    hidden = [each.tensor for each in program.definitions if each.tensor not in program.outputs]
    return max((prod(extent.value for extent in tensor.shape) for tensor in hidden), default=0)


@pytest.mark.parametrize(
    ("text", "simpler"),
    [
        ("X<4>[i] * 1 + 0", "X[i]"),
        ("2 * (3 * X<4>[i]) + (4 - 4)", "6 * X[i]"),
        ("-(-X<4>[i])", "X[i]"),
        ("relu(relu(X<4>[i]))", "relu(X[i])"),
        ("abs(abs(-X<4>[i]))", "abs(X[i])"),
        ("max(X<4>[i], X[i])", "X[i]"),
        ("X<4>[i] - -Z[i]", "X[i] + Z[i]"),
        ("select(i < 4, X<4>[i], Z<4>[i])", "X[i]"),
        ("select(X<4>[i] > 0, select(X[i] > 0, X[i], 5), 7)", "select(X[i] > 0, X[i], 7)"),
        ("sum[k in 2:3](X<4>[k]) * X[i]", "X[2] * X[i]"),
        ("sum[k in 2:2](X<4>[k]) + X[i]", "X[i]"),
        ("sqrt(exp(X<4>[i])) * sqrt(exp(X[i]))", "exp(X[i])"),
    ],
)
def test_identities(text, simpler):
    program = kernel(f"Y<4>[i] = {text}")
    assert_same(program, simplify(program), draw(program))
    assert lines(simplify(program)) == lines(kernel(f"Y<4>[i] = {simpler}"))


def test_operations_are_arithmetic_loads_and_stores():
    matmul = kernel("C[i,j] = A<2,3>[i,k] * B<3,5>[k,j]")
    assert operations(matmul) == 2 * 3 * 5 * (2 + 2) + 2 * 5


def test_typical_sizes_decide_the_order_of_a_run_time_chain():
    program = read_program("Y[i,l] = A<I,J>[i,j] * B<J,K>[j,k] * C<K,L>[k,l]")
    for sizes in ({"I": 2, "J": 90, "K": 90, "L": 90}, {"I": 90, "J": 90, "K": 90, "L": 2}):
        optimised = optimise(program, typical_sizes=sizes.items())
        assert operations(bind_sizes(optimised, sizes)) < 10 * 2 * 90 * 90


def test_a_long_chain_is_all_matrix_vector_products():
    matrices = "*".join(f"A{n}<20,20>[i{n},i{n + 1}]" for n in range(30))
    assert operations(optimise(kernel(f"Y[i0] = {matrices} * x[i30]"))) == 30 * (4 * 400 + 20)


def test_a_zero_gradient_and_a_frozen_input_cost_nothing():
    program = kernel("Y[i,j] = A<8,8>[i,k] * B<8,8>[k,j] + floor(C[i,j])")
    assert operations(checked(gradient(program, ["C"]))) == 64
    assert calls(checked(gradient(program, ["A"])), "sum") == 1


def test_mttkrp_and_its_gradients_take_three_large_products():
    text = "A[i,j] = B<I,K,L>[i,k,l] * C<K,J>[k,j] * D[l,j]"
    checked(step(kernel(text, I=9, K=8, L=7, J=10)))
    for sizes in ((256, 128, 128, 32), (32, 256, 64, 48), (200, 40, 300, 64)):
        program = optimise(step(kernel(text, **dict(zip("IKLJ", sizes, strict=True)))))
        assert operations(program) < 3.3 * 4 * prod(sizes)


def test_products_that_share_an_operand_read_it_once():
    program = checked(step(kernel("Y[i,j] = A<9,8>[i,k] * B<8,7>[k,j] + A[i,k] * C[k,j]")))
    assert calls(program, "sum") == 3  # A·(B+C), dY·(B+C)ᵀ, and Aᵀ·dY for both dB and dC


SOFTMAX = "m[n] = max[d](X<N,D>[n,d]); Y[n,d] = exp(X[n,d] - m[n]) / sum[e](exp(X[n,e] - m[n]))"


def test_softmax_takes_one_exponential_an_element_and_no_argmax():
    program = checked(step(kernel(SOFTMAX, N=6, D=50)))
    assert (calls(program, "exp"), calls(program, "argmax")) == (1, 0)
    divided = [each for each in program.definitions if "/" in print_statement(each)]
    assert all(len(each.indices) == 1 for each in divided)


@pytest.mark.parametrize(
    ("text", "needs_argmax"),
    [
        ("Y[n,d] = X<3,4>[n,d] - m[n] - log(sum[e](exp(X[n,e] - m[n])))", False),
        ("Y[n] = m[n] + log(sum[e](exp(X<3,4>[n,e] - m[n])))", False),
        ("E[n,d] = exp((X<3,4>[n,d] - m[n]) * t); Y[n,d] = E[n,d] / sum[e](E[n,e])", False),
        ("E[n,d] = exp((X<3,4>[n,d] - m[n]) * t[d]); Y[n,d] = E[n,d] / sum[e](E[n,e])", True),
        ("E[n,d] = exp(X<3,4>[n,d] - m[n]); Y[n,d] = E[n,d] / (1 + sum[e](E[n,e]))", True),
        ("E[n,d] = exp(X<3,4>[n,d] - m[n]); Y[n,d] = E[n,d] / sum[e](E[e,d])", True),
        ("E[n,d] = exp(X<3,4>[n,d] - m[n]); Y[n,d] = E[n,d] / stop_gradient(E[n,0])", True),
        ("Y[n,k] = m<3>[n] - m[k] + X<3,4>[n,0]", True),
    ],
)
def test_a_shift_has_no_gradient_only_if_the_outputs_ignore_it(text, needs_argmax):
    forward = kernel(f"m[n] = max[d](X[n,d]); {text}")
    derived = optimise(gradient(forward, ["X"]))
    inputs = draw(derived)
    seed = inputs.pop("dY")
    expected = reference.gradients(forward, inputs, {"Y": seed})["X"]
    np.testing.assert_allclose(reference.evaluate(derived, inputs | {"dY": seed})["dX"], expected)
    assert bool(calls(derived, "argmax")) == needs_argmax


def test_a_max_stays_beside_its_argmax():
    program = checked(step(kernel("Y[i] = 2 * max[k](A<5,9>[i,k] + B[k]) + 1")))
    found = [
        each.body for each in program.definitions if getattr(each.body, "op", "").endswith("max")
    ]
    assert [each.op for each in found] == ["argmax", "max"] and found[0].body is found[1].body


def test_cheap_intermediates_are_inlined_and_costly_ones_kept():
    text = "T[i,j] = {}; P[i] = sum[j](T[i,j]); Q[j] = sum[i](T[i,j] * T[i,j])"
    for body, stored in (("X<30,20>[i,j] + 1", 0), ("tanh(X<30,20>[i,j])", 600)):
        assert stored_elements(checked(kernel(text.format(body), outputs=["P", "Q"]))) == stored


@pytest.mark.parametrize(
    "text",
    [
        "Y[i] = sum[j](exp(-sum[d]((X<N,3>[i,d] - Z<M,3>[j,d]) ** 2)) * b[j])",
        "S[i,j] = sum[d]((X<N,3>[i,d] - Z<M,3>[j,d]) ** 2); K[i,j] = exp(-S[i,j]);"
        "Y[i] = K[i,j] * b[j]",
        "T[i,j,k] = X<N,16>[i,k] - W<M,16>[j,k]; D[i,j] = sum[k](abs(T[i,j,k]))",
    ],
)
def test_the_matrix_of_pairs_is_never_stored(text):
    checked(step(kernel(text, N=7, M=5)))
    program = kernel(text, N=3000, M=2000)
    for each in (optimise(program), optimise(step(program)), *split(program, ())):
        assert largest_stored(optimise(each)) <= 16 * 3000


def test_contractions_stay_flat_over_plain_reads():
    program = checked(
        step(
            kernel(
                "H[n,o] = relu(sum[i](X<8,6>[n,i] * W<7,6>[o,i]) + b[o]) * 0.5;"
                "Y<8,5,7>[n,k,p] = pad(H[n,p+r-1], 0) * F<5,3>[k,r] * 0.25"
            )
        )
    )
    for node in walk(*program.statements):
        if isinstance(node, Reduce):
            body = node.body.args[1] if getattr(node.body, "op", "") == "select" else node.body
            assert is_plain(body) or body.op == "*" and all(map(is_plain, body.args))


@pytest.mark.parametrize(
    ("text", "inputs"),
    [
        ("Y[i] = X<2>[i] * 0", {"X": [np.nan, np.inf]}),
        ("Y[i] = X<2>[i] - X[i] + (2 * X[i] - X[i])", {"X": [np.inf, 1.0]}),
        ("Y[i] = X<2>[i] / X[i]", {"X": [0.0, 1.0]}),
        ("Y[i] = exp(log(X<2>[i]))", {"X": [-1.0, 1.0]}),
        ("Y[i] = sqrt(X<2>[i]) * sqrt(X[i])", {"X": [-1.0, 1.0]}),
        ("Z<2>[i] = 0; Y[i] = Z[i] * X[i]", {"X": [np.nan, 1.0]}),
        ("Y<2>[i] = sum[k](select(k < i, X<2>[k] * s[i], 0))", {"s": [np.nan, 1.0]}),
        ("Y<2>[i] = sum[k in 0:i](X<2>[k] * s<2>[i-1])", {}),
        ("Y<2>[i] = sum[k in 0:i](X<2>[k] / s[i])", {"s": [0.0, 1.0]}),
        ("Y<3,9>[i,j] = select(i >= 1, exp(X<3>[i-1]) * Z[j], 0)", {}),
        ("Y[i,j] = select(ids<2>[i] < 2, exp(X<2>[ids[i]]) * Z<9>[j], 0)", {"ids": [1, 7]}),
        ("Y[i,j] = (X<2,9>[i,j] - m[i]) + e[i]", {"X": np.full((2, 9), 1e20), "m": [1e20] * 2}),
        ("Y[i] = sum[k](X<2,9>[i,k] - m[i])", {"X": np.full((2, 9), 1e308), "m": [1e308] * 2}),
        ("Y[i,j] = X<2,9>[i,j] / s[i]", {"X": np.full((2, 9), 1e-320), "s": [1e-320] * 2}),
        ("T[i] = X<2>[i] / 49; Y[i] = floor(T[i]) + T[i]", {"X": [49.0, 98.0]}),
        ("D[i] = 1 - X<2>[i] / 49; Y[i] = log(2 * D[i])", {"X": [49.0, 7.0]}),
        ("Y[i] = select(X<2>[i] / 49 - T[i] >= 0, 1, 2)", {"X": [49.0, 98.0], "T": [1.0, 2.0]}),
        ("Y[i,j] = X<2,9>[i,j] * r[i] * r[i]", {"X": np.full((2, 9), 1e-300), "r": [1e200] * 2}),
        ("y = sum[i](1e-300 * X<2>[i] * Z[i])", {"X": [1e200] * 2, "Z": [1e200] * 2}),
        ("y = sum[i](g * r<2>[i] * r[i] * r[i])", {"g": 1e-300, "r": [1e150] * 2}),
        ("scan t { G[t] = exp(X<5>[t]); H[t] = G[t] * pad(H[t-1], 1) + exp(X[4-t]); }", {}),
        (
            "scan t { H[t] = select(pad(H[t-1], 0) > 1, tanh(sum[d](E<2,4>[ids<5>[t],d])), 2); }",
            {"E": np.ones((2, 4))},
        ),
    ],
)
def test_no_rewrite_hides_a_nan_or_loses_a_value(text, inputs):
    checked(kernel(text), **inputs)


@pytest.mark.parametrize("scale", [1e200, 1e-200])
def test_the_slope_of_a_quotient_stays_in_range(scale):
    program = gradient(kernel("Y[i,j] = A<2,9>[i,j] / b[i]"), ["b"])
    inputs = {"A": np.full((2, 9), scale), "b": np.full(2, scale), "dY": np.ones((2, 9))}
    np.testing.assert_allclose(reference.evaluate(optimise(program), inputs)["db"], -9 / scale)


@pytest.mark.parametrize(
    "text",
    [
        "Y[i] = sum[k](A<2,K>[i,k] * s[i])",
        "Y[i] = sum[k](A<2,K>[i,k] / s[i])",
        "Y[i] = sum[k in 0:K](s<2>[i]) + sum[k](A<2,K>[i,k])",
        "Y[i] = A<2,K>[i,k] * B<K,40>[k,l] * C<40,2>[l,m] * s[m]",
        "Y[i] = sum[k](A<2,K>[i,k] * exp(s[i] + sum[l in 0:1](B<1>[l]) / K))",
    ],
)
@pytest.mark.parametrize("length", [0, 3])
def test_a_sum_over_a_run_time_size_may_be_empty(text, length):
    program = read_program(text)
    inputs = draw(bind_sizes(program, {"K": length})) | {"s": np.array([np.nan, 1.0])}
    assert_same(program, optimise(program), inputs, sizes={"K": length})


def test_division_of_int_data_truncates():
    text = "Y[i] = sum[k](X<3>[k] / 2) + 7 / 2 * X[i] + (1 / X[i]) * (1 / (X[i] * X[i])) + X[i] / 3"
    program = read_program(text, integer_data=True)
    inputs = {"X": np.array([2, -8, 9])}
    assert_same(program, optimise(program, integer_data=True), inputs, integer_data=True)


def test_a_subscript_from_data_is_still_checked():
    program = optimise(kernel("T<4>[v] = 2; Y[n] = T[ids<2>[n]]"))
    with pytest.raises(reference.DataFault):
        reference.evaluate(program, {"ids": np.array([1, 4])})


def test_only_the_recurrence_stays_in_a_scan():
    program = checked(
        kernel(
            """scan t {
                G[t,o] = X<6,5>[t,i] * W<4,5>[o,i];
                H[t,o] = tanh(G[t,o] + sum[i](pad(H[t-1,i], 0) * U<4,4>[o,i]) + sum[i](V<9>[i]));
                unused[t,o] = exp(H[t,o]) + pad(unused[t-1,o], 0);
                Y[t,c] = H[t,o] * P<3,4>[c,o];
            }""",
            outputs=["H", "Y"],
        )
    )
    (scan,) = [each for each in program.statements if isinstance(each, Scan)]
    inside = {read.tensor.name for each in scan.definitions for read in each.reads}
    assert "U" in inside and inside.isdisjoint({"W", "V", "P", "unused"})


def test_a_forward_call_keeps_nothing_for_a_backward_pass():
    assert stored_elements(checked(kernel("T[i] = tanh(X<50>[i]); Y[i] = exp(T[i]) * 2"))) == 0


def test_a_vast_state_is_read_inside_its_scan():
    text = (
        "scan t { H[t,d,s] = a[t,d] * pad(H[t-1,d,s], 0) + b[t,s]; }"
        "Y[u,d] = H<T,D,S>[u,d,s] * b[u,s]"
    )
    program = optimise(kernel(text, T=1000, D=64, S=16))
    assert [type(each) for each in program.statements] == [Scan]
    assert_same(kernel(text, T=1000, D=64, S=16), program, draw(program))


def most_alive(program):
    """The most intermediate tensors that are alive at once."""
    last = {read.tensor: n for n, each in enumerate(program.definitions) for read in each.reads}
    born = [(n, each.tensor) for n, each in enumerate(program.definitions)]
    lives = [(n, last[tensor]) for n, tensor in born if tensor not in program.outputs]
    return max(sum(start <= n <= stop for start, stop in lives) for n, _ in born)


def test_a_layer_s_gradient_dies_before_the_next_is_made():
    layers = (f"H{n + 1}[n,o] = tanh(sum[i](H{n}<5,6>[n,i] * W{n}<6,6>[o,i]));" for n in range(12))
    assert most_alive(checked(step(kernel("".join(layers))))) <= 12 + 1


def saved_shapes(text, **sizes):
    """The shapes that `split` saves, once its two programs are seen to give the gradients."""
    program = kernel(text, **sizes)
    forward, backward = split(program, ())
    values = draw(step(program))
    seeds = {tensor.name: values.pop("d" + tensor.name) for tensor in program.outputs}
    expected = reference.gradients(program, values, seeds)
    values |= reference.evaluate(forward, values) | {"d" + name: seeds[name] for name in seeds}
    for each in (backward, read_program(print_program(backward))):
        got = reference.evaluate(each, {tensor.name: values[tensor.name] for tensor in each.inputs})
        for name in expected:
            np.testing.assert_allclose(got["d" + name], expected[name], atol=1e-12)
    saved = backward.inputs[len(program.inputs) : -len(seeds)]
    return {tensor.name: values[tensor.name].shape for tensor in saved}


def test_split_saves_only_what_is_cheaper_to_keep():
    assert saved_shapes("T[i] = A<9>[i] + B[i]; Y[i] = T[i] * T[i]") == {}
    assert saved_shapes("Y[i,j] = A<9,8>[i,k] * B<8,7>[k,j]") == {}
    assert saved_shapes("Y[i] = tanh(A<9>[i])") == {"Y": (9,)}
    layers = "H[n,o] = tanh(sum[i](X<9,30>[n,i] * W<8,30>[o,i])); Y[n,p] = H[n,o] * V<5,8>[p,o]"
    assert saved_shapes(layers) == {"H": (9, 8)}
    assert list(saved_shapes("C[i,j] = max[k](A<4,30>[i,k] + B<30,5>[k,j])").values()) == [(4, 5)]
    recurrence = "scan t { H[t,d] = tanh(X<7,3>[t,d] + pad(H[t-1,d], 0)); } Y[d] = H[6,d]"
    assert saved_shapes(recurrence) == {"H": (7, 3)}


def test_split_programs_have_the_right_second_derivatives():
    program = kernel("H[o] = tanh(sum[i](X<30>[i] * W<4,30>[o,i])); y = sum[o](H[o] ** 3)")
    forward, backward = split(program, ["X"])
    values = draw(step(program))
    weights = {"dX": np.linspace(-1, 1, 30)}
    expected = reference.gradients(gradient(program, ["X"]), values, weights)["X"]
    primal = {name: values[name] for name in "XW"}
    results = reference.evaluate(forward, primal)
    given = {tensor.name: (values | results)[tensor.name] for tensor in backward.inputs}
    direct = reference.gradients(backward, given, weights)
    seeds = {name: direct.get(name, np.zeros_like(value)) for name, value in results.items()}
    assert len(results) == 2
    np.testing.assert_allclose(
        direct["X"] + reference.gradients(forward, primal, seeds)["X"], expected
    )


@pytest.mark.parametrize(
    "text", ["Y[n,d] = E<R,8>[ids<R>[n],d]", "Y<16*R,8>[n,d] = X<R,8>[n//16,d]"]
)
def test_gathers_have_gradients_of_linear_cost(text):
    small, large = (operations(optimise(step(kernel(text, R=rows)))) for rows in (20_000, 200_000))
    assert large <= 10 * small


@pytest.mark.parametrize("path", sorted(CASES.rglob("*.json")), ids=lambda path: path.stem)
def test_output_plus_gradients_costs_at_most_five_times_the_output(path):
    case = cases.read_case(path)
    both = gradient(case.forward, case.grad_to, with_value=True)
    assert operations(optimise(both)) <= 5 * operations(optimise(case.forward))


def squarings(count):
    steps = (f"x{n + 1}[i] = x{n}[i] * x{n}[i] - 0.5;" for n in range(count))
    return kernel("x0[i] = X<4>[i] / 2;" + "".join(steps))


def test_chained_squarings_stay_short():
    program = checked(step(squarings(40)))
    assert sum(printed_length(each.body) for each in program.definitions) < 20_000


def test_compile_work_is_about_linear(monkeypatch):
    def nodes_built(count):
        program, made = step(squarings(count)), []
        build = type(ix.Index).__call__
        with monkeypatch.context() as patch:
            patch.setattr(
                type(ix.Index), "__call__", lambda *a, **k: made.append(1) or build(*a, **k)
            )
            optimise(program)
        return len(made)

    assert nodes_built(200) < 5 * nodes_built(50)


@pytest.mark.parametrize("stop", ["40*n<3>[l]", "400 - 200*l"])
def test_a_scatter_reads_no_index_for_a_range_that_is_empty(stop):
    term = "select(int(T<2>[ids<3>[l]]) == m, X<3>[l], 0)"
    program = kernel(f"Y<3>[m] = sum[l, k in 0:{stop}]({term})")
    given = {"ids": np.array([0, 1, 7]), "n": np.array([1, 1, 0]), "T": np.ones(2), "X": np.ones(3)}
    assert_same(program, optimise(program), {t.name: given[t.name] for t in program.inputs})
