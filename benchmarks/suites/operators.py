"""The 22 operators that the scheduler is tuned on.

For "dense" ones the peers call a tuned library, "stream" ones are bound by memory, "custom" ones
have no library kernel that suits them, and "tiny" ones are bound by the cost of a call.
"""

from benchmarks.workload import Workload, within

# fmt: off
WORKLOADS = [
    Workload(
        "matmul", "dense",
        "C[i,j] = A[i,k] * B[k,j];",
        1024, lambda n: {"A": (n, 1024), "B": (1024, 1024), "C": (n, 1024)},
        3 * 1024**3,
    ),
    Workload(
        "mttkrp", "dense",
        "A[i,j] = B[i,k,l] * C[k,j] * D[l,j];",
        256, lambda n: {"B": (n, 128, 128), "C": (128, 32), "D": (128, 32), "A": (n, 32)},
        3 * 256 * 128 * 128 * 32,
    ),
    Workload(
        "conv2d", "dense",
        "Y<N,K,H,W>[n,k,p,q] = pad(X<N,C,H,W>[n,c,p+r-1,q+s-1], 0.0) * F[k,c,r,s];",
        16, lambda n: {"X": (n, 64, 28, 28), "F": (64, 64, 3, 3), "Y": (n, 64, 28, 28)},
        3 * 16 * 64 * 28 * 28 * 64 * 9,
    ),
    Workload(
        "conv2d_stride2", "dense",
        "Y<N,K,H//2,W//2>[n,k,p,q] = pad(X<N,C,H,W>[n,c,2*p+r-1,2*q+s-1], 0.0) * F[k,c,r,s];",
        16, lambda n: {"X": (n, 32, 56, 56), "F": (64, 32, 3, 3), "Y": (n, 64, 28, 28)},
        3 * 16 * 64 * 28 * 28 * 32 * 9,
    ),
    Workload(
        "elementwise", "stream",
        "C[i,j] = A[i,j] * B[i,j] + 1.0;",
        2000, lambda n: dict.fromkeys("ABC", (n, 2000)),
    ),
    Workload(
        "transpose", "stream",
        "B[i,j] = A[j,i];",
        2048, lambda n: {"A": (n, 1536), "B": (1536, n)},
    ),
    Workload(
        "pixel_shuffle", "stream",
        "Y<N,C//4,2*H,2*W>[n,c,h,w] = X<N,C,H,W>[n, 4*c + 2*(h%2) + w%2, h//2, w//2];",
        8, lambda n: {"X": (n, 64, 80, 80), "Y": (n, 16, 160, 160)},
    ),
    Workload(
        "broadcast", "stream",
        "Y[n,c,p] = X[n,c,p] * g[c] + b[c];",
        32, lambda n: {"X": (n, 128, 784), "g": (128,), "b": (128,), "Y": (n, 128, 784)},
    ),
    Workload(
        "blur", "stream",
        "A[i,j] = sum[r in 0:3, s in 0:3](B[i+r,j+s]) / 9.0;",
        2000, lambda n: {"B": (n + 2, 2002), "A": (n, 2000)},
    ),
    Workload(
        "rmsnorm", "stream",
        "r[n] = rsqrt(sum[d](X<N,D>[n,d] ** 2) / D + 1e-6); Y[n,d] = X[n,d] * r[n] * g[d];",
        2048, lambda n: {"X": (n, 1024), "g": (1024,), "Y": (n, 1024)},
    ),
    Workload(
        "softmax", "stream",
        "m[n] = max[d](X[n,d]); E[n,d] = exp(X[n,d] - m[n]); Y[n,d] = E[n,d] / sum[e](E[n,e]);",
        2048, lambda n: dict.fromkeys("XY", (n, 1000)),
    ),
    Workload(
        "depthwise", "custom",
        "Y<N,C,H,W>[n,c,p,q] = pad(X<N,C,H,W>[n,c,p+r-3,q+s-3], 0.0) * F[c,r,s];",
        8, lambda n: {"X": (n, 96, 56, 56), "F": (96, 7, 7), "Y": (n, 96, 56, 56)},
        3 * 8 * 96 * 56 * 56 * 49,
    ),
    Workload(
        "correlation", "custom",
        "Y<N,9,9,H,W>[n,u,v,p,q] = A<N,C,H,W>[n,c,p,q] * pad(B[n,c,p+u-4,q+v-4], 0.0);",
        2, lambda n: {"A": (n, 64, 48, 64), "B": (n, 64, 48, 64), "Y": (n, 9, 9, 48, 64)},
        3 * 2 * 81 * 48 * 64 * 64,
    ),
    Workload(
        "involution", "custom",
        "Y<N,G,C,H,W>[n,g,c,p,q] = pad(X[n,g,c,p+r-2,q+s-2], 0.0) * F[n,g,r,s,p,q];",
        8, lambda n: {"X": (n, 4, 16, 56, 56), "F": (n, 4, 5, 5, 56, 56), "Y": (n, 4, 16, 56, 56)},
        3 * 8 * 64 * 56 * 56 * 25,
    ),
    Workload(
        "capsule_conv", "custom",
        "Y[n,p,q,k,a,b] = X[n,p+r,q+s,c,a,m] * F[k,c,r,s,m,b];",
        4, lambda n: {
            "X": (n, 16, 16, 16, 4, 4), "F": (16, 16, 3, 3, 4, 4), "Y": (n, 14, 14, 16, 4, 4),
        },
        3 * 4 * 14 * 14 * 256 * 9 * 64,
    ),
    Workload(
        "l1_distance", "custom",
        "D[i,j] = sum[k](abs(X[i,k] - W[j,k]));",
        1024, lambda n: {"X": (n, 128), "W": (256, 128), "D": (n, 256)},
        3 * 1024 * 256 * 128,
    ),
    Workload(
        "rbf_sum", "custom",
        "Y[i] = sum[j](exp(-sum[d]((X[i,d] - Z[j,d]) ** 2)) * b[j]);",
        3000, lambda n: {"X": (n, 3), "Z": (3000, 3), "b": (3000,), "Y": (n,)},
        3000 * 3000 * (3 * 3 + 2),
    ),
    Workload(
        "tropical_matmul", "custom",
        "C[i,j] = max[k](A[i,k] + B[k,j]);",
        256, lambda n: {"A": (n, 256), "B": (256, 256), "C": (n, 256)},
        256**3,
    ),
    Workload(
        "local_attention", "custom",
        "S<B,T,33>[b,i,w] = Q<B,T,D>[b,i,d] * K[b,i+w,d] * 0.125;"
        " m[b,i] = max[w](S[b,i,w]); E[b,i,w] = exp(S[b,i,w] - m[b,i]);"
        " Y[b,i,d] = sum[w](E[b,i,w] * V[b,i+w,d]) / sum[w](E[b,i,w]);",
        8, lambda n: {
            "Q": (n, 1024, 64), "K": (n, 1056, 64), "V": (n, 1056, 64), "Y": (n, 1024, 64),
        },
        6 * 8 * 1024 * 33 * 64,
    ),
    Workload(
        "small_matmul", "tiny",
        "A[i,j] = B[i,k] * C[k,j];",
        16, lambda n: {"B": (n, 32), "C": (32, 32), "A": (n, 32)},
        3 * 16 * 32 * 32,
    ),
    Workload(
        "small_conv2d", "tiny",
        "A[n,k,p,q] = B[n,c,p+r,q+s] * C[k,c,r,s];",
        2, lambda n: {"B": (n, 16, 7, 7), "C": (8, 16, 3, 3), "A": (n, 8, 5, 5)},
        3 * 2 * 8 * 25 * 16 * 9,
    ),
    Workload(
        "autoencoder", "tiny",
        "H1[n,o] = tanh(sum[i](X<N,D>[n,i] * W1[o,i]) + b1[o]);"
        " H2[n,o] = relu(sum[i](H1[n,i] * W2[o,i]) + b2[o]);"
        " H3[n,o] = tanh(sum[i](H2[n,i] * W3[o,i]) + b3[o]);"
        " R[n,o] = H3[n,i] * W4[o,i] + b4[o];"
        " loss = sum[n,o]((R[n,o] - X[n,o]) ** 2) / (N * D);",
        32, lambda n: {
            "X": (n, 32), "W1": (32, 32), "b1": (32,), "W2": (16, 32), "b2": (16,),
            "W3": (16, 16), "b3": (16,), "W4": (32, 16), "b4": (32,), "loss": (),
        },
        32 * (2 * 1024 + 3 * (512 + 256 + 512)),
        frozen=("X",), ranges=within(0.3, "W1 W2 W3 W4"),
    ),
]
