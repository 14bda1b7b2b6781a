"""What programs mean: each is evaluated and compared with NumPy, then printed and read back."""

import subprocess
import sys

import numpy as np
import pytest

from autograd_compiler.errors import ArgumentError, ProgramError
from autograd_compiler.harness.reference import evaluate
from autograd_compiler.ir.printer import print_program
from autograd_compiler.syntax import read_program
from autograd_compiler.syntax.sizes import bind_sizes, solve_sizes

random = np.random.default_rng(0)
x, y, w = random.normal(size=6), random.normal(size=6), random.normal(size=3)
A, B, Z = random.normal(size=(4, 6)), random.normal(size=(6, 3)), random.normal(size=(5, 4, 6))
ids, u, a = np.array([2, 0, 5, 2]), np.array([0.5, 3.9, 1.0]), 1.5
ARRAYS = {"x": x, "y": y, "w": w, "A": A, "B": B, "Z": Z, "ids": ids, "u": u, "a": a}
i = np.arange(6)

DOUBLE = "def double(X) -> Y { Y[i] = 2 * X[i]; }\n"
CELL = "def cell(X, H, C) -> G, D { D[i] = C[i] + X[i]; G[i] = H[i] / 2 + D[i]; }\n"


def decayed(steps, rate, start=0.0):
    result = []
    for step in steps:
        start = rate * start + step
        result.append(start)
    return np.array(result)


