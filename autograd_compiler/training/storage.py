"""Named arrays in `.npz` and `.safetensors` files. Nothing is pickled, in either direction."""

from __future__ import annotations

import os
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from autograd_compiler.errors import Error
from autograd_compiler.files import replacing

Array = NDArray[Any]
Location = str | os.PathLike[str]


class CheckpointError(Error):
    """A file of parameters cannot be written or read, or does not fit the model."""


def save_arrays(path: Location, arrays: Mapping[str, Array]) -> None:
    npz = _is_npz(path)
    try:
        with replacing(Path(path)) as scratch:
            if npz:
                _write_npz(scratch, arrays)
            else:
                scratch.write_bytes(safetensors.numpy.save(dict(arrays)))
    except OSError as fault:
        raise CheckpointError(f"cannot write {path}: {fault.strerror}") from None


def load_arrays(path: Location) -> dict[str, Array]:
    npz = _is_npz(path)
    try:
        with open(path, "rb") as file:
            if not npz:
                return safetensors.numpy.load(file.read())
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                return {name: np.asarray(array) for name, array in archive.items()}
    except OSError as fault:
        raise CheckpointError(f"cannot read {path}: {fault.strerror or fault}") from None
    except KeyError as fault:  # safetensors has types, such as BF16, that NumPy lacks
        raise CheckpointError(f"{path} holds {fault} data", hint="save it as float32") from None
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error, safetensors.SafetensorError) as e:
        raise CheckpointError(f"{path} is damaged, or is not a file of arrays: {e}") from None


def restore(path: Location, saved: Mapping[str, Array], into: Mapping[str, Array]) -> None:
    """Copies every saved array into its namesake or, if any does not fit, none."""
    faults = [f"it lacks `{name}`" for name in into if name not in saved]
    for name, array in saved.items():
        if name not in into:
            faults.append(f"it has {name!r}, which the model does not")
        elif array.shape != into[name].shape:
            faults.append(f"`{name}` has shape {array.shape} there, but {into[name].shape} here")
        elif not np.can_cast(array.dtype, into[name].dtype, "same_kind"):
            faults.append(f"`{name}` holds {array.dtype} there, but {into[name].dtype} here")
    if faults:
        raise CheckpointError("\n  ".join([f"{path} does not fit:", *faults]))
    for name, array in into.items():
        array[...] = saved[name]


def _is_npz(path: Location) -> bool:
    suffix = Path(path).suffix.lower()
    if suffix not in (".npz", ".safetensors"):
        raise CheckpointError(f"cannot tell the format of {path}", hint="use .npz or .safetensors")
    return suffix == ".npz"


def _write_npz(path: Path, arrays: Mapping[str, Array]) -> None:
    # `np.savez` would take a parameter called `file` for its own argument.
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
