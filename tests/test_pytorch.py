"""Kernels as PyTorch operators, against the same operators written in PyTorch."""

import copy
import json
import pickle
import sys

import numpy as np
import pytest
from python_process import output_of, start_python

import autograd_compiler as ac

torch = pytest.importorskip("torch")
assert_close = torch.testing.assert_close

# It has a costly intermediate, so the forward pass saves a value that is not an output.
LAYER = "H[n,o] = X[n,i] * W[o,i]; Y[n,o] = sin(H[n,o]) * H[n,o]"


def native(x, w):
    return torch.sin(x @ w.T) * (x @ w.T)


@pytest.fixture(scope="module")
def k():
    return ac.kernel(LAYER, tuned=False)


def operands(dtype=torch.float64, grad=True, rows=3):
    generator = torch.Generator().manual_seed(rows)
    drawn = (torch.randn(shape, generator=generator) / 3 for shape in ((rows, 16), (2, 16)))
    return tuple(tensor.to(dtype).requires_grad_(grad) for tensor in drawn)


def value_and_gradients(function, *inputs):
    value = function(*inputs)
    return value, torch.autograd.grad(value.sum(), [x for x in inputs if x.requires_grad])


def test_value_and_gradients_on_the_tuned_path():
    tuned, inputs = ac.kernel(LAYER), operands(torch.float32, rows=37)
    assert_close(value_and_gradients(tuned, *inputs), value_and_gradients(native, *inputs))


def test_gradcheck_in_both_modes_and_to_second_order(k):
    assert torch.autograd.gradcheck(k, operands(), check_forward_ad=True)
    assert torch.autograd.gradgradcheck(k, operands(), check_fwd_over_rev=True)


def test_strided_broadcast_and_lazy_tensors(k):
    x, w = operands()
    negated = torch.complex(x, -x).conj().imag
    for odd in (x.T.contiguous().T, x[:1].expand(3, 16), x.repeat(1, 2)[:, ::2], negated):
        assert_close(value_and_gradients(k, odd, w), value_and_gradients(native, odd, w))


def test_contiguous_inputs_are_not_copied_and_only_needed_gradients_are_computed(k, monkeypatch):
    from autograd_compiler.frontends import torch_run

    calls = []

    def spying(operation):
        runner = torch_run._Runner(operation)
        dispatch = runner.dispatch
        runner.dispatch = lambda *args: (
            calls.append((operation.program, args[2])) or dispatch(*args)
        )
        return runner

    monkeypatch.setattr(torch_run, "_runner", spying)
    x, w = operands()
    assert_close(value_and_gradients(k, x.detach(), w), value_and_gradients(native, x.detach(), w))
    (forward, addresses), (backward, _) = calls
    assert addresses == (x.data_ptr(), w.data_ptr())
    assert [tensor.name for tensor in backward.outputs] == ["dW"]
    assert "W" not in [tensor.name for tensor in backward.inputs]  # so H was not computed again
    with torch.no_grad():
        assert not k(x, w).requires_grad
    assert len(forward.outputs) > len(calls[-1][0].outputs) == 1


def total(function):
    return lambda x, w: (function(x, w) ** 2).sum()


