"""Parameters, optimisers and the training loop. PyTorch is the oracle for every update."""

import copy
import io
import pickle
import sys

import numpy as np
import pytest

import autograd_compiler as ac
from autograd_compiler import training
from autograd_compiler.training import CheckpointError, DivergenceError, Parameters, Trainer

# `W` is used twice, and `gain` is a scalar.
TIED = """
    Z[n,h] = X<N,D>[n,d] * W[h,d] + b[h];
    R[n,d] = gain * tanh(Z[n,h]) * W[h,d];
    loss = sum[n,d]((R[n,d] - X[n,d]) ** 2) / N;
"""
DATA = np.random.default_rng(1).normal(size=(50, 7)).astype(np.float32)
FORMATS = ["npz", "safetensors"]


def tied_parameters(**options):
    initial = {"W": training.glorot(5, 7), "b": training.normal(5, std=0.1), "gain": 1.5}
    return Parameters(initial, **options)


def tied_trainer(optimiser=None, seed=0, **options):
    loss = ac.kernel(TIED, tuned=options.get("dtype") is None)
    return Trainer(loss, tied_parameters(**options), optimiser or training.adam(0.01), seed=seed)


def bits(parameters):
    return {name: array.tobytes() for name, array in parameters.items()}


OPTIMISERS = {
    "sgd": (lambda: training.sgd(0.02), "SGD", {"lr": 0.02}),
    "momentum": (lambda: training.momentum(0.02, 0.8), "SGD", {"lr": 0.02, "momentum": 0.8}),
    "nesterov": (
        lambda: training.nesterov(0.02),
        "SGD",
        {"lr": 0.02, "momentum": 0.9, "nesterov": True},
    ),
    "adagrad": (training.adagrad, "Adagrad", {}),
    "adagrad, large epsilon": (
        lambda: training.adagrad(0.1, 0.5),
        "Adagrad",
        {"lr": 0.1, "eps": 0.5},
    ),
    "adam": (training.adam, "Adam", {}),
    "adam, no memory, large epsilon": (
        lambda: training.adam(0.05, 0.0, 0.5, 0.1),
        "Adam",
        {"lr": 0.05, "betas": (0.0, 0.5), "eps": 0.1},
    ),
}


@pytest.mark.parametrize(("dtype", "tolerance"), [(None, 2e-6), (np.float64, 1e-13)])
@pytest.mark.parametrize("name", OPTIMISERS)
def test_every_step_is_pytorchs(name, dtype, tolerance):
    """On the way `b` is frozen and thawed, and the rate is halved."""
    torch = pytest.importorskip("torch")
    ours, their_name, their_settings = OPTIMISERS[name]
    trainer = tied_trainer(ours(), **({"dtype": dtype} if dtype else {}))
    theirs = {n: torch.tensor(array, requires_grad=True) for n, array in trainer.parameters.items()}
    optimiser = getattr(torch.optim, their_name)(theirs.values(), **their_settings)
    w, b, gain = theirs.values()
    for step in range(12):
        if step in (3, 6):
            (trainer.parameters.freeze if step == 3 else trainer.parameters.unfreeze)("b")
            b.requires_grad_(step == 6)
        if step == 8:
            trainer.optimiser.settings["rate"] /= 2
            optimiser.param_groups[0]["lr"] /= 2
        batch = DATA[step : step + 16]
        x = torch.tensor(batch, dtype=w.dtype)
        loss = ((gain * torch.tanh(x @ w.T + b) @ w - x) ** 2).sum() / len(x)
        optimiser.zero_grad(), loss.backward(), optimiser.step()
        assert trainer.step(X=batch) == pytest.approx(loss.item(), rel=tolerance)
        for key, tensor in theirs.items():
            np.testing.assert_allclose(trainer.parameters[key], tensor.detach(), 0, tolerance)


def test_an_optimiser_of_the_users_on_a_long_parameter():
    """Each statement must see the values from before it, although the update is in place."""
    text = "old[i] = p[i]; last[i] = last[i] + old[i]; p[i] = old[i] - rate * g[i] + last[i];"
    start = np.arange(100_003, dtype=np.float32) % 17
    parameters = Parameters({"x": start})
    loss = ac.kernel("loss = sum[i](x[i])")
    trainer = Trainer(loss, parameters, training.Optimiser(text, {"rate": 2}))
    trainer.step(), trainer.step()
    np.testing.assert_array_equal(parameters["x"], 5 * start - 6)


