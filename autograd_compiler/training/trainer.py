"""Training: one step, the mini-batch loop over it, and checkpoints that resume to the same bits."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import islice
from math import isfinite
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from autograd_compiler.errors import ArgumentError, Error
from autograd_compiler.kernel import Kernel
from autograd_compiler.runtime.arguments import as_array, as_count, fitted_shape
from autograd_compiler.runtime.caller import Caller
from autograd_compiler.training.compiled import Gradients, Update, gradient_caller
from autograd_compiler.training.optimisers import Optimiser
from autograd_compiler.training.parameters import STATE_PREFIX, Parameters
from autograd_compiler.training.storage import Array, Location, load_arrays, restore, save_arrays

_NOT_MET = -1  # in a checkpoint, the first value of a size that no step has fixed yet


class DivergenceError(Error):
    """The loss is NaN or infinite, or its gradient would make a parameter so."""


class _Step(NamedTuple):
    """All that a step needs, worked out once for each set of frozen parameters."""

    frozen: frozenset[str]
    gradient: Caller
    arguments: dict[str, Any]  # the parameters, and `out`: the loss and then the gradients
    gradients: Gradients
    update: Caller
    updates: list[tuple[tuple[Array], Array | tuple[Array, ...]]]  # `g` and `out`, a parameter each


class Trainer:
    """Minimises a kernel's scalar output over those of its inputs that are parameters."""

    def __init__(
        self, loss: Kernel, parameters: Parameters, optimiser: Optimiser, *, seed: int = 0
    ) -> None:
        _expect("loss", loss, Kernel, "ac.kernel(text)")
        _expect("parameters", parameters, Parameters, 'training.Parameters({"w": array})')
        _expect("optimiser", optimiser, Optimiser, "training.adam(1e-3)")
        if "out" in loss.inputs:
            raise ArgumentError("a loss cannot have an input named `out`", hint="rename it")
        if [tensor.shape for tensor in loss.program.outputs] != [()]:
            raise ArgumentError(
                f"a loss has one scalar output, but this kernel gives {', '.join(loss.outputs)}",
                hint="end it with a statement such as `loss = sum[n](E[n] ** 2) / N`",
            )
        self.loss, self.parameters, self.optimiser = loss, parameters, optimiser
        self.seed = as_count("`seed`", seed)
        self.steps = self.epochs = 0  # those completed
        self._rows = 0  # of the epoch that is under way
        self._dtype = "float" if parameters.dtype == np.float32 else "double"
        self._update = Update(optimiser, self._dtype)
        self._state = {
            name: self._update.new_state(parameters[name])
            for name in loss.inputs
            if name in parameters
        }
        self._first_sizes: dict[str, int] = {}
        self._step: _Step | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A copy prepares its own step: the views in this one would not follow its parameters."""
        return self.__dict__ | {"_step": None}

    def step(self, /, **batch: Any) -> float:
        """Updates the parameters from one batch, and gives the loss from before the update."""
        step = self._step
        if step is None or step.frozen is not self.parameters.frozen:
            step = self._step = self._prepare()
        arguments = batch | step.arguments
        if len(arguments) < len(batch) + len(step.arguments):
            twice = ", ".join(name for name in batch if name in step.arguments)
            raise ArgumentError(f"{twice} cannot be both data and a parameter")
        loss = float(step.gradient.call((), arguments)[0])
        if not isfinite(loss):
            raise self._divergence(f"the loss is {loss}", batch)
        if not isfinite(step.gradients.sum_of_squares.call((step.gradients.flat,), {})):
            self._rehearse(step, batch)
        update, settings = step.update.call, dict[str, Any](self.optimiser.settings)
        for gradient, settings["out"] in step.updates:
            update(gradient, settings)
        self.steps += 1
        return loss

    def fit(
        self,
        data: Mapping[str, ArrayLike],
        epochs: int | None = None,
        *,
        batch_size: int = 32,
        steps: int | None = None,
        shuffle: bool = True,
        constants: Mapping[str, Any] | None = None,
        progress: bool = True,
    ) -> list[float]:
        """Trains for `epochs` more passes over `data`, or `steps` steps if that is sooner.

        With neither, it makes one pass.
        `data` is cut into batches along its first axis, and `constants` go whole to every step.
        The result is the mean loss of each epoch, or of the part of it that this call ran.
        """
        from rich.console import Console
        from rich.progress import Progress

        _expect("data", data, Mapping, '{"X": inputs, "T": targets}')
        arrays = {name: as_array(name, value) for name, value in data.items()}
        if twice := ", ".join(name for name in constants or () if name in arrays):
            raise ArgumentError(f"{twice} cannot be in both `data` and `constants`")
        length = _common_length(arrays)
        batch_size = as_count("`batch_size`", batch_size, least=1)
        if steps is not None:
            steps = as_count("`steps`", steps)
        epochs = steps or 1 if epochs is None else as_count("`epochs`", epochs)
        if self._rows >= length:  # an epoch over longer data was left unfinished
            self._rows = 0
        whole, rest = (len(range(start, length, batch_size)) for start in (0, self._rows))
        total = (epochs - 1) * whole + rest
        total = max(0, total if steps is None else min(total, steps))

        sums: dict[int, list[float]] = {}  # by epoch: of losses, and of rows
        console = Console(stderr=True)
        with Progress(console=console, disable=not (progress and console.is_terminal)) as bar:
            task = bar.add_task("training", total=total)
            for rows in islice(self._batches(length, batch_size, shuffle), total):
                batch = {name: array.take(rows, axis=0) for name, array in arrays.items()}
                loss = self.step(**batch, **constants or {})
                so_far = sums.setdefault(self.epochs, [0.0, 0])
                so_far[:] = so_far[0] + loss * len(rows), so_far[1] + len(rows)
                self._rows = (self._rows + len(rows)) % length
                self.epochs += not self._rows
                if not bar.disable:
                    status = f"{self.epochs} epochs, loss {so_far[0] / so_far[1]:<9.4g}"
                    bar.update(task, advance=1, description=status)
        return [losses / rows for losses, rows in sums.values()]

    def save(self, path: Location) -> None:
        """Writes the parameters, the optimiser's state and the place in the data."""
        save_arrays(path, self._checkpoint())

    def load(self, path: Location) -> None:
        checkpoint = self._checkpoint()
        restore(path, load_arrays(path), checkpoint)
        self.steps, self.epochs, self._rows = checkpoint[f"{STATE_PREFIX}position"].tolist()
        sizes = zip(self.loss.sizes, checkpoint[f"{STATE_PREFIX}sizes"].tolist(), strict=True)
        self._first_sizes = {name: value for name, value in sizes if value != _NOT_MET}
        self._step = None

    def _checkpoint(self) -> dict[str, Array]:
        sizes = [self._first_sizes.get(name, _NOT_MET) for name in self.loss.sizes]
        state = {
            f"{p}.{name}": a for p, arrays in self._state.items() for name, a in arrays.items()
        }
        state["position"] = np.array([self.steps, self.epochs, self._rows], np.int64)
        state["sizes"] = np.array(sizes, np.int64)
        return {**self.parameters, **{STATE_PREFIX + name: array for name, array in state.items()}}

    def _prepare(self) -> _Step:
        parameters = self.parameters
        trained = tuple(name for name in self._state if name not in parameters.frozen)
        if not trained:
            raise ArgumentError(
                "the loss reads no parameter that is not frozen",
                hint=f"it reads {', '.join(self.loss.inputs)}, and the parameters are {parameters}",
            )
        shapes = {
            t.name: fitted_shape(t, parameters[t.name].shape)
            for t in self.loss.program.inputs
            if t.name in self._state
        }
        gradients = Gradients({name: shapes[name] for name in trained}, self._dtype)
        arguments: dict[str, Any] = {n: parameters[n].reshape(shapes[n]) for n in shapes}
        arguments["out"] = (np.empty((), parameters.dtype), *gradients.arrays.values())
        updates = [
            ((gradient.reshape(-1),), self._update.arrays(parameters[name], self._state[name]))
            for name, gradient in gradients.arrays.items()
        ]
        gradient = gradient_caller(self.loss, trained, self._dtype, self._first_sizes)
        update = self._update.caller()
        return _Step(parameters.frozen, gradient, arguments, gradients, update, updates)

    def _rehearse(self, step: _Step, batch: Mapping[str, Any]) -> None:
        """Updates copies, and raises if that spoils them.

        The gradient alone does not tell: an optimiser that clamps it survives an infinite one,
        while Adam's state overflows at the square of a finite 1e20.
        """
        faults = []
        for name, gradient in step.gradients.arrays.items():
            old = {"p": self.parameters[name], **self._state[name]}
            new = {key: array.copy() for key, array in old.items()}
            out = self._update.arrays(new["p"], {key: new[key] for key in self._state[name]})
            step.update.call((gradient.reshape(-1),), {**self.optimiser.settings, "out": out})
            if any((np.isfinite(old[key]) & ~np.isfinite(new[key])).any() for key in old):
                worst = gradient.flat[np.abs(gradient).argmax()]  # a NaN wins
                faults.append(f"the gradient of `{name}` holds {worst:g}")
        if faults:
            raise self._divergence(" and ".join(faults), batch)

    def _batches(self, length: int, batch_size: int, shuffle: bool) -> Iterator[Array]:
        """Rows, from where training stands. An epoch's order depends on its number and the seed."""
        while True:
            random = np.random.default_rng([self.seed, self.epochs])
            order = random.permutation(length) if shuffle else np.arange(length)
            for start in range(self._rows, length, batch_size):
                yield order[start : start + batch_size]

    def _divergence(self, fault: str, batch: Mapping[str, Any]) -> DivergenceError:
        inputs = {**batch, **self.parameters}
        spoilt = ", ".join(f"`{name}`" for name, a in inputs.items() if not np.isfinite(a).all())
        hint = "lower the rate, and look for a log, a square root or a division near zero"
        return DivergenceError(
            f"{fault} at step {self.steps + 1}, so that step changed no parameter",
            hint=f"NaN or infinity is already in {spoilt}" if spoilt else hint,
        )


def _expect(name: str, value: object, kind: type, example: str) -> None:
    if not isinstance(value, kind):
        message = f"`{name}` must be a {kind.__name__}, not {type(value).__name__}"
        raise ArgumentError(message, hint=f"pass one such as {example}")


def _common_length(arrays: Mapping[str, Array]) -> int:
    lengths = {array.shape[0] if array.ndim else 0 for array in arrays.values()}
    if len(lengths) != 1 or 0 in lengths:
        shapes = ", ".join(f"`{name}` is {array.shape}" for name, array in arrays.items())
        raise ArgumentError(
            f"the data must have the same number of rows, at least one, but {shapes or 'is empty'}",
            hint="an input that is not cut into batches goes in `constants`",
        )
    return lengths.pop()
