"""From the paths that a user gives to cases, such that one bad case does not stop the rest."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from autograd_compiler.cases.case import Case, read_case
from autograd_compiler.errors import CaseError, Error

Paths = Iterable[str | os.PathLike[str]]


def find_cases(paths: Paths) -> list[Path]:
    """Each file once. A folder gives its own `*.json`, with `case2` before `case10`."""
    found: dict[str, Path] = {}
    for path in map(Path, paths):
        for file in _files_in(path) if os.path.isdir(path) else [path]:
            found.setdefault(os.path.realpath(file), file)
    return list(found.values())


def read_cases(paths: Paths) -> Iterator[tuple[Path, Case | Exception]]:
    """Every case under the paths, or what is wrong with it. No two have the same name."""
    files: list[Path] = []
    for path in map(Path, paths):
        try:
            files += find_cases([path])
        except Error as error:
            yield path, error
    # Names that differ only in case would share a file on macOS and Windows.
    by_name: dict[str, Case] = {}
    for file in find_cases(files):
        outcome: Case | Exception
        try:
            case = outcome = read_case(file)
            if (first := by_name.setdefault(case.name.lower(), case)) is not case:
                outcome = CaseError(
                    f"two cases would write the files of `{first.name}`",
                    [(first.name_span, "first here"), (case.name_span, "and again here")],
                    "give each case a name of its own",
                )
        except Exception as fault:  # even a fault of the compiler's own fails only this case
            outcome = fault
        yield file, outcome


def _files_in(folder: Path) -> list[Path]:
    try:
        entries = sorted(folder.iterdir(), key=_natural_order)
    except OSError as fault:
        raise CaseError(f"cannot read {folder}: {fault.strerror}") from None
    # Editors and macOS leave hidden files, such as `._case1.json`, beside the real ones.
    visible = [entry for entry in entries if not entry.name.startswith(".")]
    files = [e for e in visible if e.suffix.lower() == ".json" and not os.path.isdir(e)]
    if not files:
        inner = [str(entry) for entry in visible if os.path.isdir(entry)]
        hint = f"subfolders are not searched: name one, such as {inner[0]}" if inner else None
        raise CaseError(f"the folder {folder} has no case files (*.json)", hint=hint)
    return files


def _natural_order(path: Path) -> tuple[list[str], str]:
    return [part.zfill(20) for part in re.split(r"([0-9]+)", path.stem)], path.name
