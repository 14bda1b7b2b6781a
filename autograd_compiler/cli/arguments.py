"""The command line's grammar."""

from __future__ import annotations

import os
from argparse import Action, ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from autograd_compiler.target import ELEMENT_BYTES, TARGET_NAMES

STAGES = {
    "forward": "the kernel, with its shapes, ranges and sums written out",
    "derived": "its derivative, as the rules and the solver give it",
    "simplified": "that, made readable (the default)",
    "optimised": "what is compiled",
    "schedule": "the loops, tiles and threads chosen",
    "c": "the source",
    "header": "its header",
}


def parse_arguments(argv: Sequence[str] | None) -> Namespace:
    parser = ArgumentParser(
        prog="autograd-compiler",
        description="Compile tensor index expressions, and their gradients, to C.",
        epilog="Exit status: 0 on success, 1 if any case fails, 2 for a wrong call.",
    )
    parser.add_argument("--version", action=_printing(_version), help="print the version")
    parser.add_argument(
        "--cmake-dir",
        action=_printing(lambda: str(Path(__file__).resolve().parents[1] / "cmake")),
        help="print the folder of the CMake package, for -DAutogradCompiler_DIR",
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary.capitalize() + ".")

    build = command("build", "write each case's function as NAME.c and NAME.h")
    check = command("check", "build each case, run it, and compare with golden values")
    show = command("show", "print a kernel's gradient, or any other stage of its compilation")
    bench = command("bench", "time each case")
    listing = command("list", "print each case's name and file, for build systems")

    for each in (build, check, bench, listing):
        each.add_argument(
            "paths",
            nargs="+",
            type=_existing,
            metavar="PATH",
            help="a case file, or a folder whose *.json are cases",
        )
    for each in (build, check):
        each.add_argument(
            "-o",
            "--output",
            type=Path,
            default=Path("kernels"),
            metavar="FOLDER",
            help="where to write (default: kernels)",
        )
        each.add_argument(
            "--force", action="store_true", help="replace files that this compiler did not write"
        )
    _add_show_arguments(show)
    for each in (build, check, show, bench):
        _add_code_arguments(each, target="native" if each is bench else "generic")
    for each in (build, check, show):
        each.add_argument(
            "--lang",
            choices=("c", "c++"),
            default="c",
            help="c++ is a self-contained NAME.cc that takes arrays by reference",
        )
    bench.set_defaults(lang="c")

    arguments = parser.parse_args(argv)
    if arguments.command == "show":
        _check_show_arguments(show, arguments)
    return arguments


def _add_code_arguments(parser: ArgumentParser, target: str) -> None:
    parser.add_argument(
        "--target",
        choices=TARGET_NAMES,
        default=target,
        help=f"the CPU to tune for; the code is right on any other (default: {target})",
    )
    parser.add_argument(
        "-O",
        dest="level",
        type=int,
        choices=range(4),
        default=2,
        metavar="LEVEL",
        help="-O0 gives plain loop nests; any other level is the default, tuned code",
    )


def _add_show_arguments(show: ArgumentParser) -> None:
    source = show.add_mutually_exclusive_group(required=True)
    source.add_argument(
        "path", nargs="?", type=_existing, metavar="PATH", help="case file or folder"
    )
    source.add_argument("-e", dest="text", metavar="TEXT", help="a kernel's text, in place of PATH")
    derivative = show.add_mutually_exclusive_group()
    names: dict[str, Any] = {"type": _names, "action": "extend", "metavar": "A,B"}
    derivative.add_argument("--grad", **names, help="the gradients to derive")
    derivative.add_argument("--jvp", **names, help="use forward mode instead")
    show.add_argument("--outputs", **names, help="with -e: the outputs")
    show.add_argument("--dtype", choices=ELEMENT_BYTES, help="with -e: the data type")
    show.add_argument(
        "--sizes", type=_sizes, action="extend", default=[], metavar="M=8,N=4", help="bind sizes"
    )
    show.add_argument(
        "--stage",
        choices=(*STAGES, "all"),
        metavar="STAGE",
        help="; ".join(f"{name}: {meaning}" for name, meaning in STAGES.items()) + "; or all",
    )
    show.add_argument("--latex", action="store_true", help="print the program as LaTeX")


def _check_show_arguments(show: ArgumentParser, arguments: Namespace) -> None:
    pairs, arguments.sizes = arguments.sizes, dict(arguments.sizes)
    for name, value in pairs:
        if arguments.sizes[name] != value:
            show.error(f"--sizes gives {name} as both {value} and {arguments.sizes[name]}")
    if arguments.path and (arguments.outputs or arguments.dtype):
        show.error("--outputs and --dtype go with -e; a case file has its own")
    if arguments.latex and arguments.stage in ("schedule", "c", "header", "all"):
        show.error(f"--latex typesets one program, which --stage {arguments.stage} is not")
    if arguments.lang == "c++" and arguments.stage == "header":
        show.error("--lang c++ has no header")


def _existing(text: str) -> Path:
    if not os.path.lexists(text):
        hint = "; to show a kernel's text, use show -e TEXT" if "=" in text else ""
        raise ArgumentTypeError(f"there is no file or folder {text!r}{hint}")
    return Path(text)


def _names(text: str) -> tuple[str, ...]:
    names = tuple(name.strip() for name in text.split(","))
    if not all(names):
        raise ArgumentTypeError(f"{text!r} is not a list of names, such as A,B")
    return names


def _sizes(text: str) -> list[tuple[str, int]]:
    pairs = [item.partition("=") for item in text.split(",")]
    if not all(name.strip() and number.strip().isdecimal() for name, _, number in pairs):
        raise ArgumentTypeError(f"{text!r} is not a list of sizes, such as M=8,N=4")
    return [(name.strip(), int(number)) for name, _, number in pairs]


def _version() -> str:
    from importlib.metadata import version

    return f"autograd-compiler {version('autograd-compiler')}"


def _printing(text: Callable[[], str]) -> type[Action]:
    """An option that prints and exits. Unlike argparse's `version`, it never wraps a long path."""

    class Print(Action):
        def __init__(self, option_strings: Sequence[str], dest: str, help: str) -> None:
            super().__init__(option_strings, dest, nargs=0, help=help)

        def __call__(self, parser: ArgumentParser, *_: object, **__: object) -> None:
            print(text())
            parser.exit()

    return Print
