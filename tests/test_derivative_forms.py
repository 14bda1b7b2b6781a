"""What derivatives look like, and what they cost."""

import pytest
from optimised_programs import stored_elements

from autograd_compiler.ir.node import walk
from autograd_compiler.ir.printer import print_program, print_statement
from autograd_compiler.ir.program import Scan
from autograd_compiler.passes.cost import operations
from autograd_compiler.passes.derivatives.differentiate import gradient
from autograd_compiler.passes.derivatives.tangent import tangent
from autograd_compiler.passes.solver.solve import solve
from autograd_compiler.syntax import read_program
from autograd_compiler.syntax.sizes import bind_sizes


def last_line(program):
    return print_program(program).splitlines()[-2].replace(" ", "")


@pytest.mark.parametrize(
    ("forward", "expected"),
    [
        ("C[i,j] = A[i,k]*B[k,j]", "dA[i,k] = dC[i,j]*B[k,j]"),
        ("B<32>[i] = A<2,16>[i//16, i%16]", "dA[i,j] = dB[16*i + j]"),
        ("B<H*W>[i] = A<H,W>[i//W, i%W]", "dA[h,w] = dB[w + h*W]"),
        ("B<H,W>[h,w] = A<H*W>[h*W + w]", "dA[i] = dB[i//W, i%W]"),
        ("B<C*H*W>[k] = A<C,H,W>[k//(H*W), k//W%H, k%W]", "dA[c,h,w] = dB[w + c*H*W + h*W]"),
        ("B<N>[i] = A<N>[N-1-i]", "dA[n] = dB[N - n - 1]"),
        ("B<5>[i] = A<5>[(i+2)%5]", "dA[i] = dB[(i + 3)%5]"),
        ("B<4>[i] = A<8>[i+i]", "dA[i] = select(i%2 == 0, dB[i//2], 0.0)"),
        ("B<16*N>[i] = A<N>[i//16]", "dA[n] = sum[t in 0:16](dB[16*n + t])"),
        ("B[i] = A<3,3>[i,i]", "dA[i,j] = select(i == j, dB[i], 0.0)"),
        ("B[i] = sum[j in 0:i+1](A<N>[j]*W<N,N>[i,j])", "dA[j] = sum[i in j:N](dB[i]*W[i,j])"),
        ("B[n] = A[ids[n]]", "dA[i] = sum[n](select(ids[n] == i, dB[n], 0.0))"),
        ("B[n] = max[d](A[n,d])", "dA[n,d] = select(B_at[n] == d, dB[n], 0.0)"),
        (
            "B<N>[i] = select(A[i] > 1, log(A[i]), A[i])",
            "dA[i] = select(A[i] > 1.0, dB[i]/A[i], dB[i])",
        ),
        (
            "B<P>[p] = A<H>[2*p+r]*W[r]",
            "dA[h] = sum[r](select((h-r)%2 == 0 && 0 <= h-r < 2*P, dB[(h-r)//2]*W[r], 0.0))",
        ),
        (
            "B<2>[p] = A<6>[2*p+r]*W<3>[r]",
            "dA[i] = sum[r](select((i-r)%2 == 0 && 0 <= i-r < 4, dB[(i-r)//2]*W[r], 0.0))",
        ),
        (
            "B<99>[p] = A[8*p+r]*W<16>[r]",
            "dA[i] = sum[r2 in 0:2](select(0 <= i-8*r2 < 792, dB[i//8-r2]*W[8*r2+i%8], 0.0))",
        ),
    ],
)
def test_gradients_read_as_a_person_would_write_them(forward, expected):
    assert last_line(gradient(read_program(forward), ["A"])) == expected.replace(" ", "") + ";"


def test_a_stride_is_solved_once_it_is_known():
    derived = gradient(read_program("Y<P>[p] = X<H>[S*p + r]*W<R>[r] + 0*Z<S>[0]"), ["X"])
    assert "sum[p,r]" in last_line(derived)
    solved = solve(bind_sizes(derived, {"S": 2, "R": 2, "P": 50, "H": 100}))
    assert last_line(solved) == "dX[h]=dY[h//2]*W[h%2];"


def test_solving_again_changes_nothing():
    text = "Y<N,H//2>[n,p] = pad(X<N,C,H>[n,c,2*p+r-1], 0.0)*F[c,r]*E[ids[n]]"
    derived = gradient(read_program(text), [])
    for program in (derived, bind_sizes(derived, {"H": 20, "R": 3})):
        assert solve(program).statements == program.statements


def test_only_the_recurrence_stays_in_the_scans():
    text = "scan t { H[t,o] = tanh(sum[i](X[t,i]*W[o,i]) + sum[k](pad(H[t-1,k], 0.0)*U[o,k])); }"
    scans = [s for s in gradient(read_program(text), []).statements if isinstance(s, Scan)]
    assert [scan.reverse for scan in scans] == [False, True]
    for text in map(print_statement, scans):
        assert "U[" in text
        assert not any(name in text for name in ("X[", "W[", "dU["))


@pytest.mark.parametrize(
    "text",
    [
        "Y<N,8>[n,d] = E<N,8>[ids[n],d]",
        "Y<16*N>[i] = X<N>[i//16]",
        "Y<N>[i] = X<N>[(7919*i) % N]",
        "Y<N>[i] = X<N>[(i*i) % N]",
        "Y<N>[i] = X<N>[min(max(i+r-2, 0), N-1)] * W<5>[r]",
        "Y<N>[i] = X<16*N+16>[16*i + r] * W<32>[r]",
        "Y<3>[i] = X<N+2>[i + r] * W<N>[r]",
        "Y<N>[i] = logsumexp[j in max(0,i-8):i+1](sum[d](Q<N,4>[i,d]*K<N,4>[j,d]))",
        "Y<N>[i] = sum[j in (5*i)//2:(5*i+9)//2](X<3*N+5>[j])",
        "Y = prod[k](X<N>[k])",
        "Y[n] = tanh(sum[k](X<2,N>[n,k]*W[k]))",
        "T<2*N>[ids<N>[e]] = X[e]; Y<N>[i] = T[2*i]",
        "scan t { H<N,4>[t,d] = tanh(sum[k](pad(H[t-1,k], 0.0)*U<4,4>[d,k]) + x[t,d]); }",
    ],
)
def test_derivatives_take_work_and_memory_linear_in_the_size(text):
    program = read_program(text)
    first = gradient(program, [])
    for derived in (first, tangent(program, []), gradient(first, [])):
        small, large = (solve(bind_sizes(derived, {"N": n})) for n in (20_011, 200_003))
        assert operations(large) <= 11 * operations(small)
        assert stored_elements(large) <= 11 * stored_elements(small)


def test_derivatives_grow_linearly_with_the_program():
    def nodes(statements):
        lines = [f"T{n + 1}[i] = T{n}[i] * T{n}[i] + W[i];" for n in range(statements)]
        first = gradient(read_program("\n".join(lines)), [])
        return sum(1 for _ in walk(*tangent(first, []).statements))

    assert nodes(200) <= 5.2 * nodes(40)
