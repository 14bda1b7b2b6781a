"""Runs a test's script in a Python process of its own."""

import os
import subprocess
import sys
from textwrap import dedent

PRELUDE = "import numpy as np\nimport autograd_compiler as ac\n"


def start_python(script, **environment):
    return subprocess.Popen(
        [sys.executable, "-c", PRELUDE + dedent(script)],
        env=os.environ | {name: str(value) for name, value in environment.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def output_of(process):
    try:
        printed, complaints = process.communicate(timeout=300)
    finally:
        process.kill()
    assert process.returncode == 0, complaints
    return printed.strip()


def run_python(script, **environment):
    return output_of(start_python(script, **environment))