def test_a_step_runs_little_python():
    trainer, calls = tied_trainer(), []
    trainer.step(X=DATA[:16])
    sys.setprofile(lambda frame, event, _: calls.append(frame) if event == "call" else None)
    trainer.step(X=DATA[16:32])
    sys.setprofile(None)
    assert len(calls) <= 3 + len(trainer.parameters)


def test_parameters_depend_on_the_seed_and_their_own_name():
    one = Parameters({"A": training.normal(9), "B": training.normal(9)}, seed=3)
    other = Parameters({"C": training.normal(4), "B": training.normal(9)}, seed=3)
    assert np.array_equal(one["B"], other["B"]) and not np.array_equal(one["A"], one["B"])
    assert not np.array_equal(one["B"], Parameters({"B": training.normal(9)}, seed=4)["B"])


@pytest.mark.parametrize(
    ("initialiser", "mean", "variance"),
    [
        (training.glorot(200, 50, 3), 0, 2 / (600 + 150)),
        (training.he(200, 50, 3), 0, 2 / 150),
        (training.uniform(30_000, bound=3), 0, 3),
        (training.normal(30_000, std=2), 0, 4),
        (training.constant(4, value=2), 2, 0),
    ],
)
def test_initialisers(initialiser, mean, variance):
    values = Parameters({"W": initialiser})["W"]
    assert values.dtype == np.float32 and values.var() == pytest.approx(variance, rel=0.03)
    assert values.mean() == pytest.approx(mean, abs=0.03 * variance**0.5)


def test_parameters_are_shared_by_name_between_kernels():
    trainer = tied_trainer()
    trainer.step(X=DATA[:16])
    trainer.parameters["b"] = np.arange(5)
    encoded = trainer.parameters.run(ac.kernel("Z[n,h] = X[n,d] * W[h,d] + b[h]"), X=DATA)
    np.testing.assert_allclose(encoded, DATA @ trainer.parameters["W"].T + np.arange(5), atol=1e-5)


def test_fit_visits_every_row_once_an_epoch(monkeypatch):
    trainer, seen = tied_trainer(), []
    monkeypatch.setattr(trainer, "step", lambda X, c: seen.append(X.tolist()) or c * X.mean())
    losses = trainer.fit({"X": range(10)}, epochs=2, batch_size=4, constants={"c": 2})
    first, second = sum(seen[:3], []), sum(seen[3:], [])
    assert list(map(len, seen)) == [4, 4, 2] * 2 and losses == pytest.approx([9, 9])
    assert sorted(first) == sorted(second) == list(range(10)) and first != second
    trainer.fit({"X": range(10)}, batch_size=10, shuffle=False, constants={"c": 2})
    assert seen[6:] == [list(range(10))] and trainer.epochs == 3


def test_the_progress_bar_shows_on_a_terminal_only(monkeypatch, capsys):
    tied_trainer().fit({"X": DATA[:32]}, batch_size=16)
    assert capsys.readouterr() == ("", "")
    monkeypatch.setenv("FORCE_COLOR", "1")
    tied_trainer().fit({"X": DATA[:32]}, epochs=2, batch_size=16)
    assert "2 epochs, loss" in capsys.readouterr().err


@pytest.mark.parametrize("stop", [0, 3, 4, 6])  # 3 is just before an epoch's short last batch
@pytest.mark.parametrize("suffix", FORMATS)
def test_a_resumed_run_ends_on_the_same_bits(tmp_path, suffix, stop):
    whole, first_half, resumed = tied_trainer(), tied_trainer(), tied_trainer()
    losses = whole.fit({"X": DATA}, epochs=3, batch_size=16)
    first_half.fit({"X": DATA}, epochs=3, batch_size=16, steps=stop)
    first_half.save(tmp_path / f"run.{suffix}")
    resumed.step(X=DATA[:16])  # must leave no trace
    resumed.load(tmp_path / f"run.{suffix}")
    assert resumed.fit({"X": DATA}, 3 - resumed.epochs, batch_size=16)[-1] == losses[-1] < losses[0]
    assert bits(resumed.parameters) == bits(whole.parameters) and resumed.steps == 12


def test_a_nan_loss_stops_training_and_spoils_nothing():
    trainer, batch = tied_trainer(), DATA[:16].copy()
    trainer.step(X=batch)
    before, batch[3, 3] = bits(trainer.parameters), np.nan
    with pytest.raises(DivergenceError, match=r"(?s)nan at step 2.*already in `X`"):
        trainer.fit({"X": batch}, batch_size=16)
    assert bits(trainer.parameters) == before
    with pytest.raises(DivergenceError):
        tied_trainer(training.sgd(1e3)).fit({"X": DATA[:16]}, epochs=100, batch_size=16)


