"""Kernels with every size fixed, one for each way in which a derivative can go wrong."""

import numpy as np

KERNELS = {
    "functions": (
        "Y<5>[i] = exp(A[i])*log(B[i]) + log1p(A[i])/sqrt(B[i]) - expm1(A[i])*rsqrt(B[i])"
        " + sin(A[i])*cos(B[i]) + tanh(A[i])*sigmoid(B[i]) + erf(A[i] - B[i]) + atan2(A[i], -B[i])"
    ),
    "powers": "Y<5>[i] = A[i]**B[i] + A[i]**2 + A[i]**-1.5 + 2**B[i] + A[i]**i + B[i]**1 + A[i]**0",
    "kinks": (
        "Y<9>[i] = abs(A[i] - B[i])*relu(A[i] - 1) + max(A[i], B[i])*min(A[i], 1)"
        " + clamp(A[i], B[i] - 0.2, C[i])**2 + (3*A[i]) % B[i] + floor(A[i])*(B[i] // 0.3)"
    ),
    "many branches": (
        "Y<9>[i] = "
        + " + ".join(f"select(B[i] > {n / 4}, {n}*log(A[i] - 0.1), 0)" for n in range(2, 8))
    ),
    "strided convolution": "Y<2,3>[k,p] = pad(X<2,6>[c,2*p+r-1], 0.0)**2 * F<2,2,3>[k,c,r]",
    "wide stride": "Y<3>[p] = X<23>[5*p+r] * W<12>[r]",
    "clamped": "Y<4,5>[p,q] = X<4,5>[min(max(p+r-1,0),3), min(max(q+s-1,0),4)] * F<3,3>[r,s]",
    "border named like a gradient": (
        "Y<8>[p] = X<8>[clamp(p+r-1,0,7)] * dX<8>[clamp(p+r-1,0,7)] * tX<8>[clamp(p+r-1,0,7)]"
        " * F<3>[r]"
    ),
    "diagonal": "Y<3>[i] = A<3,3>[i,i] * A[i,k] * A[2-i,0]",
    "arithmetic on the left": "Y<7>[2*j+k] = W<3>[j] * H<3>[k]",
    "hidden index": "Y<4>[i] = X<4>[i] * sum[i](X[i]**2) / sum[k](X[k] * sum[k](X[k]))",
    "reassignment": "A<3,3>[i,j] = A[j,i] * B<3>[j]; A[i,j] = A[i,j] * A[j,j]",
    "reassignment to a new shape": "A[i,j] = A[j,i] * B<2,3>[i,j]",
    "layers": "H[n,o] = tanh(sum[i](X<3,4>[n,i]*W<2,4>[o,i]) + b[o]); L = sum[n,o](H[n,o]**2) / 6",
    "nested sums": "Y[i] = sum[j](exp(-sum[d]((X<3,2>[i,d] - Z<4,2>[j,d])**2)) * b[j])",
    "guarded sum": "Y<5>[i] = select(i >= 1, sqrt(sum[k](X<5,3>[i-1,k])), s)",
    "empty range": "Y<4>[i] = sum[k in 0:i](W<4>[k] * tanh(sum[d](X<3,2>[i-1,d])))",
    "triangle": "Y<4>[i] = sum[j in 0:i+1](tanh(sum[d](Q<4,2>[i,d] * K<4,2>[j,d])))",
    "band": "Y<7>[i] = logsumexp[j in max(0,i-2):i+1](sum[d](Q<7,2>[i,d] * K<7,2>[j,d]))",
    "short ranges": "Y<6>[i] = sum[j in i:4](X<4>[j]) + sum[j in 2:i](W<6>[i] * V<6>[j])",
    "sliding range": "Y<4>[i] = sum[j in i:i+3](X<6>[j] * W<4,6>[i,j])",
    "softmax": (
        "m[n] = max[d](X<2,4>[n,d]); E[n,d] = exp(X[n,d] - m[n]); Y[n,d] = E[n,d] / sum[e](E[n,e])"
    ),
    "pooling": "Y<2,3>[p,q] = max[r in 0:3, s in 0:3](pad(X<4,6>[2*p+r-1, 2*q+s-1], -inf))",
    "wide maximum": "Y<2>[n] = 2 * min[i,j](X<2,9,8>[n,i,j] * W<8>[j])",
    "triangular maximum": "Y = max[i in 0:4, j in 0:i](X<4,4>[i,j] * X[j,i])",
    "running maximum": "Y<5>[i] = max[j in 0:i+1](X<5>[j] * W<5>[i-j])",
    "tropical": "C[i,j] = max[k](A<3,4>[i,k] * B<4,2>[k,j])",
    "chamfer": "Y = sum[i](min[j](sqrt(sum[d]((X<3,2>[i,d] - Z<70,2>[j,d])**2))))",
    "reductions in a maximum": (
        "Y = max[i](logsumexp[j](X<3,4>[i,j])*prod[j](X[i,j])*min[j](X[i,j] * sum[k](W<2>[k])))"
    ),
    "maximum that is not stored": "Y = max[i](2 * min[k in 0:6](X<2,3>[i,k//2] * W<6>[k]))",
    "product": "Y<2>[n] = prod[i,j](X<2,3,2>[n,i,j] * W<2>[j])",
    "running product": "Y<4>[i] = prod[j in 1:i+1](X<4>[j])",
    "gather": "Y[n,d] = E<3,2>[ids<5>[n],d]**2 * W<2>[d] + E[ids[4-n],1-d]",
    "scatter": "Y<3>[ids<5>[e]] = X[e]**2 * W<2>[e % 2]",
    "scatter read through a map": "T<3>[ids<5>[e]] = X[e]; Y<6>[i] = T[i//2] * W<6>[i]",
    "cross entropy": "L = sum[n](logsumexp[c](X<4,3>[n,c]) - X[n,ids[n]])",
    "interpolation": "Y[n] = T<4>[int(u<5>[n])]*(1-u[n]+floor(u[n])) + T[int(u[n])+1]*u[n]**2",
    "ragged sum": "Y<3>[i] = tanh(sum[j in 0:ids<3>[i]+1](exp(sum[d](X<3,3,2>[i,j,d]))))",
    "guarded ragged sum": "Y<3>[i] = select(i >= 1, sum[j in ids<2>[i-1]:3](X<3>[j]**2), 0)",
    "reductions in a ragged sum": (
        "Y<3>[i] = sum[j in 0:ids<3>[i]+1](logsumexp[k](X<3,2>[j,k]) * max[k](X[j,k]*X[i,k]))"
    ),
    "argmax": "a[n] = argmax[c](X<3,4>[n,c]); Y[n] = W<4>[a[n]] * X[n,a[n]]",
    "linear recurrence": "scan t { H<5,2>[t,d] = a<5,2>[t,d] * pad(H[t-1,d], 0.0) + x[t,d]; }",
    "recurrent network": (
        "scan t { H<4,3>[t,o] = tanh(sum[i](X<4,2>[t,i]*W<3,2>[o,i])"
        " + sum[k](pad(H[t-1,k], 0.0)*U<3,3>[o,k]) + b[o]); }"
        " Y[t] = H[t,o] * v[o]"
    ),
    "coupled recurrence": (
        "scan t reverse { G<5>[t] = sin(x<5>[t]); P<5>[t] = pad(Q[t+2], s) * G[t];"
        " Q<5>[t] = cos(P[t]) + pad(P[t+1], 1.0); R<5>[t] = P[t] * Q[t]; }"
        " Y = sum[t](R[t]) + Q[0]"
    ),
    "whole past": "scan t { H<5>[t] = tanh(x<5>[t] - sum[s in 0:t](H[s] * w<5>[t-s])); }",
    "halved step": "scan t { H<6>[t] = tanh(x<6>[t] + select(t >= 1, H[t//2] * H[0], 0.0)); }",
    "scatter in a scan": "scan t { H<4,3>[t,ids<5>[e]] = x<4,5>[t,e] * pad(H[t-1,e%3], 1.0); }",
    "gather under a test of the state": (
        "scan t { H<6>[t] = x<6>[t]"
        " * select(pad(H[t-1], 0.0) > 0.5, exp(sum[d](E<3,4>[ids<6>[t],d] * w<4>[d]) / 4), 1); }"
    ),
    "viterbi": (
        "scan t { V<4,3>[t,j] = E<4,3>[t,j] * max[i](pad(V[t-1,i], 1.0) * A<3,3>[i,j]); }"
        " Y = max[j](V[3,j])"
    ),
    "reductions in a scan": (
        "scan t { V<3,2>[t,j] = logsumexp[i](pad(V[t-1,i], 0.0) + A<2,2>[i,j])"
        " * prod[i](tanh(pad(V[t-1,i], 1.0) + E<3,2>[ids<3>[t],i])); }"
    ),
}


def shape_of(tensor):
    return tuple(extent.value for extent in tensor.shape)


def draw(tensors, seed=0):
    """Positive reals, and integers in 0:3."""
    rng = np.random.default_rng(seed)
    return {
        t.name: rng.integers(0, 3, shape_of(t)) if t.integer else rng.uniform(0.4, 1.9, shape_of(t))
        for t in tensors
    }


def real_inputs(program):
    return [tensor.name for tensor in program.inputs if not tensor.integer]
