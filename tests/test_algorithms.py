"""Operators that people write by hand get the algorithm that they would have chosen.

Each test counts the work of output plus gradients, and compares the values with the reference's
derivative of the text as it was written.
"""

import numpy as np
import pytest
from optimised_programs import stored_elements

from autograd_compiler.harness import reference
from autograd_compiler.ir import index as ix
from autograd_compiler.ir.expr import Reduce
from autograd_compiler.ir.node import walk
from autograd_compiler.ir.printer import print_program, print_statement
from autograd_compiler.ir.program import Scan
from autograd_compiler.passes.cost import operations
from autograd_compiler.passes.derivatives.differentiate import gradient
from autograd_compiler.passes.derivatives.split import split
from autograd_compiler.passes.guards import is_scatter
from autograd_compiler.passes.optimiser.optimise import optimise
from autograd_compiler.passes.solver.solve import solve
from autograd_compiler.syntax import read_program
from autograd_compiler.syntax.sizes import bind_sizes


def step(text, **sizes):
    """Output plus gradients, derived while the sizes are open, as they are from Python."""
    derived = gradient(read_program(text), [], with_value=True)
    return optimise(solve(bind_sizes(derived, sizes)))


def checked(text, **sizes):
    """`step`, once its values agree with the forward kernel's and with its central differences."""
    forward, program = bind_sizes(read_program(text), sizes), step(text, **sizes)
    random = np.random.default_rng(0)
    inputs = {
        t.name: random.integers(0, 2, shape) if t.integer else random.uniform(0.5, 1.5, shape)
        for t in program.inputs
        for shape in [[extent.value for extent in t.shape]]
    }
    results, output = reference.evaluate(program, inputs), forward.outputs[0].name
    own = {tensor.name: inputs[tensor.name] for tensor in forward.inputs}
    np.testing.assert_allclose(results[output], reference.evaluate(forward, own)[output])
    for name in (tensor.name for tensor in forward.inputs if not tensor.integer):
        change = 1e-7 * random.standard_normal(own[name].shape)
        above, below = (
            reference.evaluate(forward, own | {name: own[name] + sign * change})[output]
            for sign in (1, -1)
        )
        expected = np.sum((above - below) / 2 * inputs["d" + output])
        assert np.sum(results["d" + name] * change) == pytest.approx(expected, rel=1e-5, abs=1e-12)
    return program


def line(program, name):
    return next(print_statement(d) for d in program.definitions if d.tensor.name == name)


def nodes(program, kind):
    return [node for node in walk(*program.statements) if isinstance(node, kind)]


def test_a_transposed_convolution_is_one_flat_sum():
    text = "Y<4,18>[k,2*p+r] = X<6,8>[c,p] * F<6,4,4>[c,k,r]"
    forward, _ = split(read_program(text), [])
    for program in checked(text), optimise(solve(forward)):
        assert stored_elements(program) == 0
        assert line(program, "Y").count("sum[") == 1


@pytest.mark.parametrize("channels", [4, 3])
def test_a_grouped_convolution_visits_one_group(channels):
    program = checked(f"Y<12,6>[k,p] = X<12,8>[4*(k//4) + c, p+r] * F<12,{channels},3>[k,c,r]")
    (slope,) = (each for each in program.definitions if each.tensor.name == "dX")
    (total,) = (node for node in walk(slope) if isinstance(node, Reduce))
    assert sorted(axis.extent.value for axis in total.axes) == [3, 4]


def test_a_guard_that_leaves_one_term_leaves_no_sum():
    text = "Y<8>[d] = select(d%2 == 0, X<8>[2*(d//2)+1], X[2*(d//2)]) * S<4>[d//2]"
    assert "sum[" not in line(checked(text), "dX")


def test_unfolding_has_a_gather_for_a_gradient():
    program = checked("Y<9,30>[k,l] = pad(X<5,6>[l//6 + k//3 - 1, l%6 + k%3 - 1], 0.0)")
    assert " == " not in line(program, "dX")


BORDERS = ["clamp({}, 0, N-1)", "N-1-abs(N-1-abs({}))", "({}) % N"]


