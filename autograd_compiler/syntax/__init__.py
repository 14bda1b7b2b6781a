"""From text to the IR.

    tokens, parse    text to a `tree`
    resolve, roles   a tree to `terms`: what each name is, with implicit sums made explicit
    ranges           the range of each index and the shape of each tensor, by solving `unknowns`
    build            terms to definitions, with a `proof` for each read and each call expanded
    sizes            sizes that were left open, once they are known

`elaborate` takes each `def` through these steps.
"""

from __future__ import annotations

from collections.abc import Sequence

from autograd_compiler.ir.program import Program
from autograd_compiler.recursion import with_room


@with_room
def read_program(
    text: str,
    *,
    origin: str = "<kernel>",
    outputs: Sequence[str] | None = None,
    inputs: Sequence[str] | None = None,
    integer_data: bool = False,
    name: str | None = None,
) -> Program:
    """The program that `text` spells, or an `Error` for any fault that the text alone decides.

    `inputs` is only an order: those that it lists come first. With `integer_data`, values are whole
    numbers and `/` truncates.
    """
    # Imported here so that a kernel found in the cache never pays for the parser.
    from autograd_compiler.syntax.elaborate import elaborate
    from autograd_compiler.syntax.parse import parse

    return elaborate(parse(text, origin), outputs, inputs, integer_data, name)
