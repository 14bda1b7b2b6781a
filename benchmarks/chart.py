"""A bar for each workload: the fastest peer's time over ours."""

from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.results import Results
from benchmarks.suites import WORKLOADS
from benchmarks.tables import COMPARED, timed

_COLOURS = {
    "dense": "#0072b2",
    "stream": "#009e73",
    "custom": "#e69f00",
    "tiny": "#cc79a7",
    "model": "#56b4e9",
}


def draw_chart(results: Results, path: Path) -> None:
    speedups = {name: s for name in results.timings if (s := results.speedup(name, "ours"))}
    panels = {suite: [n for n in timed(results, suite) if n in speedups] for suite in COMPARED}
    panels = {suite: names for suite, names in panels.items() if names}
    if not panels:
        return
    heights = [len(names) + 1 for names in panels.values()]
    figure = Figure((7.5, 1.2 + 0.21 * sum(heights)), layout="constrained")
    grid = figure.subplots(len(panels), sharex=True, squeeze=False, height_ratios=heights)
    legend = {}
    for axes, (suite, names) in zip(grid.flat, panels.items(), strict=True):
        for name in names:
            family, speedup = WORKLOADS[name].family, speedups[name]
            legend[family] = axes.barh(name, speedup - 1, left=1, color=_COLOURS[family])
            axes.text(max(speedup, 1), name, f" {speedup:.2f}x", va="center", fontsize=8)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set_ylim(len(names) - 0.4, -0.6)
        axes.set_title(suite, loc="left", fontsize=10)
        axes.spines[["top", "right"]].set_visible(False)
    axes.set_xscale("log", base=2)
    axes.set_xlim(0.9 * min(1, *speedups.values()), 1.4 * max(2, *speedups.values()))
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_xlabel("the fastest peer's time over ours (left of the line is a loss)")
    figure.legend(legend.values(), legend, loc="outside upper right", ncols=5, frameon=False)
    figure.savefig(path, dpi=120)
