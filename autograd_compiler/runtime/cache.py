"""The on-disk cache of shared libraries and of programs.

An entry is one file: its contents, then their checksum. It appears by a rename, so processes may
race or be killed, and one that does not match its checksum is a miss. The cache only ever saves
time: when it cannot be read or written, the work is done again.
"""

from __future__ import annotations

import hashlib
import os
import stat
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TypeVar

import platformdirs

from autograd_compiler.files import write_atomically
from autograd_compiler.recursion import with_room
from autograd_compiler.runtime.storage import pickled, unpickled

T = TypeVar("T")

LIMIT_BYTES = 512 << 20
# A write trims only the subfolder that it goes to, named by its key's first hex digit.
_SHARDS = 16
_CHECKSUM_BYTES = 16


def key_of(*parts: object) -> str:
    """Names the entry that this version of the package makes from `parts`, by their `repr`."""
    return _checksum(_package_checksum() + ascii(parts).encode()).hex()


def path_of(key: str) -> Path:
    return _folder() / key[0] / key


def fetch(key: str) -> bytes | None:
    path = path_of(key)
    try:
        entry = path.read_bytes() if _is_private(_folder()) else b""
    except OSError:
        return None
    contents = entry[:-_CHECKSUM_BYTES]
    if entry[-_CHECKSUM_BYTES:] != _checksum(contents):
        return None
    with suppress(OSError):
        os.utime(path)  # the least recently used entries go first
    return contents


def store(key: str, contents: bytes) -> bool:
    """Whether the entry could be written."""
    path = path_of(key)
    try:
        _folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        if not _is_private(_folder()):
            return False
        path.parent.mkdir(mode=0o700, exist_ok=True)
        _trim(path.parent, LIMIT_BYTES // _SHARDS - len(contents) - _CHECKSUM_BYTES)
        write_atomically(path, contents + _checksum(contents))
    except OSError:
        return False
    return True


def remembered(parts: tuple[object, ...], compute: Callable[[], T]) -> T:
    """What `compute()` gave for these `parts`, in this process or an earlier one."""
    key = key_of(*parts)
    if (entry := fetch(key)) is not None:
        known: T = unpickled(entry)
        return known
    value = with_room(compute)()
    store(key, pickled(value))
    return value


def _folder() -> Path:
    return platformdirs.user_cache_path("autograd-compiler")


def _is_private(folder: Path) -> bool:
    """Entries are code that we run, so nobody else may be able to put one there."""
    status = folder.stat()
    if status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        return True
    warnings.warn(
        f"other users can write to {folder}, so kernels are not cached; "
        "remove it, or set XDG_CACHE_HOME to a folder of your own",
        stacklevel=1,
    )
    return False


def _trim(shard: Path, allowed_bytes: int) -> None:
    """Also clears away, in their turn, the scratch files of writers that were killed."""
    entries = []
    for entry in os.scandir(shard):
        with suppress(FileNotFoundError):  # another process is trimming too
            entries.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
    for _, size, path in sorted(entries, reverse=True):
        allowed_bytes -= size
        if allowed_bytes < 0:
            Path(path).unlink(missing_ok=True)


def _checksum(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:_CHECKSUM_BYTES]


@cache
def _package_checksum() -> bytes:
    """Stands for our version, and also changes with each edit of a checkout."""
    package = Path(__file__).parents[1]
    files = [
        os.path.join(folder, name)
        for root in (package, package.with_name("grammar"))  # a checkout has its grammar outside
        for folder, _, names in os.walk(root)
        for name in names
        if not name.startswith(".") and os.path.basename(folder) != "__pycache__"
    ]
    return _checksum(b"\0".join(Path(file).read_bytes() for file in sorted(files)))
