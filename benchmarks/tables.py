"""A run's results as Markdown tables."""

import textwrap
from collections.abc import Iterable, Iterator
from statistics import geometric_mean

from rich import box
from rich.console import Console
from rich.table import Table

from benchmarks.contenders import CONTENDERS, PEERS
from benchmarks.results import Results, ratio
from benchmarks.suites import SUITES, WORKLOADS, algebra

COMPARED = ("operators", "untuned", "models")  # the suites on which the peers are timed


def report(results: Results) -> str:
    sections = ["\n".join(f"- {key}: {value}" for key, value in results.setting.items())]
    for title, table in _tables(results):
        if table.row_count:
            console = Console(width=250, color_system=None)
            with console.capture() as captured:
                console.print(table)
            sections.append(f"## {title}\n\n{captured.get().strip()}")
    if disturbed := results.disturbed():
        listed = textwrap.shorten(", ".join(disturbed), 400, placeholder=" ...")
        sections.append(f"{len(disturbed)} figures were taken while the machine was busy: {listed}")
    if results.failures:
        sections.append("## Failures\n\n" + "\n".join(f"- {line}" for line in results.failures))
    return "\n\n".join(sections) + "\n"


def timed(results: Results, suite: str) -> list[str]:
    return [workload.name for workload in SUITES[suite] if workload.name in results.timings]


def _tables(results: Results) -> Iterator[tuple[str, Table]]:
    for suite in COMPARED:
        names = timed(results, suite)
        yield f"{suite}: milliseconds a step", _steps(results, names)
        yield f"{suite}: geometric mean (and least) speed-up", _families(results, names)
        yield f"{suite}: other ways to run, in milliseconds", _other_ways(results, names)
    yield "formulas: milliseconds a step", _formulas(results)
    yield "linear gradients", _other_ways(results, [w.name for w in algebra.LINEAR])
    yield "the cost of a call: microseconds", _overhead(results)
    rows = ([state, _number(seconds)] for state, seconds in results.startup.items())
    yield "from import to a convolution's first gradients", _table(["", "seconds"], rows)


def _steps(results: Results, names: list[str]) -> Table:
    def row(name: str) -> list[str]:
        seconds, bound = results.least.get(name, (None, ""))
        share = ratio(seconds, results.figure(name, ["ours"]))
        return [
            name,
            *(_number(results.figure(name, [who]), 1e3) for who in (*PEERS, "ours")),
            _times(results.speedup(name, "ours")),
            f"{share:.0%} of {bound}" if share and WORKLOADS[name].family != "tiny" else "",
            *(_number(results.figure(name, who, "memory"), 1e-6) for who in (["ours"], PEERS)),
        ]

    titles = [CONTENDERS[who].title for who in (*PEERS, "ours")]
    return _table(["", *titles, "speed-up", "limit", "our MB", "least peer's MB"], map(row, names))


def _families(results: Results, names: list[str]) -> Table:
    def mean(names: list[str], who: str) -> str:
        found = [speedup for name in names if (speedup := results.speedup(name, who))]
        missing = f", of only {len(found)}" if len(found) < len(names) else ""
        return f"{_times(geometric_mean(found))} ({_times(min(found))}){missing}" if found else ""

    groups: dict[str, list[str]] = {}
    for name in names:
        groups.setdefault(WORKLOADS[name].family, []).append(name)
    if len(groups) > 1:
        groups["all"] = names
    ours = [who for who in CONTENDERS if mean(names, who)]
    rows = (
        [f"{family} ({len(members)})", *(mean(members, who) for who in ours)]
        for family, members in groups.items()
    )
    return _table(["", *(CONTENDERS[who].title for who in ours)], rows if ours else [])


def _other_ways(results: Results, names: list[str]) -> Table:
    def cell(name: str, who: str) -> str:
        seconds = results.figure(name, [who])
        if growth := who == "10x" and ratio(seconds, results.figure(name, ["ours"])):
            return f"{_number(seconds, 1e3)} ({_times(growth)} the time)"
        speedup = results.speedup(name, who)
        return _number(seconds, 1e3) + (f" ({_times(speedup)})" if speedup else "")

    ours = [who for who in CONTENDERS if who not in PEERS and any(cell(n, who) for n in names)]
    rows = ([name, *(cell(name, who) for who in ours)] for name in names)
    return _table(["", *(CONTENDERS[who].title for who in ours)], rows if len(ours) > 1 else [])


def _formulas(results: Results) -> Table:
    rows = []
    for pair in algebra.PAIRS:
        seconds = [results.figure(workload.name, ["ours"]) for workload in pair]
        if any(seconds):
            rows.append(
                [pair[0].name, *(_number(s, 1e3) for s in seconds), _times(ratio(*seconds))]
            )
    return _table(["", "as written", "optimised by hand", "ratio"], rows)


def _overhead(results: Results) -> Table:
    those = ("ours", "in-torch", "empty-torch", "in-jax", "empty-jax")
    rows = (
        [name, *(_number(results.figure(name, [who]), 1e6) for who in those)]
        for name in timed(results, "overhead")
    )
    return _table(["", *(CONTENDERS[who].title for who in those)], rows)


def _table(headings: list[str], rows: Iterable[list[str]]) -> Table:
    table = Table(*headings, box=box.MARKDOWN)
    for column in table.columns[1:]:
        column.justify = "right"
    for row in rows:
        table.add_row(*row)
    return table


def _number(value: float | None, unit: float = 1) -> str:
    return "" if value is None else f"{float(f'{value * unit:.3g}'):g}"


def _times(value: float | None) -> str:
    return "" if value is None else f"{value:.{2 if value < 10 else 1}f}x"
