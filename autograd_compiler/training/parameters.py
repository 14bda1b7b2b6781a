"""A model's parameters: arrays by name, which training updates in place."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from autograd_compiler.errors import ArgumentError
from autograd_compiler.kernel import Kernel
from autograd_compiler.runtime.arguments import as_array, as_count
from autograd_compiler.training.initialisers import Initialiser
from autograd_compiler.training.storage import Array, Location, load_arrays, restore, save_arrays

# In a checkpoint, all that is not a parameter has a name that starts so. No tensor's name can.
STATE_PREFIX = "training."


class Parameters(Mapping[str, Array]):
    """A kernel's input takes the parameter of its name, so to share one, use its name again.

    Each is drawn from the seed and its own name: adding a parameter does not change the others.
    """

    def __init__(
        self,
        initial: Mapping[str, Initialiser | ArrayLike],
        *,
        seed: int = 0,
        dtype: DTypeLike = np.float32,
    ) -> None:
        if not isinstance(initial, Mapping):
            message = f"parameters come by name, not as {type(initial).__name__}"
            raise ArgumentError(message, hint='pass a dict, such as {"w": array}')
        self.dtype = np.dtype(dtype)
        if self.dtype not in (np.float32, np.float64):
            raise ArgumentError(f"parameters are float32 or float64, not {self.dtype}")
        self.frozen: frozenset[str] = frozenset()
        self._arrays: dict[str, Array] = {}
        for name, value in initial.items():
            if not (isinstance(name, str) and name.isidentifier()):
                raise ArgumentError(f"{name!r} cannot name a tensor, so it cannot name a parameter")
            if callable(value):
                value = value(np.random.default_rng([as_count("`seed`", seed), *name.encode()]))
            self._arrays[name] = np.array(as_array(name, value), self.dtype, order="C")

    def __getitem__(self, name: str) -> Array:
        return self._arrays[name]

    def __setitem__(self, name: str, value: ArrayLike) -> None:
        """Copies into the array that is there, since trainers hold its address."""
        self._require(name)
        array = as_array(name, value)
        if array.shape != self[name].shape:
            raise ArgumentError(f"`{name}` has shape {self[name].shape}, not {array.shape}")
        self[name][...] = array

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    def __repr__(self) -> str:
        shapes = (f"{n}: {a.shape}{' frozen' * (n in self.frozen)}" for n, a in self.items())
        return f"Parameters({', '.join(shapes)})"

    def freeze(self, *names: str) -> None:
        """From the next step on, their gradients are not computed and their values stay."""
        self._require(*names)
        self.frozen = self.frozen.union(names)

    def unfreeze(self, *names: str) -> None:
        self._require(*names)
        self.frozen = self.frozen.difference(names)

    def run(self, kernel: Kernel, /, **data: Any) -> Any:
        """Calls a kernel on the data, and on those of the parameters that it reads."""
        return kernel(**{name: self[name] for name in kernel.inputs if name in self} | data)

    def save(self, path: Location) -> None:
        save_arrays(path, self)

    def load(self, path: Location) -> None:
        """Takes the values in a file that `save`, `Trainer.save` or another library wrote."""
        saved = load_arrays(path)
        restore(path, {n: a for n, a in saved.items() if not n.startswith(STATE_PREFIX)}, self)

    def _require(self, *names: str) -> None:
        for name in names:
            if name not in self:
                raise ArgumentError(
                    f"there is no parameter `{name}`", hint=f"use {', '.join(self)}"
                )