@pytest.mark.parametrize("border", BORDERS)
def test_any_border_costs_about_what_zeros_do(border):
    rows, columns = border.format("p+r-1"), border.format("q+s-1")
    text = f"Y<K,N,N>[k,p,q] = X<C,N,N>[c, {rows}, {columns}] * F<K,C,R,R>[k,c,r,s]"
    zeros = "Y<K,N,N>[k,p,q] = pad(X<C,N,N>[c,p+r-1,q+s-1], 0.0) * F<K,C,R,R>[k,c,r,s]"
    checked(text, K=2, C=2, N=5, R=3)
    sizes = {"K": 32, "C": 32, "N": 56, "R": 3}
    assert operations(step(text, **sizes)) < 1.1 * operations(step(zeros, **sizes))


@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize(("length", "taps"), [(0, 3), (1, 1), (2, 1), (3, 0), (7, 1), (7, 2)])
def test_a_border_holds_only_what_exists(border, length, taps):
    text = f"Y<N//2>[p] = X<N>[{border.format('2*p-r')}] * F<R>[r]"
    checked(text, N=length, R=taps)


def test_a_border_is_made_without_a_gradient_too():
    program = optimise(read_program("Y<99>[p] = X<99>[clamp(p+r-4, 0, 98)] * F<9>[r]"))
    assert line(program, "Y") == "Y<99>[p] = X_border[p + r]*F[r];"


def test_the_gradient_of_a_nearest_neighbour_visits_one_pair_for_each_point():
    text = """D[i,j] = sqrt(sum[d]((X<N,3>[i,d] - Z<M,3>[j,d])**2));
              y = sum[i](min[j](D[i,j])) + sum[j](min[i](D[i,j]))"""
    checked(text, N=9, M=11)
    searches = operations(optimise(bind_sizes(read_program(text), {"N": 900, "M": 1100})))
    assert operations(step(text, N=900, M=1100)) < 1.2 * searches


def test_a_short_maximum_keeps_its_dense_gradient():
    program = checked("Z[n,o,k] = X<5,6>[n,i] * W<7,2,6>[o,k,i]; Y[n,o] = max[k](Z[n,o,k])")
    assert not any(map(is_scatter, nodes(program, Reduce)))


@pytest.mark.parametrize(("channels", "taps"), [(3, 2), (9, 8), (1, 1)])
def test_a_maximum_over_a_window_stores_one_position(channels, taps):
    text = "Y<3,2,4>[n,k,p] = max[c,r](X<3,C,R+3>[n,c,p+r] + F<2,C,R>[k,c,r])"
    assert stored_elements(checked(text, C=channels, R=taps)) <= 3 * 2 * 4


def test_a_maximum_over_an_empty_window_has_no_gradient():
    derived = gradient(read_program("Y<4,2>[p,q] = max[r,s](X<9,9>[p+r,q+s] + F<R,S>[r,s])"), [])
    for shape in (0, 2), (2, 0):
        program = solve(bind_sizes(derived, dict(zip("RS", shape, strict=True))))
        inputs = {"X": np.ones((9, 9)), "F": np.ones(shape), "dY": np.ones((4, 2))}
        assert not reference.evaluate(program, inputs)["dX"].any()


@pytest.mark.parametrize("exponent", [5, 7, 8, 0.5, 1.5, 0.75, 0.25, -0.5, "k", "(k+1)", "(2*k)"])
def test_simple_powers_take_no_logarithm(exponent):
    program = checked(f"Y[i] = sum[k](a<6>[k] * X<5>[i] ** {exponent})")
    forward = optimise(read_program(f"Y[i] = sum[k](a<6>[k] * X<5>[i] ** {exponent})"))
    assert "**" not in print_program(forward)
    assert exponent == 0.25 or "**" not in print_program(program)


def test_a_polynomial_has_its_slope_at_zero_and_below():
    program = step("Y[i] = sum[k](a<4>[k] * X<2>[i] ** k)")
    inputs = {"a": np.array([1.0, 2, 3, 4]), "X": np.array([0.0, -2]), "dY": np.ones(2)}
    results = reference.evaluate(program, inputs)
    assert (results["Y"].tolist(), results["dX"].tolist()) == ([1, -23], [2, 38])


