"""The README and the pages of docs/ do what they show.

A page runs top to bottom in a scratch folder that has a copy of cases/ and examples/.

- Its `python` blocks run in one namespace.
- A block that is tagged with a file name, as in ```json blur.json, is written to that file.
- In a `console` block, each `$ command` runs in a shell, and must print the lines under it, where
  `...` stands for any text. It must fail if those lines show an error, and succeed otherwise.
- In an `sh` block, which shows no output, each `autograd-compiler` command must succeed.
"""

import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^( *)```(\S*) ?(\S*)\n(.*?)^\1```", re.MULTILINE | re.DOTALL)


def shell(command):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return subprocess.run(
        command,
        shell=True,
        env=os.environ | {"PATH": path},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def run_console(block):
    for command, shown in re.findall(
        r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE
    ):
        result = shell(command)
        pattern = ".*".join(re.escape(part.strip()) for part in shown.split("..."))
        assert re.fullmatch(pattern, result.stdout.strip(), re.DOTALL), (
            f"$ {command}\n{result.stdout}"
        )
        assert (result.returncode != 0) == ("error:" in shown), f"$ {command}\n{result.stdout}"


def run_sh(block):
    for command in re.findall(r"(?:^|&& )(autograd-compiler .*)", block.replace("\\\n", ""), re.M):
        result = shell(command)
        assert result.returncode == 0, f"$ {command}\n{result.stdout}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_runs(page, tmp_path, monkeypatch):
    for folder in ("cases", "examples"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for found in BLOCK.finditer(text):
        _, language, file, block = found.groups()
        block = textwrap.dedent(block)
        if file:
            Path(file).write_text(block, encoding="utf-8")
        elif language == "python":
            blank_lines = "\n" * text.count("\n", 0, found.start(4))  # so tracebacks show the page
            exec(compile(blank_lines + block, str(page), "exec"), namespace)
        elif language == "console":
            run_console(block)
        elif language in ("sh", "bash", "shell"):
            run_sh(block)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text(encoding="utf-8")))
    targets = re.findall(r"\]\((?!\w+:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_a_wrong_transcript_is_caught():
    run_console("$ echo one two\none ...\n")
    for wrong in ("$ echo one two\none\n", "$ echo one; false\none\n"):
        with pytest.raises(AssertionError):
            run_console(wrong)