MEANINGS = {
    # Precedence and arithmetic
    "Y = -a**2 + 2**-1 + 2**3**2": -(a**2) + 0.5 + 512,
    "Y = 7//2 + -7//2 + -7%3 + 7%-3 + 7/2 + a//-1": 3 - 4 + 2 - 2 + 3.5 - 2,
    "Y = 8/4/2 - 1 - 1 + +.5 + 5. + 1e1 + 007": 21.5,
    "Y<6>[i] = i/4 + i//4 - i%4": i / 4 + i // 4 - i % 4,
    "Y = sum[i](x<N>[i]) / N * pi": x.mean() * np.pi,
    "Y = a * (4000000000 * 4000000000 * 4000000000)": a * 6.4e28,
    "Y = 100000000000000000000000 * a": 1e23 * a,
    # Conditions
    "Y[i] = select(1 <= i < 4, x[i], 0)": x * ((i >= 1) & (i < 4)),
    "Y[i] = select(!i < 2 && i != 4 || i == 0, x[i], -1)": np.where([1, 0, 1, 1, 0, 1], x, -1),
    "Y[i] = (x[i] > 0) * y[i] + select(i % 2, 1, 0) + select(relu(x[i]), 2, 0)": (
        (x > 0) * (y + 2) + i % 2
    ),
    "Y<6>[i] = select(i < 3, a, 0) + select(i > 2, 1, 0)": np.where(i < 3, a, 1),
    "Y<6>[i] = select(i<3, a, i>4) + select(i<2, 0, i>=3) + select(i<1, 0, i>-1)": (
        np.where(i < 3, a, i > 4) + (i >= 3) + (i >= 1)
    ),
    "S<1>= a<1> - 1; Y = S<1>*2": 1.0,
    # Names
    "in[def] = x[def]; scan[reverse] = in[reverse]; sum[in] = scan[in] + 1": x + 1,
    "i[i] = x[i]; N<N>[j] = i[j] * N": x * 6,
    "Y[i] = sum[i](x[i]) * w[i]": x.sum() * w,
    "Y[i] = sum[i in 0:i+1](x[i]) * y[i]": x.cumsum() * y,
    "Y = sum[k](x[k]) + w[k]": x.sum() + w.sum(),
    "s = 2 * a; T[p] = A[p,s] * x[s]; Y[p] = T[p] * s": A @ x * 3,
    # The implicit sum
    "Y[i] = A[i,k]*x[k] + 1 - A[i,k]": A @ x + 1 - A.sum(1),
    "Y = x[k] + k": x.sum() + 15,
    "Y[i] = a * (A[i,k] * x[k])": a * A @ x,
    "Y = (x[k] + y[k]) / 2": (x + y).sum() / 2,
    "Y = exp(x[k]) * y[k]": np.exp(x) @ y,
    "Y = x[k] / y[k]": (x / y).sum(),
    "Y = -(exp(x[k]) * y[k]) / 2": -np.exp(x) @ y / 2,
    "Y = select(k < 2, x[k], 1)": x[:2].sum() + 4,
    "Y = select(a > 0, x[k], 0)": x.sum(),
    "Y = sum[j](B[k,j])": B.sum(),
    # Ranges
    "Y[i] = x[i+1] - x[i]": np.diff(x),
    "Y[p] = x[p+r] * w[r]": np.correlate(x, w),
    "Y[p] = x[2*p+r] * w[r]": np.correlate(x, w)[::2],
    "Y[i] = x[(i+i)//2] * w[i]": x[:3] * w,
    "Y[i] = x[i//2]": x.repeat(2),
    "Y[i] = x<N>[N-1-i]": x[::-1],
    "Y[i] = A<M,N>[i//N, i%N]": A.ravel(),
    "Y[i] = x<6>[i + i//2]": x[[0, 1, 3, 4]],
    "Y[i] = w<3>[i % 5]": w,
    "Y[i] = x<6>[i * i]": x[[0, 1, 4]],
    "Y[i] = x[i+1] * w[i+1]": (x[:3] * w)[1:],
    "Y[i] = x[i+1] * x[i] * w[i]": x[1:4] * x[:3] * w,
    "Y[i] = sum[j in i:i+3](x[j])": np.convolve(x, np.ones(3), "valid"),
    "Y[i] = select(x[i] > 0 && x[i+1] > 0, 1, 0)": 1.0 * ((x[1:] > 0) & (x[:-1] > 0)),
    "Y<2>[i] = x<6>[i]": x[:2],
    "T[i] = x[i]; Y<2>[i] = T[i]": x[:2],
    "T[i] = x[i]; Y<N>[i] = T[i] / N": x / 6,
    "T[i] = x[i]; Y<N>[i] = T[i] + w<N>[i]": x[:3] + w,
    "Y = sum[k in 0:2](x[k] * w[k])": x[:2] @ w[:2],
    "Y[i] = x[i] + sum[k in 3:i](1)": x + np.maximum(i - 3, 0),
    "Y = max[k in 2:2](x[k]) + 0 * prod[k in 5:1](x[k])": -np.inf,
    # Subscripts
    "Y[i] = pad(x[i-1], 7) + x[i]": x + np.r_[7, x[:-1]],
    "Y<N>[i] = x<N>[min(max(i-2, 0), N-1)] + x[clamp(i+2, 0, N-1)] + x[abs(1-i) % N]": (
        x[np.maximum(i - 2, 0)] + x[np.minimum(i + 2, 5)] + x[abs(1 - i)]
    ),
    "Y<9>[i] = select(i < 3, w<3>[i], x<6>[i-3])": np.r_[w, x],
    "Y<6>[i] = select(i == 0, 0, x<6>[i-1])": np.r_[0, x[:-1]],
    "Y<6>[i] = select(i > 0 && x<6>[i-1] > 0, 1, 0)": np.r_[0, x[:-1] > 0],
    "Y[i] = x[i] * sum[j in 0:i](y<5+1>[i-1])": x * i * np.r_[0, y[:-1]],
    "Y[n] = x[ids[n]] + x[int(u[0] + n)]": x[ids] + x[:4],
    "Y[n] = pad(w[ids[n]], -1)": np.array([w[2], w[0], -1, w[2]]),
    "m = argmax[k](x[k]); Y = y[m]": y[x.argmax()],
    "m[j] = argmin[k](B[k,j]); Y[j] = x[m[j]]": x[B.argmin(0)],
    "at[n] = select(ids[n] > 0, ids[n] - 1, 5); Y[n] = x[at[n]]": x[ids - 1],
    "Y<2>[n] = sum[k in ids[n+1]:ids[n+2]](x[k])": np.array([x[:5].sum(), 0]),
    # The left side
    "Y<8>[j+k] = x[j] * w[k] + 1": np.convolve(x, w) + np.convolve(np.ones(6), np.ones(3)),
    "Y<3,3>[i,i] = w[i]": np.diag(w),
    "Y<7>[2*i] = 1": np.array([1, 0, 1, 0, 1, 0, 1]),
    "Y<4,6>[n, ids[n]] = a": a * np.eye(6)[ids],
    "Y<6>[ids[n]] = A[n,k]": np.bincount(ids, A.sum(1)),
    "last<6>[ids[n]] = n; Y[i] = x[last[i]]": x[[1, 0, 3, 0, 0, 2]],
    # Assigning again
    "A[i,j] = A[j,i]": A.T,
    "x = x[k]": x.sum(),
    "T[i] = x[i]; T[i] = T[i+1] - T[i]": np.diff(x),
    "T[i] = x[i]; T[i] = pad(T[i-1], 0.0)": np.r_[0, x[:-1]],
    "x[i] = 2 * x[i]; x[i] = x[i] + 1": 2 * x + 1,
    "k = sum[i](w[i]); Y[i] = A[i,k] * x[k] / k<>": A @ x / w.sum(),
    "Y<N+1>[N] = x<N>[N-1]": np.r_[np.zeros(6), x[-1]],
    "m = argmax[k](x<N>[k]); Y<N>[m<>] = 1": np.eye(6)[x.argmax()],
    # Definitions
    DOUBLE + "Y = double(x)": 2 * x,
    DOUBLE + "x = double(x); Y = double(double(x))": 8 * x,
    DOUBLE + "Y = double(-x) + double(pad(A[4], -1))": -2 * x - 2,
    DOUBLE + "Y = double(A[1])": 2 * A[1],
    DOUBLE + "Y[i] = double(A[i])": 2 * A,
    DOUBLE + "Y[n] = double(A[n+1])": 2 * A[1:],
    DOUBLE + "Y = tanh(double(x - y)) + x": np.tanh(2 * (x - y)) + x,
    DOUBLE + "def four(X) -> Y { Y = double(double(X)); } def main(x) -> Y { Y = four(x) }": 4 * x,
    "def square(v) -> y { y = v * v; } Y = square(x[0] + 1) * w[k]": (x[0] + 1) ** 2 * w.sum(),
    "def f(X<N>) -> m { m = sum[i](X[i]) / N; } Y<N>[i] = f(x) + w[i]": x.mean() + w,
    "def f(X<2*N>) -> Y<N> { Y[i] = X[i] * X[N+i]; } Y = f(x)": x[:3] * x[3:],
    "def f(X<M*N>, W<N>) -> Y<M> { Y[m] = X[m*N+n] * W[n]; } Y = f(x<6>, w<3>)": (
        x.reshape(2, 3) @ w
    ),
    "def f(X) -> Y<K> { Y[k] = X[k]; } Y = f(x<6>)": x,
    "def every(X, k) -> Y { Y[i] = X[k*i]; } def f(X, k) -> Y { Y = every(X, k) } Y = f(x, 2)": (
        x[::2]
    ),
    "def f(X, at: int) -> y { y = X[at]; } Y = f(x, ids[2])": x[5],
    "def f(X, spare) -> Y { Y[i] = X[i]; } Y = f(x, A)": x,
    "def f(X) -> X { X[i] = X[i] + 1; } T = f(x); Y[i] = T[i] * x[i]": (x + 1) * x,
    "def relu(X) -> Y { Y[i] = relu(X[i]) + 1; } Y = relu(x)": np.maximum(x, 0) + 1,
    "def dense(X) -> Y { Y[i] = -X[i]; } Y = dense(x)": -x,
    "def f(H) -> Y { Y[i] = H[i]; } H[i] = x<H>[i] * H; Y = f(H)": 6 * x,
    DOUBLE + "pi[i] = x[i] + pi; Y = double(pi) + pi": 3 * (x + np.pi),
    DOUBLE + "def total(X) -> y { y = X[i]; } Y = total(w) * double(x)": w.sum() * 2 * x,
    "def f(X) -> y { y = X[k]; } Y[n] = f(A[n]) * sum[n](w[n] * f(x))": (
        A.sum(1) * w.sum() * x.sum()
    ),
    # Recurrences
    "scan t { H[t,d] = 0.5 * pad(H[t-1,d], 0.0) + A[t,d]; }": decayed(A, 0.5),
    "scan t reverse { H[d,t] = pad(H[d,t+1], 0.0) + A[d,t]; }": A[:, ::-1].cumsum(1)[:, ::-1],
    "scan t { H[t] = select(t == 0, a, H[t-1]) / 2 + x[t]; }": decayed(x, 0.5, a),
    "scan t { F<7>[t] = select(t < 2, 1, F[t-1] + F[t-2]); }": np.array([1, 1, 2, 3, 5, 8, 13]),
    "scan t { H<5>[t] = 1 + sum[s in 0:t](H[s]); }": 2.0 ** np.arange(5),
    "scan t { P[t,d] = pad(H[t-1,d], 0.0); H[t,d] = P[t,d] + A[t,d]; }": A.cumsum(0),
    "scan t { H[t] = pad(H[t-1], 0.0); H[t] = H[t] / 2; H[t] = H[t] + x[t]; }": decayed(x, 0.5),
    "scan t { H[t] = pad(H[t-1], 0.0) + x[t+1] - x[t]; }": x[1:] - x[0],
    CELL
    + "scan t { H[t], C[t] = cell(A[t], pad(H[t-1], 0.0), pad(C[t-1], 0.0)); } Y[t,d] = H[t,d]": (
        decayed(A.cumsum(0), 0.5)
    ),
    CELL + "scan i { H[i], C[i] = cell(A[i], pad(H[i-1], x), 0); } Y[t,d] = H[t,d]": (
        decayed(A, 0.5, x)
    ),
    "def total(X) -> S { scan t { S[t] = pad(S[t-1], 0.0) + X[t]; } } Y[t,n] = total(Z[t,n])": (
        Z.cumsum(2)
    ),
}


