"""What a run found, and the ratios that are drawn from it."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

from autograd_compiler.files import write_atomically
from benchmarks.contenders import CONTENDERS
from benchmarks.measure import Timing

Timings = dict[str, dict[str, list[Timing]]]  # by workload and contender: each run's fastest form


@dataclass
class Results:
    setting: dict[str, str]
    timings: Timings = field(default_factory=dict)
    least: dict[str, tuple[float, str]] = field(default_factory=dict)  # see `Limits`
    startup: dict[str, float] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)

    def figure(self, name: str, contenders: Iterable[str], what: str = "seconds") -> float | None:
        """The least, over those of the contenders that were timed, of the median over runs."""
        runs = (self.timings.get(name, {}).get(contender) for contender in contenders)
        return min(
            (median(getattr(t, what) for t in found) for found in runs if found), default=None
        )

    def disturbed(self) -> list[str]:
        """The figures that rest on runs which shared the machine."""
        return [
            f"{name} ({contender})"
            for name, contenders in self.timings.items()
            for contender, runs in contenders.items()
            if 2 * sum(run.disturbed for run in runs) >= len(runs)
        ]

    def speedup(self, name: str, contender: str) -> float | None:
        return ratio(
            self.figure(name, CONTENDERS[contender].rivals), self.figure(name, [contender])
        )

    def save(self, path: Path) -> None:
        document = asdict(self) | {"timings": _convert(self.timings, Timing._asdict)}
        write_atomically(path, json.dumps(document, indent=1).encode())

    @staticmethod
    def load(path: Path) -> "Results":
        document = json.loads(path.read_bytes())
        document["timings"] = _convert(document["timings"], lambda fields: Timing(**fields))
        return Results(**document)


def ratio(top: float | None, bottom: float | None) -> float | None:
    return top / bottom if top and bottom else None


def _convert(timings: dict[str, dict[str, list[Any]]], convert: Any) -> Any:
    return {
        name: {contender: list(map(convert, runs)) for contender, runs in contenders.items()}
        for name, contenders in timings.items()
    }