func = torch.func
TRANSFORMS = {
    "grad": lambda f, x, w: func.grad(total(f), (0, 1))(x, w),
    "jvp": lambda f, x, w: func.jvp(f, (x, w), (x * x, w * w)),
    "vmap": lambda f, x, w: func.vmap(f, (1, None))(torch.stack([x, 2 * x], 1), w),
    "vmap of vmap": lambda f, x, w: func.vmap(func.vmap(f, (0, None)), (None, 0))(
        torch.stack([x, 2 * x]), torch.stack([w, -w, w * w])
    ),
    "vmap of grad": lambda f, x, w: func.vmap(func.grad(total(f), 1), (0, None))(
        torch.stack([x, 2 * x]), w
    ),
    "grad of vmap": lambda f, x, w: func.grad(total(func.vmap(f, (0, None))))(
        torch.stack([x, 2 * x]), w
    ),
    "grad of grad": lambda f, x, w: func.grad(lambda x: func.grad(total(f), 1)(x, w).sum())(x),
    "jvp of jvp": lambda f, x, w: func.jvp(
        lambda w: func.jvp(lambda w: f(x, w), (w,), (w * w,))[1], (w,), (w + 1,)
    ),
    "grad of jvp": lambda f, x, w: func.grad(
        lambda w: func.jvp(lambda w: f(x, w), (w,), (w * w,))[1].sum()
    )(w),
    "vjp after its transform": lambda f, x, w: torch.no_grad()(func.vjp(f, x, w)[1])(x @ w.T),
    "vectorised jacobian": lambda f, x, w: torch.autograd.functional.jacobian(
        f, (x, w), vectorize=True
    ),
    "hessian": lambda f, x, w: func.hessian(total(f), 1)(x, w),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_torch_func(k, name):
    inputs = operands(grad=False)
    assert_close(TRANSFORMS[name](k, *inputs), TRANSFORMS[name](native, *inputs))


class Layer(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.weight = function, torch.nn.Parameter(operands()[1].detach())

    def forward(self, x):
        return self.function(x, self.weight) + 1


def test_compile_as_one_graph_with_changing_sizes():
    from torch._dynamo.testing import CompileCounterWithBackend

    graphs = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(Layer(ac.kernel(LAYER, tuned=False)), fullgraph=True, backend=graphs)
    for rows in (3, 4, 5, 6):
        x = operands(rows=rows)[0]
        assert_close(value_and_gradients(compiled, x), value_and_gradients(Layer(native), x))
    assert graphs.frame_count == 2


def test_compile_keeps_a_size_keyword_symbolic():
    from torch._dynamo.testing import CompileCounterWithBackend

    graphs, stretch = CompileCounterWithBackend("aot_eager"), ac.kernel("Y<M>[i] = X<N>[i*N//M]")
    doubled = torch.compile(lambda x: stretch(x, M=2 * len(x)), fullgraph=True, backend=graphs)
    for length in (3, 4, 5, 6):
        x = torch.rand(length)
        assert_close(doubled(x), x.repeat_interleave(2))
    assert graphs.frame_count == 2
    assert_close(stretch(x, M=torch.tensor(6)), x)


def test_a_strided_tensor_that_outlives_a_transform_keeps_its_history():
    escaped, x = [], torch.arange(4.0, requires_grad=True)
    func.grad(lambda v: escaped.append(v[::2]) or v.sum())(x)
    ac.kernel("y = 3 * X[i]", tuned=False)(escaped[0]).backward()
    assert x.grad.tolist() == [3, 0, 3, 0]


def test_compile_a_transform_with_dynamic_shapes(k):
    compiled = torch.compile(func.grad(total(k)), fullgraph=True, dynamic=True, backend="aot_eager")
    inputs = operands(grad=False)
    assert_close(compiled(*inputs), func.grad(total(native))(*inputs))


def test_compile_with_inductor_keywords_and_numbers():
    scale = ac.kernel("Y[i,j] = X[j,i] * s", tuned=False)
    compiled = torch.compile(lambda x, s: scale(s=s, X=x), fullgraph=True)
    x = operands(grad=False)[0]
    for s in (2.0, 3.0):
        assert_close(compiled(x, s), s * x.T)


def test_a_traced_graph_calls_the_kernel(k):
    from torch.fx.experimental.proxy_tensor import make_fx

    graph = make_fx(lambda x, w: k(x, w))(*(tensor + 1 for tensor in operands(grad=False)))
    assert_close(value_and_gradients(graph, *operands()), value_and_gradients(native, *operands()))


def test_a_module_is_pickled_and_copied(k):
    x = operands()[0]
    for twin in (pickle.loads(pickle.dumps(Layer(k))), copy.deepcopy(Layer(k))):
        assert_close(twin(x), Layer(native)(x))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_types_compute_in_float32(k, dtype):
    def in_float32(x, w):
        return native(x.float(), w.float()).to(dtype)

    inputs = operands(dtype)
    assert_close(value_and_gradients(k, *inputs), value_and_gradients(in_float32, *inputs))


def test_indices_numbers_arrays_and_several_outputs():
    text = "Y[n,d] = E[ids[n],d] * s; top[n] = argmax[d](Y[n,d]); unused[n] = exp(Y[n,0])"
    look = ac.kernel(text, outputs=["Y", "top", "unused"], tuned=False)
    table, ids = operands()[0], torch.tensor([2, 0, 2], dtype=torch.int32)
    for given in (ids, np.array([2, 0, 2])):
        got = value_and_gradients(lambda e: look(e, given, 0.1)[0], table)  # noqa: B023
        assert_close(got, value_and_gradients(lambda e: e[ids] * 0.1, table), rtol=1e-12, atol=0)
    assert_close(look(table, ids, 1)[1], table[ids].argmax(1))
    with pytest.raises(ac.ArgumentError, match=r"ids\[0\] is 3"):
        look(table, ids + 1, 1)
    with pytest.raises(ac.ArgumentError, match="must hold integers"):
        look(table, ids.float(), 1)


def test_an_unused_output_adds_no_nan():
    both = ac.kernel("P[i] = X[i] ** 3; Q[i] = log(X[i])", ["P", "Q"], tuned=False)
    x = torch.tensor([0.0, 2.0], requires_grad=True)
    (first,) = torch.autograd.grad(both(x)[0].sum(), x, create_graph=True)
    assert_close((first, *torch.autograd.grad(first.sum(), x)), (3 * x**2, 6 * x))
    assert_close(value_and_gradients(lambda x: both(x + 1)[1], x)[1], (1 / (x + 1),))


def test_an_unsigned_index_does_not_wrap():
    look, table = ac.kernel("Y[n] = E<7>[ids[n] % 7]", tuned=False), torch.arange(7.0)
    assert look(table, torch.tensor([2**63 - 2], dtype=torch.uint64)) == (2**63 - 2) % 7
    with pytest.raises(ac.ArgumentError, match="does not fit"):
        look(table, torch.tensor([2**64 - 1], dtype=torch.uint64))


def test_clear_errors(k):
    x, w = operands()
    k(x, w)
    with pytest.raises(ac.ArgumentError, match="`W` is on the device meta"):
        k(x, w.to("meta"))
    with pytest.raises(ac.ArgumentError, match="NumPy arrays only"):
        k(x, w, out=x)
    with pytest.raises(ac.ArgumentError, match="16"):
        k(x, w[:, 1:])
    with pytest.raises(ac.ArgumentError, match="use torch.compile"):
        torch.jit.trace(lambda x, w: k(x, w), (x, w))
    y = k(x, w)
    x.data = x.data[:1]
    with pytest.raises(ac.ArgumentError, match="shape of `X`"):
        y.sum().backward()


def test_set_num_threads():
    exp, x = ac.kernel("Y[i] = exp(X[i])"), torch.zeros(1 << 20)
    before = torch.get_num_threads()
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            assert exp(x).sum() == len(x)
            (operation,) = exp._operator.known.values()
            library = operation.variants.function("float").library
            if not hasattr(library, "omp_get_max_threads"):
                pytest.skip("the compiler has no OpenMP")
            assert library.omp_get_max_threads() == threads
    finally:
        torch.set_num_threads(before)


def test_distributed_training_ends_on_the_weights_of_one_process(tmp_path):
    script = f"""
        import os, torch
        import torch.distributed as dist
        rank = int(os.environ["RANK"])
        dist.init_process_group("gloo", os.environ["STORE"], rank=rank, world_size=2)
        x, w = torch.load(os.environ["DATA"])
        layer = ac.kernel("{LAYER}", tuned=False)

        class Model(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.w = torch.nn.Parameter(w)

            def forward(self, x):
                return layer(x, self.w)

        model = torch.nn.parallel.DistributedDataParallel(Model())
        optimiser = torch.optim.SGD(model.parameters(), lr=0.5)
        for _ in range(5):
            optimiser.zero_grad()
            (model(x[rank::2]) - 1).square().mean().backward()
            optimiser.step()
        print(model.module.w.tolist())
        dist.destroy_process_group()
    """
    x, w = operands(grad=False, rows=8)
    torch.save((x, w), tmp_path / "data")
    shared = {
        "STORE": (tmp_path / "store").as_uri(),
        "DATA": tmp_path / "data",
        "XDG_CACHE_HOME": tmp_path / "cache",
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    }
    processes = [start_python(script, RANK=rank, **shared) for rank in range(2)]
    for _ in range(5):
        w = w - 0.5 * func.grad(lambda w: (native(x, w) - 1).square().mean())(w)
    for process in processes:
        assert_close(torch.tensor(json.loads(output_of(process)), dtype=w.dtype), w)
