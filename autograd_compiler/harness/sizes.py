"""Values for the sizes that a case leaves open.

Distinct primes make a swapped size, a wrong stride or a dropped remainder show. A size gives up
being prime only where a requirement, such as `H % 2 == 0`, leaves no choice.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import isqrt

from autograd_compiler.errors import CaseError
from autograd_compiler.harness.reference.run import measure, measure_each
from autograd_compiler.ir import expr as ex
from autograd_compiler.ir.expr import Expr
from autograd_compiler.ir.index import Index, Quotient, Size
from autograd_compiler.ir.mutator import BindSizes
from autograd_compiler.ir.node import walk
from autograd_compiler.ir.program import Program
from autograd_compiler.passes.cost import operations

_PRIMES = [n for n in range(2, 4100) if all(n % d for d in range(2, isqrt(n) + 1))]
_LEAST_PRIMES = (1031, 521, 257, 131, 67, 37, 19, 11, 5, 3, 2)


def choose_sizes(program: Program, most_work: int) -> dict[str, int]:
    """The largest such sizes at which the program does no more than `most_work` operations."""
    if not program.sizes:
        return {}
    needs = [requirement.condition for requirement in program.requirements]
    extents = dict.fromkeys(e for t in program.tensors for e in t.shape if e.value is None)
    for least_extent, wishes in ((2, _whole_groups(program)), (2, []), (1, [])):
        conditions = [*needs, *wishes, *(ex.at_least(extent, least_extent) for extent in extents)]
        found = None
        for least in reversed(_LEAST_PRIMES):
            primes = [prime for prime in _PRIMES if prime >= least]
            # Later sizes tend to be the small ones, such as a filter's taps.
            start = dict(zip(reversed(program.sizes), primes * len(program.sizes), strict=False))
            sizes = _repaired(start, conditions)
            if found and sizes and work(program, sizes) > most_work:
                break
            found = sizes or found
        if found:
            return {name: found[name] for name in program.sizes}
    raise CaseError(
        f"no values were found for {', '.join(program.sizes)} that suit the kernel",
        hint=f'bind them in the case file, as in "sizes": {{"{program.sizes[0]}": 16}}',
    )


def work(program: Program, sizes: Mapping[str, int]) -> int:
    """The program's arithmetic, loads and stores at these sizes."""
    return operations(BindSizes(sizes).program(program))


def _whole_groups(program: Program) -> list[Expr]:
    """A kernel that divides one size by another, as in `K // G`, expects nothing left over."""
    wishes: list[Expr] = []
    for node in walk(*program.statements):
        if not isinstance(node, Quotient) or node.divisor.value is not None or node.free:
            continue
        if not any(isinstance(part, Expr) for part in walk(node)):  # it reads no data
            whole = ex.equal(node.dividend % node.divisor, 0)
            wishes.append(ex.all_of([ex.at_least(node.dividend, 2 * node.divisor), whole]))
    return wishes


def _repaired(sizes: dict[str, int], conditions: Sequence[Expr]) -> dict[str, int] | None:
    """Changes one size at a time, to mend the first broken condition and break few others."""
    names = {c: [n.name for n in walk(c) if isinstance(n, Size)] for c in conditions}
    changed: set[str] = set()
    for _ in range(4 * len(sizes)):
        broken = next((c for c in conditions if not measure(c, sizes)), None)
        if broken is None:
            return sizes
        moves = []
        for name in names[broken]:
            related = [c for c in conditions if name in names[c]]
            before = sum(not measure(c, sizes) for c in related)
            for rank, value in enumerate(_mending_values(broken, sizes, name)):
                gain = before - sum(not measure(c, sizes | {name: value}) for c in related)
                moves.append(((name in changed, -gain, value < sizes[name], rank), name, value))
        if not moves:
            return None
        _, name, value = min(moves)
        sizes = sizes | {name: value}
        changed.add(name)
    return None


def _mending_values(condition: Expr, sizes: dict[str, int], name: str) -> list[int]:
    """Some values of one size that meet the condition, ranked: unused, then prime, then near."""
    ceiling = max(4100, 4 * max(sizes.values()))
    numbers = [n.offset for n in walk(condition) if isinstance(n, Index)]
    candidates = [*range(1, ceiling), *(abs(n) + step for n in numbers for step in range(64))]
    holds = measure_each(condition, sizes, name, candidates)
    used, primes = set(sizes.values()), set(_PRIMES)
    fitting = sorted(
        dict.fromkeys(value for value, good in zip(candidates, holds, strict=True) if good),
        key=lambda value: abs(value - sizes[name]),
    )[:40]
    return sorted(fitting, key=lambda value: (value in used, value not in primes))
