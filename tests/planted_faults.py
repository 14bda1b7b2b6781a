"""Tests the tests: plants one fault at a time in a copy of the tree, and expects a failure.

Usage: python tests/planted_faults.py [WORD], to plant only the faults whose name has WORD.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
SUITE = ("test_hard_cases.py", "test_generated.py", "test_numbers.py")

# By name: the file, the text that is there, and what it becomes.
FAULTS = {
    "rule: cos loses its sign": (
        "ir/ops.py",
        '(-(g * apply("sin", x)),)',
        '(g * apply("sin", x),)',
    ),
    "rule: a tie of max is not split": ("ir/ops.py", ", 1, 0.5), 0)", ", 1, 1), 0)"),
    "rule: a quotient squares its divisor": ("ir/ops.py", "-(g * y / b)", "-(g * a / (b * b))"),
    "rule: erf has a rounded constant": ("ir/ops.py", "(2 / math.sqrt(math.pi))", "1.128"),
    "rule: a scan's gradient runs forward": (
        "passes/derivatives/differentiate.py",
        "not scan.reverse, tuple(block)",
        "scan.reverse, tuple(block)",
    ),
    "solver: no test of divisibility": (
        "passes/solver/equation.py",
        "self.guards.append(ex.equal(rest % common, 0))",
        "pass",
    ),
    "solver: a range ends one early": (
        "passes/solver/equation.py",
        "ex.within(value, axis.start, axis.stop)",
        "ex.within(value, axis.start, axis.stop - 1)",
    ),
    "solver: the last quotient is lost": (
        "passes/solver/equation.py",
        "high // divisor + 1",
        "high // divisor",
    ),
    "solver: a negative coefficient is taken as positive": (
        "passes/solver/equation.py",
        "-others * sign",
        "-others",
    ),
    "lowering: the last maximum wins a tie": (
        "lower/accumulators.py",
        '"<=" if self.op == "max" else ">="',
        '"<" if self.op == "max" else ">"',
    ),
    "lowering: an accumulator is left out": (
        "lower/accumulators.py",
        "[*self.totals]",
        "[*self.totals[:1]]",
    ),
    "lowering: live buffers share memory": (
        "lower/workspace.py",
        "if all(o.last <= life.first",
        "if all(o.last <= life.first + 1",
    ),
    "lowering: a remainder mask has a lane too many": (
        "lower/arithmetic.py",
        'operate("<", lane_list(range(lanes))',
        'operate("<=", lane_list(range(lanes))',
    ),
    "lowering: a recurrence keeps too few steps": (
        "schedule/rolling.py",
        "rows = 1 + max(",
        "rows = 1 + 0 * max(",
    ),
}


def first_failure(tree):
    # `-m` puts the copy ahead of the installed package.
    command = [sys.executable, "-B", "-m", "pytest", "-xq", "--tb=no", "-k", "not toolchains"]
    command += [f"tests/{name}" for name in SUITE]
    run = subprocess.run(command, cwd=tree, capture_output=True, text=True)
    if run.returncode not in (0, 1):
        sys.exit(f"pytest could not run:\n{run.stdout}{run.stderr}")
    failed = (line.split(" - ")[0] for line in run.stdout.splitlines() if line.startswith("FAILED"))
    return next(failed, None)


def first_failure_with(tree, file, right, wrong):
    path = Path(tree, "autograd_compiler", file)
    text = path.read_text("utf-8")
    path.write_text(text.replace(right, wrong), "utf-8")
    failure = first_failure(tree)
    path.write_text(text, "utf-8")
    return failure


def main(word=""):
    chosen = {name: fault for name, fault in FAULTS.items() if word in name}
    for file, right, _ in chosen.values():
        if (ROOT / "autograd_compiler" / file).read_text("utf-8").count(right) != 1:
            sys.exit(f"{file} no longer has `{right}` exactly once: update this script")
    with tempfile.TemporaryDirectory() as tree:
        for part in ("autograd_compiler", "grammar", "tests"):
            shutil.copytree(ROOT / part, Path(tree, part))
        if failure := first_failure(tree):
            sys.exit(f"with no fault planted: {failure}")
        caught = 0
        for name, fault in chosen.items():
            failure = first_failure_with(tree, *fault)
            caught += failure is not None
            print(f"{name:52} {failure or 'NOT CAUGHT'}", flush=True)
    print(f"{caught} of {len(chosen)} faults caught")
    return caught != len(chosen)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