def result_of(program, **options):
    inputs = {tensor.name: ARRAYS[tensor.name] for tensor in program.inputs}
    (result,) = evaluate(program, inputs, **options).values()
    return result


@pytest.mark.parametrize("text", MEANINGS)
def test_meaning(text):
    program, expected = read_program(text), MEANINGS[text]
    shapes = {tensor.name: np.shape(ARRAYS[tensor.name]) for tensor in program.inputs}
    bound = bind_sizes(program, solve_sizes(program, shapes))
    assert not bound.sizes and not bound.requirements
    for form in (program, bound, *(read_program(print_program(p)) for p in (program, bound))):
        assert result_of(form).shape == np.shape(expected)
        np.testing.assert_allclose(result_of(form), expected, rtol=1e-12, atol=1e-14)


def test_division_truncates_on_int_data():
    program = read_program("Y<6>[i] = (i - 3) / 2 * 10 + (i - 3) // 2", integer_data=True)
    assert result_of(program, integer_data=True).tolist() == [-12, -11, -1, 0, 0, 11]


@pytest.mark.parametrize("value", ["0.5", "exp(x[i])", "inf", "logsumexp[k](x[k])"])
def test_int_data_refuses_what_is_not_whole(value):
    with pytest.raises(ProgramError, match="only whole numbers"):
        read_program(f"Y[i] = x[i] * {value}", integer_data=True)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffT[i] = X[i] - 1;\r\n# caf\u00e9\r\nY[i] = select(i <= 2, T[i] * 2, 0);\r\n",
        "T[i]\u00a0=\tX[i] \u2212 1; # old Mac\rY[i] = select(i \u2264 2, T[i] \u00d7 2, 0)\u200b",
        ";T [ i ] = X[i]\u2009\u2013\n1;;\fY[i,] = select(i <= 2, T[i] \u00b7 2, 0,);",
    ],
)
def test_pasted_text_means_what_was_typed(text):
    typed = read_program("T[i] = X[i] - 1; Y[i] = select(i <= 2, T[i] * 2, 0)")
    assert read_program(text).statements == typed.statements


