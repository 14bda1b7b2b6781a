"""kernels/ is what the compiler generates from cases/ today."""

from pathlib import Path

from autograd_compiler.cli import main

ROOT = Path(__file__).parents[1]


def contents(folder):
    return {path.name: path.read_text() for path in folder.glob("*.[ch]")}


def test_kernels_are_not_stale(tmp_path):
    assert main(["build", str(ROOT / "cases"), "-o", str(tmp_path)]) == 0
    fresh, committed = contents(tmp_path), contents(ROOT / "kernels")
    stale = sorted(name for name in fresh | committed if fresh.get(name) != committed.get(name))
    assert fresh and not stale, "run `autograd-compiler build cases`, and commit kernels/"
