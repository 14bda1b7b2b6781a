"""Every script in examples/ runs to its end, which asserts that it learned."""

import runpy
import shutil
from pathlib import Path

import pytest

SCRIPTS = sorted((Path(__file__).parents[1] / "examples").glob("*.py"))


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)
def test_example(script, tmp_path, capsys):
    text = script.read_text(encoding="utf-8")
    runpy.run_path(shutil.copy(script, tmp_path), run_name="__main__")
    assert capsys.readouterr().out and "assert " in text
    assert bool(list(tmp_path.glob(f"output/{script.stem}.*"))) == ('"output"' in text)
