"""The command line. It exits with 0 on success, 1 if any case fails and 2 for a wrong call."""

from __future__ import annotations

import io
import os
import signal
import sys
from collections.abc import Sequence

from autograd_compiler.cli.arguments import parse_arguments
from autograd_compiler.cli.commands import COMMANDS, report


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    try:
        arguments = parse_arguments(argv)
        return 0 if COMMANDS[arguments.command](arguments) else 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:  # as under `| head`; the interpreter would flush again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except Exception as fault:
        report(fault)
        return 1
