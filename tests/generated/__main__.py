"""A long run of the property test: `python -m tests.generated --count 20000 --jobs 2`."""

import argparse
import gc
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from rich.progress import track

from .native import TOOLCHAINS
from .properties import Report, check_seeds

BATCH = 20  # programs for one run of the C compiler


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.generated", description=__doc__)
    parser.add_argument("--count", type=int, default=1000, help="how many programs")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--toolchain", choices=TOOLCHAINS, default="quick")
    arguments = parser.parse_args()
    seeds = range(arguments.first, arguments.first + arguments.count)
    batches = [seeds[start : start + BATCH] for start in range(0, len(seeds), BATCH)]
    check, total = partial(check_seeds, toolchain=TOOLCHAINS[arguments.toolchain]), Report()
    # The passes make many small objects and few cycles, so collecting less often saves time.
    with ProcessPoolExecutor(arguments.jobs, None, gc.set_threshold, (100_000,)) as pool:
        for report in track(pool.map(check, batches), "programs", len(batches), transient=True):
            for failure in report.failures.values():
                print(f"{failure}\n", flush=True)
            total.absorb(report)
    print(", ".join(f"{name}: {count}" for name, count in sorted(total.counts.items())))
    print(f"{len(total.failures)} of {len(seeds)} programs failed")
    return 1 if total.failures else 0


if __name__ == "__main__":
    sys.exit(main())
