"""Turns C text into a shared library, with the user's compiler and through the cache."""

from __future__ import annotations

import ctypes
import os
import platform
import re
import shlex
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from autograd_compiler.errors import ToolchainError
from autograd_compiler.runtime.cache import fetch, key_of, path_of, store

# These follow any flags in CC, so they win: fast-math would break `exp`, `floor` and NaN.
FLAGS = ("-O2", "-fno-fast-math", "-pipe", "-fPIC", "-shared")
_LANGUAGES = {  # the variable that names the compiler, the usual names, the standard
    "c": ("CC", ("cc", "gcc", "clang"), "-std=c11"),
    "c++": ("CXX", ("c++", "g++", "clang++"), "-std=c++11"),
}
_OPENMP_PROBE = """
void probe(int *cells) {
    #pragma omp parallel for
    for (int i = 0; i < 2; i++) cells[i] = i;
}"""
_SHOWN_LINES = 12


@dataclass(frozen=True)
class Compiler:
    lang: str
    command: tuple[str, ...]
    stamps: tuple[tuple[str, int, int], ...]  # of the programs in the command: an upgrade shows


def find_compiler(lang: str = "c") -> Compiler:
    variable, usual_names, standard = _LANGUAGES[lang]
    setting = os.environ.get(variable, "").strip()
    try:
        words = [setting] if shutil.which(setting) else shlex.split(setting)
    except ValueError as fault:
        raise ToolchainError(f"cannot read {variable}={setting}: {fault}") from None
    words = words or [next(filter(shutil.which, usual_names), usual_names[0])]
    if not shutil.which(words[0]):
        raise ToolchainError(
            f"cannot find the {lang.upper()} compiler `{words[0]}`",
            hint=f"install GCC or Clang, or set {variable} to the compiler's path",
        )
    programs = (os.path.realpath(path) for path in map(shutil.which, words) if path)
    stamps = tuple((path, os.stat(path).st_size, os.stat(path).st_mtime_ns) for path in programs)
    return Compiler(lang, (*words, standard, *FLAGS), stamps)


def shared_library(
    source: str, lang: str = "c", flags: tuple[str, ...] = ()
) -> AbstractContextManager[Path]:
    """The path of `source`, compiled. It is good until the `with` block ends."""
    return generated_library(source, lambda: source, lang, flags)


@contextmanager
def generated_library(
    recipe: object, write_source: Callable[[], str], lang: str = "c", flags: tuple[str, ...] = ()
) -> Iterator[Path]:
    """As `shared_library`, for a source that `recipe` determines and a hit need not write."""
    compiler = find_compiler(lang)
    # Code built for want of OpenMP has its own key, so that installing OpenMP takes effect.
    key, serial_key = (
        key_of(compiler, flags, sys.platform, platform.machine(), recipe, serial)
        for serial in (False, True)
    )
    if fetch(key) is not None:
        yield path_of(key)
    elif fetch(serial_key) is not None and not has_openmp(compiler):
        yield path_of(serial_key)
    else:
        source = write_source()
        openmp = ("-fopenmp",) if re.search(r"\bomp\b", source) else ()
        with ExitStack() as scratch:
            try:
                built = scratch.enter_context(_compiled(compiler, source, (*flags, *openmp)))
            except ToolchainError:
                if not openmp or has_openmp(compiler):
                    raise
                key, built = serial_key, scratch.enter_context(_compiled(compiler, source, flags))
            yield path_of(key) if store(key, built.read_bytes()) else built


@cache
def has_openmp(compiler: Compiler) -> bool:
    try:
        with _compiled(compiler, _OPENMP_PROBE, ("-fopenmp",)):
            return True
    except ToolchainError:
        return False


def open_library(path: Path, kind: type[ctypes.CDLL] = ctypes.CDLL) -> ctypes.CDLL:
    """Loads a library for good: calls on other threads may be inside it at any time."""
    try:
        return kind(str(path))
    except OSError as fault:
        raise ToolchainError(
            f"cannot load compiled code: {fault}",
            hint="CC must compile for this machine, and XDG_CACHE_HOME must allow running code",
        ) from None


@contextmanager
def _compiled(compiler: Compiler, source: str, flags: tuple[str, ...]) -> Iterator[Path]:
    import subprocess
    import tempfile

    with ExitStack() as scratch:
        try:
            folder = scratch.enter_context(tempfile.TemporaryDirectory(prefix="autograd-compiler-"))
            built = Path(folder, "kernel.so")
            run = subprocess.run(
                [*compiler.command, *flags, "-x", compiler.lang, "-", "-o", built, "-lm"],
                input=source,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
            )
        except OSError as fault:
            raise ToolchainError(f"cannot run `{compiler.command[0]}`: {fault}") from None
        if run.returncode or not built.exists():
            said = (run.stderr or run.stdout).splitlines()[:_SHOWN_LINES]
            heading = f"`{compiler.command[0]}` built no library (exit status {run.returncode})"
            raise ToolchainError("\n".join([heading, *said]))
        yield built