ROOTS = "loss = a * c + sum[i](sqrt(w[i] * X[i]))"  # finite at 0, where its slope is not


def roots_trainer(optimiser, length=3, dtype=np.float32):
    parameters = Parameters({"a": 1.0, "w": np.ones(length)}, dtype=dtype)
    return Trainer(ac.kernel(ROOTS, tuned=False), parameters, optimiser)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("length", [3, 200_003])
def test_a_nan_gradient_of_a_finite_loss_spoils_nothing(length, dtype):
    trainer, twin = (roots_trainer(training.adam(0.1), length, dtype) for _ in range(2))
    good = np.ones(length)
    trainer.step(c=1, X=good), twin.step(c=1, X=good)
    for place in (0, -1):
        bad = good.copy()
        bad[place] = 0
        with pytest.raises(DivergenceError, match="^the gradient of `w` holds nan at step 2"):
            trainer.step(c=1, X=bad)
    # The optimiser's state is whole too, so the run goes on as if it had skipped those batches.
    trainer.step(c=2, X=good), twin.step(c=2, X=good)
    assert bits(trainer.parameters) == bits(twin.parameters) and trainer.steps == 2


def test_a_huge_gradient_stops_only_an_optimiser_that_it_would_spoil():
    with pytest.raises(DivergenceError, match=r"`a` holds -1e\+20"):
        roots_trainer(training.adam()).step(c=-1e20, X=np.ones(3))
    clamping = roots_trainer(training.Optimiser("p[i] = p[i] - clamp(g[i], -2, 2);", {}))
    clamping.parameters["w"] = [0, 1, 4]
    clamping.step(c=1e20, X=np.ones(3))
    assert (clamping.parameters["a"], *clamping.parameters["w"]) == pytest.approx(
        (-1, -2, 0.5, 3.75)
    )


def test_an_epoch_that_goes_on_with_another_batch_size_stops_at_its_end(monkeypatch):
    trainer, seen = tied_trainer(), []
    monkeypatch.setattr(trainer, "step", lambda X: seen.append(X.tolist()) or 0.0)
    trainer.fit({"X": range(10)}, batch_size=3, steps=1, shuffle=False)
    trainer.fit({"X": range(10)}, epochs=1, batch_size=4, shuffle=False)
    assert seen == [[0, 1, 2], [3, 4, 5, 6], [7, 8, 9]]


@pytest.mark.parametrize("suffix", FORMATS)
def test_files_are_what_other_libraries_read(tmp_path, suffix):
    import safetensors.numpy

    path = tmp_path / f"model.{suffix}"
    values = {"file": np.arange(6.0).reshape(2, 3).T, "gain": np.float32(2), "none": np.zeros(0)}
    Parameters(values).save(path)
    saved = dict(np.load(path)) if suffix == "npz" else safetensors.numpy.load_file(path)
    loaded = Parameters({name: np.zeros_like(array) for name, array in values.items()})
    loaded.load(path)
    for name, array in values.items():
        np.testing.assert_array_equal(saved[name], np.float32(array), strict=True)
        np.testing.assert_array_equal(loaded[name], array)


def test_parameters_load_from_a_trainers_checkpoint(tmp_path):
    trainer, parameters = tied_trainer(), tied_parameters(seed=9)
    trainer.save(tmp_path / "run.npz")
    parameters.load(tmp_path / "run.npz")
    assert bits(parameters) == bits(trainer.parameters)
    with pytest.raises(CheckpointError, match="lacks `training.W.velocity`"):
        tied_trainer(training.momentum(0.1)).load(tmp_path / "run.npz")


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_wrong_name_or_shape_is_named_and_nothing_is_loaded(tmp_path, suffix):
    path, parameters = tmp_path / f"model.{suffix}", tied_parameters()
    Parameters({"W": np.ones((7, 5)), "bias": np.ones(5), "gain": 9}).save(path)
    with pytest.raises(CheckpointError) as caught:
        parameters.load(path)
    for fault in ("lacks `b`", "has 'bias'", "`W` has shape (7, 5) there, but (5, 7) here"):
        assert fault in str(caught.value)
    assert bits(parameters) == bits(tied_parameters())


def npz_of_objects():
    buffer = io.BytesIO()
    np.savez(buffer, W=np.array([{}]))
    return buffer.getvalue()


