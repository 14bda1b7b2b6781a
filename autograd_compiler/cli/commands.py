"""The commands. Each prints a row a case, goes on past a bad one, and says if all went well."""

from __future__ import annotations

import os
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

from autograd_compiler.cases import Case, build_case, read_cases
from autograd_compiler.errors import Error
from autograd_compiler.options import Options
from autograd_compiler.recursion import with_room
from autograd_compiler.target import target_named

TRACEBACK_VARIABLE = "AUTOGRAD_COMPILER_TRACEBACK"
T = TypeVar("T")


def build(arguments: Namespace) -> bool:
    options = _options(arguments)

    def one(case: Case) -> tuple[bool, str]:
        built = build_case(case, options, arguments.output, arguments.force)
        return True, f"{'wrote' if built.changed else 'kept '}  {' '.join(map(str, built.files))}"

    return all(_rows(arguments.paths, one))


def check(arguments: Namespace) -> bool:
    from autograd_compiler.harness.check import check_case, summary

    options = _options(arguments)

    def one(case: Case) -> tuple[bool, str]:
        built = build_case(case, options, arguments.output, arguments.force)
        verdict = check_case(case, built.files[0])
        return verdict.passed, f"{'pass' if verdict.passed else 'FAIL'}  {verdict.detail}"

    results = _rows(arguments.paths, one)
    print(summary(sum(results), len(results)))
    return all(results)


def bench(arguments: Namespace) -> bool:
    from autograd_compiler.harness.bench import bench_case

    options = _options(arguments)

    def one(case: Case) -> tuple[bool, str]:
        timing = bench_case(case, options)
        sizes = " ".join(f"{name}={value}" for name, value in timing.sizes.items())
        rates = f"{timing.gflops:8.2f} GFLOP/s  {timing.gbytes_per_second:7.2f} GB/s"
        return True, f"{_duration(timing.seconds):>10}  {rates}  {sizes}"

    return all(_rows(arguments.paths, one))


def show(arguments: Namespace) -> bool:
    from autograd_compiler.cli.show import show_case, show_text

    options = _options(arguments)
    if arguments.text is not None:
        print(with_room(show_text)(arguments, options))
        return True
    results: list[bool] = []
    for path, outcome in read_cases([arguments.path]):
        text = _attempt(path, outcome, lambda case: show_case(case, arguments, options))
        if text is not None:
            print(f"\n{text}" if any(results) else text)
        results.append(text is not None)
    return all(results)


def list_cases(arguments: Namespace) -> bool:
    return all(_rows(arguments.paths, lambda case: (True, str(case.path))))


COMMANDS: dict[str, Callable[[Namespace], bool]] = {
    "build": build,
    "check": check,
    "show": show,
    "bench": bench,
    "list": list_cases,
}


def report(fault: Exception, path: Path | None = None) -> None:
    """Prints a fault, naming its file if it does not do so itself."""
    if os.environ.get(TRACEBACK_VARIABLE):
        import traceback

        traceback.print_exception(fault)
    if isinstance(fault, Error | OSError):
        text = str(fault)
    elif isinstance(fault, MemoryError):
        text = "out of memory"
    else:
        text = (
            f"the compiler itself failed: {type(fault).__name__}: {fault}\n"
            f"help: please report this; {TRACEBACK_VARIABLE}=1 shows where"
        )
    place = f"{path}: " if path and str(path) not in text else ""
    print(f"error: {place}{text}", file=sys.stderr)


def _rows(paths: Iterable[Path], action: Callable[[Case], tuple[bool, str]]) -> list[bool]:
    """Prints each case's row as soon as it is known, and gives which of them succeeded."""
    outcomes = list(read_cases(paths))
    labels = [case.name if isinstance(case, Case) else str(path) for path, case in outcomes]
    width = max(map(len, labels))
    results = []
    for label, (path, outcome) in zip(labels, outcomes, strict=True):
        succeeded, row = _attempt(path, outcome, action) or (False, "FAIL  see the error above")
        print(f"{label:{width}}  {row}".rstrip())
        results.append(succeeded)
    return results


def _attempt(path: Path, outcome: Case | Exception, action: Callable[[Case], T]) -> T | None:
    try:
        if isinstance(outcome, Exception):
            raise outcome
        return with_room(action)(outcome)
    except Exception as fault:
        report(fault, path)
        return None


def _options(arguments: Namespace) -> Options:
    target = target_named(arguments.target)
    return Options(target=target, tuned=arguments.level > 0, lang=arguments.lang)


def _duration(seconds: float) -> str:
    units = (("s", 1.0), ("ms", 1e-3), ("us", 1e-6))
    unit, scale = next((pair for pair in units if seconds >= pair[1]), ("ns", 1e-9))
    return f"{seconds / scale:.2f} {unit}"
