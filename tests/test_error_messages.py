"""Each file in errors/ holds faulty kernels (the lines that start with `>`) and their messages.

To add one, write its `>` lines and run `pytest tests/test_error_messages.py --update-golden`.
In arguments.txt a comment gives the call: `A=2x3` is a shape, and `M:4` a size.
"""

import pickle
import re
from pathlib import Path

import pytest

from autograd_compiler.errors import ArgumentError, Error, ProgramError, Span
from autograd_compiler.syntax import read_program
from autograd_compiler.syntax.sizes import bind_sizes, solve_sizes

FILES = sorted(Path(__file__).with_name("errors").glob("*.txt"))


def message_of_text(text):
    with pytest.raises(ProgramError) as raised:
        read_program(text)
    return str(raised.value)


def message_of_call(text):
    kernel, _, call = text.partition("  #")
    program = read_program(kernel)
    shapes = {name: [*map(int, s.split("x"))] for name, s in re.findall(r"(\w+)=(\S+)", call)}
    given = {name: int(size) for name, size in re.findall(r"(\w+):(\S+)", call)}
    with pytest.raises(ArgumentError) as raised:
        bind_sizes(program, solve_sizes(program, shapes, given))
    return str(raised.value)


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_messages(path, golden):
    message = message_of_call if path.stem == "arguments" else message_of_text
    quoted = re.findall(r"(?m)(?:^> .*\n)+", path.read_text("utf-8"))
    assert quoted
    entries = [f"{kernel}{message(re.sub(r'(?m)^> ', '', kernel.rstrip()))}\n" for kernel in quoted]
    golden(path, "\n".join(entries))


def test_a_long_line_is_shown_only_around_the_caret():
    text = "Y[i] = " + "X[i] + " * 500 + "sigmod(X[i])" + " + X[i]" * 500
    _, _, line, carets, _ = message_of_text(text).splitlines()
    assert len(line) < 140
    assert line[carets.index("^") : carets.rindex("^") + 1] == "sigmod(X[i])"


def test_the_caret_stays_under_its_cause_after_tabs_and_crlf():
    _, place, line, carets, _ = message_of_text(
        "T[i] = X[i];\r\n\tY[i] =\texpp(T[i]);"
    ).splitlines()
    assert place.endswith(":2:9") and "\t" not in line
    assert line[carets.index("^") :].startswith("expp")


def test_errors_pickle():
    error = Error("cause", [(Span("file", "x = y", 4, 5), "here")], "fix")
    assert str(pickle.loads(pickle.dumps(error))) == str(error)