def test_bilinear_sampling_gathers_once_for_both_coordinates():
    program = checked("""
        Y[c,p] = sum[a in 0:2, b in 0:2](X<8,4,4>[c, int(y<9>[p]) + a, int(x<9>[p]) + b]
            * select(a == 0, 1 - y[p] + floor(y[p]), y[p] - floor(y[p]))
            * select(b == 0, 1 - x[p] + floor(x[p]), x[p] - floor(x[p])))""")
    readers = [d for d in program.definitions if any(r.tensor.name == "X" for r in d.reads)]
    assert len(readers) == 2


def test_scatters_into_one_tensor_share_it():
    program = checked("Y[e] = sum[d]((X<50,4>[a<6>[e],d] - X[b<6>[e],d])**2)")
    assert stored_elements(program) < 50


def test_a_contraction_is_done_before_it_is_scattered():
    program = checked("Y[n,v] = E<40,4>[ids<6>[n],d] * W<30,4>[v,d]")
    (scatter,) = filter(is_scatter, nodes(program, Reduce))
    assert [axis.name for axis in scatter.axes] == ["n"]


def test_the_gradient_of_a_separable_convolution_is_separable():
    text = "Y<K,N>[k,p] = pad(X<C,N>[c,p+r-3], 0.0) * D<C,7>[c,r] * F<K,C>[k,c]"
    apart = "T<C,N>[c,p] = pad(X<C,N>[c,p+r-3], 0.0) * D<C,7>[c,r]; Y[k,p] = T[c,p] * F<K,C>[k,c]"
    sizes = {"K": 24, "C": 20, "N": 30}
    assert operations(checked(text, **sizes)) <= 1.05 * operations(step(apart, **sizes))


def test_a_factor_stays_in_a_sum_that_its_guards_may_empty():
    text = "Y<40>[h] = sum[k,r](select(0 <= h-r < 20, G<30,20>[k,h-r] * F<30>[k] * D<7>[r], 0))"
    inputs = {"G": np.ones((30, 20)), "F": np.full(30, np.inf), "D": np.ones(7)}
    assert not reference.evaluate(optimise(read_program(text)), inputs)["Y"][26:].any()


def test_a_bilinear_layer_takes_three_matrix_products():
    program = step("Y[n,o] = X<256,64>[n,i] * W<64,64,64>[o,i,j] * Z<256,64>[n,j]")
    assert operations(program) < 3.3 * 4 * 256 * 64**3


@pytest.mark.parametrize(
    "total",
    [
        "sum[j in 0:i+1](X<2,N>[b,j])",
        "sum[j in 0:i](X<2,N>[b,j])",
        "sum[j in i:N](X<2,N>[b,j])",
        "sum[j in i+3:N](X<2,N>[b,j])",
        "sum[j](select(j <= i, X<2,N>[b,j], 0))",
        "sum[j in 0:i+1, d](X<2,N,3>[b,j,d])",
        "prod[j in 0:i](X<2,N>[b,j])",
        "prod[j in i:N](X<2,N>[b,j])",
    ],
)
def test_a_running_total_is_a_scan(total):
    text = f"Y<2,N>[b,i] = exp(-{total} / N)"
    assert nodes(checked(text, N=40), Scan)
    assert operations(step(text, N=4000)) < 11 * operations(step(text, N=400))


@pytest.mark.parametrize(
    "total",
    ["sum[j in 0:i+3](X<44>[j])", "sum[j in 0:i+1](X<40>[i-j] * X[j])", "sum[j in 2:i](X<40>[j])"],
)
def test_other_triangles_keep_their_values(total):
    checked(f"Y<40>[i] = {total}")


def test_a_running_product_has_its_slope_at_a_zero():
    program = step("Y<4>[i] = prod[j in 0:i+1](X<4>[j])")
    results = reference.evaluate(program, {"X": np.array([2.0, 0, 3, 5]), "dY": np.ones(4)})
    assert results["dX"].tolist() == [1, 38, 0, 0]


def test_a_partial_product_is_laid_out_like_its_image():
    text = "Y<N,8,9,9>[n,k,p,q] = X<N,16,11,11>[n,c,p+r,q+s] * D<16,3,3>[c,r,s] * F<8,16>[k,c]"
    program = step(text, N=2)
    stored = [d.tensor for d in program.definitions if d.tensor not in program.outputs]
    assert {tensor.shape for tensor in stored} == {tuple(map(ix.constant, (2, 16, 9, 9)))}