def names(tensors):
    return " ".join(tensor.name + ":int" * tensor.integer for tensor in tensors)


@pytest.mark.parametrize(("argument", "times"), [("k", 1), ("double(k)", 2)])
def test_a_call_in_a_reduction_may_take_a_tensor_named_like_its_index(argument, times):
    total = "def total(V) -> s { s = sum[j](V[j]); }"
    program = read_program(f"{DOUBLE}{total} Y[i] = sum[k](A[i,k] * total({argument}))")
    np.testing.assert_allclose(evaluate(program, {"A": A, "k": w})["Y"], times * A.sum(1) * w.sum())


@pytest.mark.parametrize(
    "text",
    [
        "def f(w, n) -> Y { Y[n] = 2 * w[n]; }",
        "def f(w, k) -> Y { Y[n] = sum[k in 0:2](w[n + 0*k]); }",
        "def g(V) -> s, m { s = 2; m = sum[i](V[i]); } s, m = g(w); Y[m] = w[m] * s",
    ],
)
def test_a_plain_index_may_share_the_name_of_what_is_never_read(text):
    np.testing.assert_allclose(evaluate(read_program(text), {"w": w, "n": 0, "k": 0})["Y"], 2 * w)


def test_the_interface():
    text = "S<P>[p] = X[p+r, c] * W<R>[r]; at = argmax[p](S[p]); C[n] = E[ids[n]] * s + C[n]"
    program = read_program(text)
    assert (names(program.inputs), names(program.outputs)) == ("X W C E ids:int s", "C")
    assert program.sizes == ("P", "R", "X_0", "X_1", "N", "E_0")
    assert [tensor.version for tensor in program.outputs] == [1]
    program = read_program(text, inputs=["s", "unread", "E"], outputs=["at", "S"], name="f")
    assert (names(program.inputs), names(program.outputs)) == ("s E X W C ids:int", "at:int S")
    assert program.name == "f" and program.sizes == ("P", "R", "E_0", "X_0", "X_1", "N")


