"""Everything besides the program that decides its C."""

from dataclasses import dataclass

from autograd_compiler.target import TARGETS, Target


@dataclass(frozen=True)
class Options:
    dtype: str = "float"
    target: Target = TARGETS["generic"]
    tuned: bool = True  # False is -O0: no optimiser, and plain loops
    lang: str = "c"
    portable: bool = True  # whether to add plain loops for a processor that lacks the target
    parameters: tuple[str, ...] | None = None  # the pointers' order; an in/out tensor then has one
    estimates: tuple[tuple[str, int], ...] = ()  # typical values of run-time sizes, to tune for
    seed: int | None = None  # draws a random legal schedule, for tests
