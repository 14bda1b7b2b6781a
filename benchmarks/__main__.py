"""Times this compiler against PyTorch, torch.compile and JAX, and checks every contender's values.

Writes results.json, report.md and chart.png. Exits with 1 if anything failed or was wrong.
"""

import argparse
import os
import re
import sys
from importlib.metadata import version
from pathlib import Path

from autograd_compiler.target import TARGET_NAMES, target_named
from benchmarks.chart import draw_chart
from benchmarks.contenders import PEERS
from benchmarks.contest import confine, contenders_for, hold_contest
from benchmarks.limits import measure_limits
from benchmarks.measure import in_new_process
from benchmarks.results import Results
from benchmarks.startup import measure_startup
from benchmarks.suites import SUITES, WORKLOADS
from benchmarks.tables import report

_SUITES = (*SUITES, "startup")
_OTHER_WAYS = {
    "in-torch": "through PyTorch's autograd",
    "in-jax": "under jax.jit",
    "run-time-sizes": "with no size fixed",
    "changing-size": "after a call at another size",
    "10x": "at ten times the size",
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    cores = len(os.sched_getaffinity(0))
    ways = "; ".join(f"{way}: {meaning}" for way, meaning in _OTHER_WAYS.items())
    add = parser.add_argument
    add("names", nargs="*", help="workloads or families (default: the operators suite)")
    add("--suite", nargs="+", default=[], choices=[*_SUITES, "all"])
    add("--also", nargs="+", default=[], choices=_OTHER_WAYS, metavar="WAY", help=ways)
    add("--runs", type=int, default=1, help="report the median of this many (default: 1)")
    add("--window", type=float, default=0.15, help="seconds for each timing (default: 0.15)")
    add("--target", default="native", choices=TARGET_NAMES, help="avx2 also confines the peers")
    add("--threads", type=int, default=cores, help=f"cores for each contender (default: {cores})")
    add("--peers", nargs="*", default=PEERS, choices=PEERS, help="the rest keep their last times")
    add("--ours-only", dest="peers", action="store_const", const=[], help="time no peer")
    add("-o", "--output", type=Path, help="default: build/benchmarks/TARGET-THREADS")
    options = parser.parse_args()

    if options.runs < 1 or not options.window > 0 or not 1 <= options.threads <= cores:
        parser.error(f"--runs and --window must be positive, and --threads from 1 to {cores}")
    known = {name: {name, workload.family} for name, workload in WORKLOADS.items()}
    if unknown := set(options.names).difference(*known.values()):
        parser.error(f"there is no {', '.join(sorted(unknown))}; there are {', '.join(WORKLOADS)}")
    suites = _SUITES if "all" in options.suite else options.suite
    if not suites and not options.names:
        suites = ["operators"]
    among = [w.name for suite in suites for w in SUITES.get(suite, [])] if suites else WORKLOADS
    options.names = [n for n in among if not options.names or known[n] & set(options.names)]
    options.startup = "startup" in suites
    return options


def describe_setting(options: argparse.Namespace) -> dict[str, str]:
    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[:1]
    target = target_named(options.target).name
    return {
        "machine": ", ".join([*processor, target, f"threads: {options.threads}"]),
        "peers": f"PyTorch {version('torch')}, JAX {version('jax')}",
        "runs": str(options.runs),
    }


def share_peer_times(results: Results, timed: list[str], path: Path) -> None:
    """Saves the undisturbed times of the peers that were `timed`, and fills in the others'."""
    saved = Results.load(path) if path.exists() else Results({})
    for name, contenders in results.timings.items():
        kept = saved.timings.setdefault(name, {})
        for peer in PEERS:
            if quiet := [run for run in contenders.get(peer, []) if not run.disturbed]:
                kept[peer] = quiet
            elif peer not in timed and peer in kept:
                contenders[peer] = kept[peer]
    if others := [peer for peer in PEERS if peer not in timed]:
        results.setting["not timed in this run"] = f"{', '.join(others)} (any figures are earlier)"
    saved.save(path)


def main() -> int:
    options = parse_arguments()
    usual = Path("build/benchmarks") / f"{options.target}-{options.threads}"
    folder = options.output or usual
    for needed in (usual, folder):
        needed.mkdir(parents=True, exist_ok=True)
    confine(options.target, options.threads)

    results = Results(describe_setting(options))
    entries = {n: contenders_for(n, options.also, options.peers) for n in options.names}
    hold_contest(entries, options.target, options.window, options.runs, results)
    share_peer_times(results, options.peers, usual / "peers.json")
    limits = in_new_process("spawn", measure_limits, options.names, options.target)
    results.least = limits.least
    results.setting["limits"] = (
        f"{limits.flops / 1e9:.0f} GFLOP/s, {limits.bandwidth / 1e9:.0f} GB/s"
    )
    if options.startup:
        measure_startup(options.target, options.runs, results)

    results.save(folder / "results.json")
    text = report(results)
    (folder / "report.md").write_text(text, "utf-8")
    (folder / "chart.png").unlink(missing_ok=True)
    draw_chart(results, folder / "chart.png")
    print(f"{text}\nSaved in {folder}")
    return bool(results.failures)


if __name__ == "__main__":
    sys.exit(main())
