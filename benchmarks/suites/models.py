"""Whole training steps (loss, gradients and descent), and a selective scan with its gradients."""

from benchmarks.workload import Workload, within

_CROSS_ENTROPY = "loss = sum[n](logsumexp[c](Z<N,10>[n,c]) - Z[n,labels[n]]) / N;"

# fmt: off
WORKLOADS = [
    Workload(
        "mlp", "model",
        """
        H1[n,o] = relu(sum[i](X[n,i] * W1[o,i]) + b1[o]);
        H2[n,o] = relu(sum[i](H1[n,i] * W2[o,i]) + b2[o]);
        Z[n,o] = H2[n,i] * W3[o,i] + b3[o];
        """ + _CROSS_ENTROPY,
        64, lambda n: {
            "X": (n, 784), "W1": (128, 784), "b1": (128,), "W2": (64, 128), "b2": (64,),
            "W3": (10, 64), "b3": (10,), "labels": (n,), "loss": (),
        },
        64 * (2 * 784 * 128 + 3 * (128 * 64 + 640)),
        frozen=("X",), ranges=within(0.08, "W1 b1 W2 b2 W3 b3"), integers={"labels": "b3"},
        trains=True,
    ),
    Workload(
        "cnn", "model",
        """
        C1<N,8,28,28>[n,k,p,q] = pad(X[n,c,p+r-1,q+s-1], 0.0) * F1[k,c,r,s] + b1[k];
        P1[n,k,p,q] = max[r in 0:2, s in 0:2](relu(C1[n,k,2*p+r,2*q+s]));
        C2<N,16,14,14>[n,k,p,q] = pad(P1[n,c,p+r-1,q+s-1], 0.0) * F2[k,c,r,s] + b2[k];
        P2[n,k,p,q] = max[r in 0:2, s in 0:2](relu(C2[n,k,2*p+r,2*q+s]));
        Z[n,o] = P2[n,k,p,q] * W<10,784>[o,49*k+7*p+q] + b3[o];
        """ + _CROSS_ENTROPY,
        64, lambda n: {
            "X": (n, 1, 28, 28), "F1": (8, 1, 3, 3), "b1": (8,), "F2": (16, 8, 3, 3), "b2": (16,),
            "W": (10, 784), "b3": (10,), "labels": (n,), "loss": (),
        },
        64 * (2 * 784 * 72 + 3 * (196 * 1152 + 7840)),
        frozen=("X",), ranges=within(0.2, "F1 b1 F2 b2") | within(0.03, "W b3"),
        integers={"labels": "b3"}, trains=True,
    ),
    Workload(
        "gru", "model",
        """
        I<T,N,3,D>[t,n,g,o] = X[t,n,i] * W[g,o,i] + b[g,o];
        scan t {
            S[t,n,g,o] = pad(H[t-1,n,i], 0.0) * U[g,o,i] + c[g,o];
            R[t,n,o] = sigmoid(I[t,n,0,o] + S[t,n,0,o]);
            K[t,n,o] = sigmoid(I[t,n,1,o] + S[t,n,1,o]);
            H<T,N,D>[t,n,o] = (1 - K[t,n,o]) * tanh(I[t,n,2,o] + R[t,n,o] * S[t,n,2,o])
                + K[t,n,o] * pad(H[t-1,n,o], 0.0);
        }
        Z[n,o] = H[T-1,n,i] * V[o,i] + e[o];
        """ + _CROSS_ENTROPY,
        32, lambda n: {
            "X": (50, n, 32), "W": (3, 64, 32), "b": (3, 64), "U": (3, 64, 64), "c": (3, 64),
            "V": (10, 64), "e": (10,), "labels": (n,), "loss": (),
        },
        50 * 32 * 192 * (2 * 32 + 3 * 64),
        frozen=("X",), ranges=within(0.125, "W b U c V e"), integers={"labels": "e"}, trains=True,
    ),
    Workload(
        "selective_scan", "model",
        """
        scan t {
            H[b,t,d,s] = exp(step[b,t,d] * A[d,s]) * pad(H[b,t-1,d,s], 0.0)
                + step[b,t,d] * B[b,t,s] * X[b,t,d];
        }
        Y[b,t,d] = H[b,t,d,s] * C[b,t,s] + D[d] * X[b,t,d];
        """,
        4, lambda n: {
            "step": (n, 256, 128), "A": (128, 16), "B": (n, 256, 16), "X": (n, 256, 128),
            "C": (n, 256, 16), "D": (128,), "Y": (n, 256, 128),
        },
        10 * 4 * 256 * 128 * 16, ranges={"step": (0.001, 0.1), "A": (-16, -1)},
    ),
]
