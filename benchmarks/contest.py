"""Times each contender on each workload, run after run, and checks every result."""

import os
from collections.abc import Iterable, Mapping
from contextlib import closing

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

from benchmarks.contenders import CONTENDERS, PEERS, Job
from benchmarks.measure import Hosts, Timing
from benchmarks.results import Results
from benchmarks.suites import WORKLOADS
from benchmarks.values import Summary, difference

_CLOSE = 1.5  # after the first run, a form or a peer is timed again only if it was this near
_UNCHECKED = ("10x", "empty-torch", "empty-jax")
_AVX2_ONLY = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}


def confine(target: str, threads: int) -> None:
    """Gives every process started from now on the same cores and the same instructions."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    os.environ.pop("OMP_WAIT_POLICY", None)
    os.environ["OMP_NUM_THREADS"] = str(threads)
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # or its pool starts up during the timing
    if target == "avx2":
        os.environ.update(_AVX2_ONLY)


def contenders_for(name: str, also: Iterable[str], peers: Iterable[str]) -> list[str]:
    workload = WORKLOADS[name]
    special = {
        "formula": ["ours"],
        "linear": ["ours", "10x"],
        "overhead": ["ours", "in-torch", "empty-torch", "in-jax", "empty-jax"],
    }
    if workload.family in special:
        return special[workload.family]
    if workload.trains:  # a `Trainer` decides for itself which sizes to fix
        also = [other for other in also if other not in ("run-time-sizes", "changing-size")]
    return ["ours", *also, *peers]


def hold_contest(
    entries: Mapping[str, list[str]], target: str, window: float, runs: int, results: Results
) -> None:
    """A workload's contenders run one after another, so that any drift hits them all alike."""
    jobs = [Job(name, who, target, window) for name, those in entries.items() for who in those]
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns()[:2], MofNCompleteColumn(), TimeElapsedColumn())
    # Redrawing on a timer would take a core from the contender.
    with closing(Hosts()) as hosts, Progress(*columns, console=console, auto_refresh=False) as bar:
        referee = _Referee(hosts, results.failures)
        task = bar.add_task("", total=runs * len(jobs))
        for job in jobs * runs:
            bar.update(task, description=f"{job.name:20} {job.contender:14}", refresh=True)
            if _can_matter(job, entries[job.name], results) and (timing := referee.fastest(job)):
                results.timings.setdefault(job.name, {}).setdefault(job.contender, []).append(
                    timing
                )
                if not console.is_terminal:
                    console.print(f"{job.name} {job.contender}: {timing.seconds * 1e3:.4g} ms")
            bar.advance(task)


def _can_matter(job: Job, contenders: list[str], results: Results) -> bool:
    """A peer that is far behind another cannot decide any speed-up."""
    earlier = results.timings.get(job.name, {}).get(job.contender, [])
    quiet = [timing.seconds for timing in earlier if not timing.disturbed]
    if job.contender not in PEERS or not quiet:
        return True
    contests = [CONTENDERS[who].rivals for who in contenders]
    fastest = [results.figure(job.name, rivals) for rivals in contests if job.contender in rivals]
    return any(best and min(quiet) <= _CLOSE * best for best in fastest)


class _Referee:
    def __init__(self, hosts: Hosts, failures: list[str]) -> None:
        self._hosts, self._failures = hosts, failures
        self._expected: dict[str, list[Summary]] = {}
        self._forms: dict[Job, list[int]] = {}

    def fastest(self, job: Job) -> Timing | None:
        """Of the job's forms that give the right values."""
        forms = self._forms.get(job, range(self._hosts.form_count(job)))
        timings = [timing for form in forms if (timing := self._checked(job._replace(form=form)))]
        near = _CLOSE * min((timing.seconds for timing in timings), default=0)
        self._forms[job] = [t.form for t in timings if t.disturbed or t.seconds <= near]
        return min(timings, default=None)

    def _checked(self, job: Job) -> Timing | None:
        try:
            timing, summaries = self._hosts.measure(job)
            unchecked = job.contender in _UNCHECKED
            fault = None if unchecked else difference(summaries, self._reference(job))
        except RuntimeError as error:  # which is also what a crash raises
            fault = str(error)
        if fault is None:
            return timing
        title = CONTENDERS[job.contender].title
        self._failures.append(f"{job.name}, {title}, form {job.form}: {fault}")
        return None

    def _reference(self, job: Job) -> list[Summary]:
        if job.name not in self._expected:
            reference = job._replace(contender="reference", form=0, window=0)
            self._expected[job.name] = self._hosts.measure(reference)[1]
        return self._expected[job.name]
