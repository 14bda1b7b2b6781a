"""Says why the C returned an error code. It knows only the code, so the cause is sought here."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from autograd_compiler.errors import ArgumentError, Error
from autograd_compiler.ir.expr import Read
from autograd_compiler.ir.index import Checked, Lookup
from autograd_compiler.ir.mutator import BindSizes
from autograd_compiler.ir.node import walk
from autograd_compiler.ir.printer import print_index
from autograd_compiler.ir.program import Program
from autograd_compiler.limits import SCATTERED_TOTAL
from autograd_compiler.recursion import with_room
from autograd_compiler.runtime.plans import OutOfMemoryError
from autograd_compiler.status import Status
from autograd_compiler.syntax.sizes import bind_sizes


@with_room
def explain(
    status: int,
    program: Program,
    sizes: Mapping[str, int],
    values: Mapping[str, Any],
    needed_bytes: int = 0,
) -> Error:
    """`values` are the inputs, as far as the caller has them as NumPy arrays."""
    match status:
        case Status.NO_MEMORY:
            amount = f" ({needed_bytes:,} bytes)" if needed_bytes else ""
            return OutOfMemoryError(f"there is no memory for the results and workspace{amount}")
        case Status.DIVISION_BY_ZERO:
            hint = "guard the `/`, `//` or `%` with select(divisor != 0, …, 0)"
            return ArgumentError("an integer was divided by zero", hint=hint)
        case Status.BAD_INDEX:
            return _bad_index(program, sizes, values)
    own_sizes = {name: sizes[name] for name in program.sizes}
    try:
        bind_sizes(program, own_sizes)
    except Error as unmet_requirement:
        return unmet_requirement
    return ArgumentError(f"the kernel cannot run with the sizes {own_sizes}")


def _bad_index(program: Program, sizes: Mapping[str, int], values: Mapping[str, Any]) -> Error:
    bind = BindSizes(sizes)
    hint = "correct the data, or write pad(…, 0.0) round the read to allow it"
    suspects = []
    for check in walk(*program.statements):
        if isinstance(check, Checked):
            extent = bind.index(check.extent)
            rule = f"`{print_index(check.index)}` must be in 0:{print_index(extent)}"
            if culprit := _element_outside(check, extent.value, values):
                return ArgumentError(
                    f"a subscript is out of range: {rule}, but {culprit}", hint=hint
                )
            suspects.append(rule)
    rules = "; ".join(dict.fromkeys(suspects))
    if any(rule.endswith(f" 0:{SCATTERED_TOTAL}") for rule in suspects):
        hint = f"integers that are scattered to one place must add up to under {SCATTERED_TOTAL:,}"
    return ArgumentError(f"a subscript is out of range: {rules}", hint=hint)


def _element_outside(check: Checked, extent: int | None, values: Mapping[str, Any]) -> str | None:
    """For a subscript that is a plain read of an input, such as `ids[n]`."""
    atom = check.index.atom
    if extent is None or not (isinstance(atom, Lookup) and isinstance(atom.value, Read)):
        return None
    name = atom.value.tensor.name
    data = np.asarray(values.get(name, ()))
    for position in np.argwhere(~((data >= 0) & (data < extent)))[:1]:
        subscripts = f"[{','.join(map(str, position))}]" if data.ndim else ""
        return f"{name}{subscripts} is {data[tuple(position)]}"
    return None
