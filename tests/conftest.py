"""What every test shares: a private cache folder, and golden files."""

import os
import tempfile
from pathlib import Path

import pytest


def pytest_addoption(parser):
    parser.addoption(
        "--update-golden", action="store_true", help="rewrite golden files instead of comparing"
    )


def pytest_configure(config):
    # xdist workers inherit the controller's environment, so a kernel is compiled once a run.
    if not hasattr(config, "workerinput"):
        folder = tempfile.TemporaryDirectory(prefix="autograd-compiler-tests-")
        config.add_cleanup(folder.cleanup)
        os.environ["XDG_CACHE_HOME"] = folder.name


@pytest.fixture
def golden(request):
    """`golden(path, text)` asserts that the file holds the text, or with the flag writes it."""

    def compare(path: Path, text: str):
        if request.config.getoption("--update-golden"):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, "utf-8")
        assert text == path.read_text("utf-8"), "if the change is right: pytest --update-golden"

    return compare