@pytest.mark.parametrize(
    "text",
    [
        "Y[b,o] = X[b,i] * W[o,i] + b[o]",
        "Y<b>[o] = X[o] * W[o] + b[o]",
        "def f(X<b>, W<N>, b<N>) -> Y { Y = b[o] * W[o] + X[i]; }",
    ],
)
def test_an_index_or_a_size_does_not_move_the_input_of_its_name(text):
    assert names(read_program(text).inputs) == "X W b"


def test_a_header_fixes_the_interface():
    program = read_program("def f<K>(b, spare<3>, at<N>: int, x<1>) -> Z<N>: int, Y { "
                           "Y = b * K + x[0]; Z[n] = at[n] + 1; }")  # fmt: skip
    assert (names(program.inputs), names(program.outputs)) == ("b spare at:int x", "Z:int Y")
    assert [len(tensor.shape) for tensor in program.inputs] == [0, 1, 1, 1]
    assert (program.name, program.sizes) == ("f", ("K", "N"))


@pytest.mark.parametrize("outputs", [["y"], ["X"], [], ["Y", "Y"]])
def test_wrong_outputs_are_refused(outputs):
    with pytest.raises(ProgramError, match="output"):
        read_program("Y[i] = X[i]", outputs=outputs)


def test_sizes_are_bound_in_stages():
    program = bind_sizes(read_program("Y<M>[i] = X<N>[i+2]"), {"M": 4})
    assert program.sizes == ("N",) and not bind_sizes(program, {"N": 6}).requirements
    with pytest.raises(ArgumentError, match="this is 5 at i = 3, outside 0:5"):
        bind_sizes(program, {"N": 5})


def test_a_fault_is_explained_while_other_sizes_are_open():
    with pytest.raises(ArgumentError, match="this is -3 at i = 3"):
        bind_sizes(read_program("C<M,N>[i,j] = A[i,j] * B[-i,j]"), {"M": 4})


def test_sizes_are_solved_from_expressions():
    program = read_program("Y[i] = A<M*N>[i] * sum[j](B<2*N+1>[j])")
    assert solve_sizes(program, {"A": (12,), "B": (7,)}) == {"M": 4, "N": 3}


def test_ordinary_kernels_need_no_solver_and_sizes_need_no_parser():
    script = """if True:
        import sys
        from autograd_compiler.syntax import read_program, sizes
        assert "lark" not in sys.modules
        read_program("loss = cross_entropy(flatten(max_pool(conv2d(X, F, b, 2, 1), 2)), y)")
        read_program("Y[i] = sum[j in 0:i+1](A[i,j] * X[j//2])")
        read_program("scan t { H[t] = gru_cell(X[t], pad(H[t-1], 0.0), Wx, Wh, bx, bh); }")
        assert "islpy" not in sys.modules
    """
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