@pytest.mark.parametrize("suffix", FORMATS)
def test_damaged_and_pickled_files_are_refused(tmp_path, suffix):
    path, parameters = tmp_path / f"model.{suffix}", tied_parameters()
    with pytest.raises(CheckpointError, match="cannot read"):
        parameters.load(path)
    parameters.save(path)
    whole = path.read_bytes()
    for data in (b"", whole[:40], whole[:-9], pickle.dumps(dict(parameters)), npz_of_objects()):
        path.write_bytes(data)
        with pytest.raises(CheckpointError, match="damaged"):
            parameters.load(path)


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    def full_disk(file, *_, **__):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    path = tmp_path / "model.npz"
    tied_parameters().save(path)
    old = path.read_bytes()
    monkeypatch.setattr(np.lib.format, "write_array", full_disk)
    with pytest.raises(CheckpointError, match="No space"):
        tied_parameters(seed=1).save(path)
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == old


def step_with_all_frozen(trainer):
    trainer.parameters.freeze(*trainer.parameters)
    trainer.step(X=DATA)


@pytest.mark.parametrize(
    ("misuse", "words"),
    [
        (lambda t: Trainer(ac.kernel("Y[i] = b[i]"), t.parameters, t.optimiser), "one scalar"),
        (lambda t: t.step(), "`X` is missing"),
        (lambda t: t.step(X=DATA, W=t.parameters["W"]), "W cannot be both"),
        (lambda t: t.step(X=DATA[:, :3]), "3"),
        (lambda t: t.fit({"X": DATA, "Y": DATA[1:]}), r"`Y` is \(49, 7\)"),
        (lambda t: t.fit({"X": DATA[:0]}), "at least one"),
        (lambda t: t.fit({"X": DATA}, batch_size=0), "at least 1"),
        (lambda t: t.parameters.freeze("w"), "no parameter `w`"),
        (lambda t: t.parameters.__setitem__("b", 0), "has shape"),
        (lambda t: t.parameters.__setitem__("gain", None), "holds NoneType"),
        (lambda t: t.save("run.pkl"), ".npz or .safetensors"),
        (step_with_all_frozen, "not frozen"),
        (lambda _: training.adam(beta1=1), "beta1"),
        (lambda _: training.sgd(-1), "rate"),
        (lambda _: training.glorot(5), "shape of a weight"),
        (lambda t: Trainer(t.loss, t.parameters, training.adam), "Optimiser, not function"),
        (lambda t: Trainer(t.loss, dict(t.parameters), t.optimiser), "Parameters, not dict"),
        (lambda t: Trainer(ac.kernel("e = gain*out"), t.parameters, t.optimiser), "named `out`"),
        (lambda t: t.fit((DATA,)), "Mapping, not tuple"),
        (lambda t: t.fit({"X": DATA}, 1e1), "`epochs` must be an integer"),
        (lambda t: t.fit({"X": DATA}, constants={"X": DATA}), "X cannot be in both"),
        (lambda t: training.normal((3, 4)), "an integer, not tuple"),
        (lambda t: training.sgd("0.1"), "but is '0.1'"),
        (lambda t: Parameters({"w": training.normal}), "must be an integer"),
        (lambda t: Parameters([1.0]), "by name, not as list"),
        (lambda t: Parameters({0: 1.0}), "cannot name a parameter"),
        (
            lambda t: tied_trainer(training.Optimiser("p[i] = p[i] - rate * g[i]", {})),
            "(?s)`rate`.*in settings",
        ),
    ],
)
def test_misuse_is_named(misuse, words):
    with pytest.raises(ac.Error, match=words):
        misuse(tied_trainer())


@pytest.mark.parametrize("twin_of", [copy.deepcopy, lambda t: pickle.loads(pickle.dumps(t))])
def test_a_copy_of_a_trainer_trains_its_own_parameters(twin_of):
    trainer = tied_trainer()
    trainer.step(X=DATA[:16])
    twin, before = twin_of(trainer), bits(trainer.parameters)
    twin.step(X=DATA[:16])
    assert bits(trainer.parameters) == before
    trainer.step(X=DATA[:16])
    assert bits(twin.parameters) == bits(trainer.parameters) != before


def test_steps_without_epochs_go_past_the_first_epoch():
    trainer = tied_trainer()
    trainer.fit({"X": DATA[:32]}, batch_size=16, steps=5)
    assert (trainer.steps, trainer.epochs) == (5, 2)


def test_a_scalar_parameter_may_have_shape_one():
    parameters = Parameters({"b": training.zeros(1)})
    Trainer(ac.kernel("loss = (b - t)**2"), parameters, training.sgd(0.25)).step(t=3)
    assert parameters["b"].tolist() == [1.5]
