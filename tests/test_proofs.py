"""Proofs about subscripts, against Python's own arithmetic at every point."""

import random
import re
from itertools import product

import pytest

from autograd_compiler import limits
from autograd_compiler.errors import Error
from autograd_compiler.ir import expr as ex
from autograd_compiler.ir import index as ix
from autograd_compiler.ir import sets
from autograd_compiler.ir.bounds import ranges_of
from autograd_compiler.ir.node import walk
from autograd_compiler.syntax import read_program
from autograd_compiler.syntax.sizes import bind_sizes


def integer(draw, names, depth):
    if depth == 0:
        return draw.choice(names)
    left, right = (integer(draw, names, draw.randrange(depth)) for _ in range(2))
    n = draw.randint(1, 4)
    forms = [f"{left} + {right}", f"{left} - {right}", f"{left} + {n}", f"{n} - {left}"]
    forms += [f"{n}*{left}", f"{left}//{n}", f"{left}%{n + 1}"]
    return f"({draw.choice([*forms, f'min({left}, {right})', f'max({left}, {n})'])})"


def holds(text, **values):
    return eval(text.replace("&&", "and").replace("||", "or"), {}, values)


def verdict(text, sizes):
    try:
        program = bind_sizes(read_program(text), sizes)
    except Error as error:
        return str(error)
    assert not any(isinstance(node, ix.Checked) for node in walk(*program.statements))
    return None


@pytest.mark.parametrize("seed", range(120))
def test_a_read_is_refused_exactly_when_it_escapes(seed):
    draw = random.Random(seed)
    subscript, stop = integer(draw, "ij", 3), draw.choice(["3", "i", "i+1", "M", "4-i"])
    tests = [f"{integer(draw, 'ij', 2)} {op} {draw.choice('23N')}" for op in ("<", "!=", ">=")]
    guard = draw.choice(["0 < 1", "0 < 1", *tests, " && ".join(tests[:2]), " || ".join(tests[::2])])
    text = f"Y<M>[i] = sum[j in 0:{stop}](select({guard}, X<N>[{subscript}], 0))"
    for m, n in [(1, 1), (3, 2), (4, 9), (6, 5), (2, 30)]:
        points = [{"i": i, "j": j, "N": n} for i in range(m) for j in range(holds(stop, i=i, M=m))]
        reached = [holds(subscript, **point) for point in points if holds(guard, **point)]
        escapes = [value for value in reached if not 0 <= value < n]
        fixed = verdict(text.replace("M", str(m)).replace("N", str(n)), {})
        late = verdict(text, {"M": m, "N": n})
        assert bool(escapes) <= bool(fixed) and bool(escapes) <= bool(late), (text, m, n)
        if reached:  # a read that never happens may be refused all the same
            assert bool(fixed) == bool(escapes), (text, m, n, fixed)
        if escapes:
            assert int(re.search(r"this is (-?\d+)", fixed)[1]) in escapes
        elif reached:
            assert not late or "(if " in late, (text, m, n, late)


@pytest.mark.parametrize("seed", range(120))
def test_an_inferred_range_is_the_longest_that_fits(seed):
    draw = random.Random(seed)
    subscript, n = f"({integer(draw, 'i', 3)} + {draw.randint(0, 2)}*r)", draw.randint(5, 12)
    fits = [all(0 <= holds(subscript, i=i, r=r) < n for r in range(2)) for i in range(2000)]
    text = f"Y[i] = sum[r in 0:2](X<{n}>[{subscript}])"
    if all(fits):
        assert "the range of `i` is unknown" in verdict(text, {})
    elif fits[0]:
        assert read_program(text).outputs[0].shape[0].value == fits.index(False), text


i, j, N = ix.var("i"), ix.var("j"), ix.size("N")
RANGES = ranges_of([ex.Axis("i", ix.ZERO, N), ex.Axis("j", ix.ZERO, i)])
EVEN = ex.equal(i % 2, 0)


def test_sets_decide_what_bounds_cannot():
    assert sets.implies([EVEN], ex.at_least(i, 2), RANGES)  # since j < i, i is not 0
    assert not sets.implies([EVEN], ex.at_least(i, 3), RANGES)
    assert sets.is_empty([EVEN, ex.equal(i % 4, 1)], RANGES)
    assert not sets.is_empty([ex.equal(i % 97, 50), ex.equal(j % 89, 70)], RANGES)


def test_what_is_not_affine_proves_nothing_false():
    assert not sets.is_empty([ex.equal(i * j, 9991)], RANGES)
    assert sets.is_empty([ex.at_least(i * j, 5), ex.at_least(3, i * j), EVEN], RANGES)


def test_the_condition_on_sizes_is_exact():
    from autograd_compiler.ir.points import holds_at

    M = ix.size("M")
    condition = sets.sizes_that_avoid([ex.at_least(2 * (i // 3) + j % 2, M)], RANGES)
    for m, n in product(range(9), range(12)):
        avoided = all(2 * (a // 3) + b % 2 < m for a in range(n) for b in range(a))
        assert holds_at(condition, {M.atom: m, N.atom: n}) == avoided


def test_past_its_effort_the_solver_leaves_a_run_time_check(monkeypatch):
    text = "Y<9>[i] = select(i % 3 == 0, X<7>[i], 0)"
    assert verdict(text, {}) is None
    monkeypatch.setattr(limits, "SOLVER_OPERATIONS", 1)
    assert any(isinstance(node, ix.Checked) for node in walk(*read_program(text).statements))
