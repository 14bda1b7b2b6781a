"""Sixteen operators that are measured but never tuned on, to show whether the speed is general.

If one is slow, mend the mechanism at fault and replace it here with a new one.
"""

from benchmarks.workload import Workload, within

# fmt: off
WORKLOADS = [
    Workload(
        "gram_float64", "dense",
        "G[i,j] = A[n,i] * B[n,j];",
        20011, lambda n: {"A": (n, 53), "B": (n, 71), "G": (53, 71)},
        3 * 20011 * 53 * 71, dtype="float64",
    ),
    Workload(
        "rgb_stem_nhwc", "dense",
        "Y<N,H//2,W//2,K>[n,p,q,k] = pad(X<N,H,W,C>[n,2*p+r-3,2*q+s-3,c], 0.0) * F[r,s,c,k];",
        1, lambda n: {"X": (n, 224, 224, 3), "F": (7, 7, 3, 64), "Y": (n, 112, 112, 64)},
        3 * 112 * 112 * 64 * 147,
    ),
    Workload(
        "dilated_conv1d", "dense",
        "Y[n,k,t] = X[n,c,t+4*r] * F[k,c,r];",
        3, lambda n: {"X": (n, 80, 2019), "F": (112, 80, 5), "Y": (n, 112, 2003)},
        3 * 3 * 112 * 2003 * 80 * 5,
    ),
    Workload(
        "layer_norm", "stream",
        "m[n] = sum[d](X<N,D>[n,d]) / D; r[n] = rsqrt(sum[d]((X[n,d] - m[n]) ** 2) / D + 1e-5);"
        " Y[n,d] = (X[n,d] - m[n]) * r[n] * g[d] + b[d];",
        7001, lambda n: {"X": (n, 389), "g": (389,), "b": (389,), "Y": (n, 389)},
    ),
    Workload(
        "batch_norm", "stream",
        "m[c] = sum[n,p](X<N,P,C>[n,p,c]) / (N * P);"
        " r[c] = rsqrt(sum[n,p]((X[n,p,c] - m[c]) ** 2) / (N * P) + 1e-5);"
        " Y[n,p,c] = (X[n,p,c] - m[c]) * r[c] * g[c] + b[c];",
        24, lambda n: {"X": (n, 2500, 40), "g": (40,), "b": (40,), "Y": (n, 2500, 40)},
    ),
    Workload(
        "channels_last", "stream",
        "Y[n,h,w,c] = X[n,c,h,w];",
        6, lambda n: {"X": (n, 67, 83, 89), "Y": (n, 83, 89, 67)},
    ),
    Workload(
        "gated_silu", "stream",
        "Y<N,D//2>[n,d] = X<N,D>[n,d] * sigmoid(X[n,d]) * X[n,d+D//2];",
        1021, lambda n: {"X": (n, 2 * 1500), "Y": (n, 1500)},
    ),
    Workload(
        "embedding_bag", "stream",
        "Y[n,d] = E[ids[n,k],d] * w[n,k];",
        4096, lambda n: {"E": (30011, 72), "ids": (n, 11), "w": (n, 11), "Y": (n, 72)},
        3 * 4096 * 11 * 72, integers={"ids": "E"},
    ),
    Workload(
        "depthwise3d", "custom",
        "Y<N,C,D,H,W>[n,c,o,p,q] = pad(X<N,C,D,H,W>[n,c,o+t-1,p+r-1,q+s-1], 0.0) * F[c,t,r,s];",
        1, lambda n: {"X": (n, 24, 17, 41, 43), "F": (24, 3, 3, 3), "Y": (n, 24, 17, 41, 43)},
        3 * 24 * 17 * 41 * 43 * 27,
    ),
    Workload(
        "grey_dilation", "custom",
        "Y[c,p,q] = max[r,s](X[c,p+r,q+s] + F[c,r,s]);",
        3, lambda n: {"X": (n, 311, 405), "F": (n, 5, 5), "Y": (n, 307, 401)},
        3 * 307 * 401 * 25,
    ),
    Workload(
        "chamfer", "custom",
        "Y[b,i] = min[j](sum[d]((P[b,i,d] - Q[b,j,d]) ** 2));",
        2, lambda n: {"P": (n, 1499, 3), "Q": (n, 2003, 3), "Y": (n, 1499)},
        2 * 1499 * 2003 * 4,
    ),
    Workload(
        "log_matmul", "custom",
        "C[b,i,j] = logsumexp[k](A[b,i,k] + B[b,j,k]);",
        5, lambda n: {"A": (n, 97, 113), "B": (n, 101, 113), "C": (n, 97, 101)},
        3 * 5 * 97 * 101 * 113,
    ),
    Workload(
        "locally_connected", "custom",
        "Y[n,t,k] = X[n,2*t+r,c] * F[t,k,r,c];",
        19, lambda n: {"X": (n, 1003, 12), "F": (499, 20, 7, 12), "Y": (n, 499, 20)},
        3 * 19 * 499 * 20 * 84,
    ),
    Workload(
        "neighbour_distances", "custom",
        "Y[n,k] = sqrt(sum[d]((Q[n,d] - X[ids[n,k],d]) ** 2) + 1e-6);",
        5003, lambda n: {"Q": (n, 48), "X": (4001, 48), "ids": (n, 20), "Y": (n, 20)},
        3 * 5003 * 20 * 48, integers={"ids": "X"},
    ),
    Workload(
        "small_attention", "tiny",
        "S[h,i,j] = Q[i,h,d] * K[j,h,d] * 0.25; m[h,i] = max[j](S[h,i,j]);"
        " E[h,i,j] = exp(S[h,i,j] - m[h,i]);"
        " Y[i,h,d] = sum[j](E[h,i,j] * V[j,h,d]) / sum[j](E[h,i,j]);",
        3, lambda n: dict.fromkeys("QKVY", (11, n, 16)),
        6 * 3 * 11 * 11 * 16,
    ),
    Workload(
        "logistic_float64", "tiny",
        "z[n] = X<N,D>[n,d] * w[d]; loss = sum[n](log1p(exp(-y[n] * z[n]))) / N;",
        101, lambda n: {"X": (n, 13), "w": (13,), "y": (n,), "loss": ()},
        2 * 101 * 13, frozen=("X", "y"), ranges=within(0.5, "w"), dtype="float64",
    ),
]
