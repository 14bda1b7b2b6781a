"""A formula, once optimised, costs no more than its best spelling, and keeps its values."""

import pytest
from optimised_programs import checked, step

from autograd_compiler.passes.cost import operations
from autograd_compiler.syntax import read_program
from autograd_compiler.syntax.sizes import bind_sizes

SIZES = {"M": 24, "N": 20, "K": 16, "L": 12}

# A formula, and the spelling that it must cost no more than.
FORMULAS = {
    "dead code": (
        "T[i,j] = exp(A<M,N>[i,j]); U[i] = sum[j](T[i,j]); Y[i,j] = A[i,j] + 1",
        "Y[i,j] = A<M,N>[i,j] + 1",
    ),
    "unread elements": (
        "T[i,j] = A<M,K>[i,k] * B<K,M>[k,j]; Y[i] = T[i,i] + T[i,0]",
        "Y[i] = A<M,K>[i,k] * B<K,M>[k,i] + A[i,k] * B[k,0]",
    ),
    "scalars meet first": (
        "Y[i,j] = (A<M,N>[i,j] + s) + (B[i,j] + t)",
        "u = s + t; Y[i,j] = A<M,N>[i,j] + B[i,j] + u",
    ),
    "row factors meet first": (
        "Y[i,j] = a[i] * X<M,N>[i,j] * b[i]",
        "c[i] = a[i] * b[i]; Y[i,j] = X<M,N>[i,j] * c[i]",
    ),
    "absolute values": (
        "Y[i] = abs(A<M>[i]) * B[i] * abs(C[i])",
        "Y[i] = abs(A<M>[i] * C[i]) * B[i]",
    ),
    "one reciprocal": (
        "Y[i] = (1 / P<M>[i]) * (1 / (P[i] * C[i]))",
        "Y[i] = (1 / P<M>[i]) * (1 / P[i] / C[i])",
    ),
    "square roots": (
        "B[i] = abs(X<M>[i]); Y[i] = A[i] * sqrt(B[i]) * C[i] * sqrt(B[i])",
        "Y[i] = A<M>[i] * abs(X[i]) * C[i]",
    ),
    "common matrix": (
        "Y[i,j] = A<M,K>[i,k] * B<K,N>[k,j] + A[i,l] * C[l,j]",
        "S[k,j] = B<K,N>[k,j] + C[k,j]; Y[i,j] = A<M,K>[i,k] * S[k,j]",
    ),
    "common matrix across statements": (
        "P[i,j] = A<M,K>[i,k] * B<K,N>[k,j]; Q[i,j] = C[k,j] * A[i,k]; Y[i,j] = P[i,j] - Q[i,j]",
        "S[k,j] = B<K,N>[k,j] - C[k,j]; Y[i,j] = A<M,K>[i,k] * S[k,j]",
    ),
    "common filter": (
        "Y<M>[p] = pad(X<M>[p+r-1], 0) * F<5>[r] + pad(X[p+r-1], 0) * G<5>[r]",
        "S[r] = F<5>[r] + G[r]; Y<M>[p] = pad(X<M>[p+r-1], 0) * S[r]",
    ),
    "common element": (
        "Y[i,j] = A<M,N>[i,j] + A[i,j] * B[j]",
        "S[j] = 1 + B[j]; Y[i,j] = A<M,N>[i,j] * S[j]",
    ),
    "invariant factor": (
        "Y[i] = sum[k](A<M,K>[i,k] * s[i])",
        "Y[i] = s[i] * sum[k](A<M,K>[i,k])",
    ),
    "invariant divisor": (
        "Y[i] = sum[k](A<M,K>[i,k] / s[i])",
        "Y[i] = sum[k](A<M,K>[i,k]) / s[i]",
    ),
    "separable product": (
        "y = sum[i,j](a<M>[i] * b<N>[j])",
        "p = sum[i](a<M>[i]); q = sum[j](b<N>[j]); y = p * q",
    ),
    "separable terms": (
        "y = sum[i,j](a<M>[i] + b<N>[j])",
        "p = sum[i](a<M>[i]); q = sum[j](b<N>[j]); y = 20 * p + 24 * q",
    ),
    "sum of a broadcast": ("Y[i] = sum[k in 0:9](a<M>[i])", "Y[i] = 9 * a<M>[i]"),
    "chain": (
        "Y[i] = A<M,N>[i,j] * B<N,K>[j,k] * C<K,L>[k,l] * x[l]",
        "u[k] = C<K,L>[k,l] * x[l]; v[j] = B<N,K>[j,k] * u[k]; Y[i] = A<M,N>[i,j] * v[j]",
    ),
    "chain across statements": (
        "P[i,k] = A<M,N>[i,j] * B<N,K>[j,k]; Q[i,l] = P[i,k] * C<K,L>[k,l]; Y[i] = Q[i,l] * x[l]",
        "u[k] = C<K,L>[k,l] * x[l]; v[j] = B<N,K>[j,k] * u[k]; Y[i] = A<M,N>[i,j] * v[j]",
    ),
    "long chain": (
        "Y[i] = A<6,6>[i,j] * B<6,6>[j,k] * C<6,6>[k,l] * D<6,6>[l,m] * E<6,6>[m,n] * x[n]",
        "e[m] = E<6,6>[m,n] * x[n]; d[l] = D<6,6>[l,m] * e[m]; c[k] = C<6,6>[k,l] * d[l];"
        "b[j] = B<6,6>[j,k] * c[k]; Y[i] = A<6,6>[i,j] * b[j]",
    ),
    "separable filter": (
        "Y[p,q] = X<M,N>[p+r,q+s] * u<7>[r] * v<7>[s]",
        "T[h,q] = X<M,N>[h,q+s] * v<7>[s]; Y[p,q] = T[p+r,q] * u<7>[r]",
    ),
    "box filter": (
        "Y<M,N>[p,q] = sum[r in 0:11, s in 0:11](pad(X<M,N>[p+r-5,q+s-5], 0))",
        "T<34,N>[h,q] = sum[s in 0:11](pad(X<M,N>[h-5,q+s-5], 0));"
        "Y<M,N>[p,q] = sum[r in 0:11](T[p+r,q])",
    ),
    "box filter without padding": (
        "Y[p,q] = sum[r in 0:9, s in 0:9](X<M,N>[p+r,q+s])",
        "T[h,q] = sum[s in 0:9](X<M,N>[h,q+s]); Y[p,q] = sum[r in 0:9](T[p+r,q])",
    ),
    "transposes": (
        "T[i,j] = X<M,N>[j,i]; U[i,j] = T[j,i]; Y[i,j] = U[i,j] + 1",
        "Y[i,j] = X<M,N>[i,j] + 1",
    ),
    "reshapes": (
        "F<480>[k] = X<M,N>[k//20, k%20]; G<M,N>[i,j] = F[20*i+j]; Y[i,j] = 2 * G[i,j]",
        "Y[i,j] = 2 * X<M,N>[i,j]",
    ),
    "slices and broadcasts": (
        "B<M,N>[i,j] = x<M>[i]; S<8,N>[i,j] = B[2*i+1,j]; Y<4>[i] = S[i+2,3]",
        "Y<4>[i] = x<M>[2*i+5]",
    ),
    "subexpression under other names": (
        "P[i,j] = A<M,K>[i,k] * B<K,N>[k,j]; Q[q,p] = B[r,q] * A[p,r]; Y[i,j] = P[i,j] / Q[j,i]",
        "P[i,j] = A<M,K>[i,k] * B<K,N>[k,j]; Y[i,j] = P[i,j] / P[i,j]",
    ),
    "computed operand": (
        "Y[i,j] = sum[k](tanh(A<M,K>[i,k]) * B<K,N>[k,j])",
        "T[i,k] = tanh(A<M,K>[i,k]); Y[i,j] = T[i,k] * B<K,N>[k,j]",
    ),
    "computed window": (
        "Y[c,p] = sum[r](relu(X<M,N>[c,p+r] + b[c]) * F<M,7>[c,r])",
        "T[c,p] = relu(X<M,N>[c,p] + b[c]); Y[c,p] = T[c,p+r] * F<M,7>[c,r]",
    ),
    "shifted function": (
        "Y[i] = exp(X<M>[i+1]) - exp(X[i])",
        "E[i] = exp(X<M>[i]); Y[i] = E[i+1] - E[i]",
    ),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_a_formula_costs_no_more_than_its_best_spelling(name):
    formula, by_hand = (read_program(text) for text in FORMULAS[name])
    formula, by_hand = (
        bind_sizes(each, {size: SIZES[size] for size in each.sizes}) for each in (formula, by_hand)
    )
    assert operations(checked(formula)) <= operations(by_hand) < operations(formula)
    checked(step(formula))
