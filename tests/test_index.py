"""The normal form of subscripts, and the range reasoning, against Python's own integers."""

import itertools
import operator
import random

from autograd_compiler.ir import index as ix
from autograd_compiler.ir.bounds import Tighten, bound, nonnegative, ranges_of
from autograd_compiler.ir.expr import Axis
from autograd_compiler.ir.mutator import BindSizes, substitute_index

i, j, N = ix.var("i"), ix.var("j"), ix.size("N")
RANGES = ranges_of([Axis("i", ix.ZERO, N), Axis("j", ix.constant(-1), i + 2)])
POINTS = [(n, a, b) for n in (1, 2, 5) for a in range(n) for b in range(-1, a + 2)]


def random_index(rng, depth):
    """An index, and a function that computes it from (N, i, j)."""
    if depth == 0:
        k = rng.randint(-4, 6)
        leaves = [(leaf, operator.itemgetter(n)) for n, leaf in enumerate((N, i, j))]
        return rng.choice([*leaves, (ix.constant(k), lambda _: k)])
    (a, f), (b, g) = random_index(rng, depth - 1), random_index(rng, rng.randrange(depth))
    op = rng.choice(
        [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, min, max]
    )
    if op in (operator.floordiv, operator.mod):
        k = rng.choice([-4, -1, 1, 2, 3, 4, 6, None])
        b, g = (ix.constant(k), lambda _: k) if k else (N, operator.itemgetter(0))
    built = ix.extreme(op.__name__, a, b) if op in (min, max) else op(a, b)
    return built, lambda point: op(f(point), g(point))


def value_at(index, point):
    at = {"i": ix.constant(point[1]), "j": ix.constant(point[2])}
    return BindSizes({"N": point[0]}).index(substitute_index(index, at)).value


def test_equal_sums_are_one_node():
    assert (16 * i + j) // 16 is i + j // 16
    assert 4 * (i // 4) + i % 4 is i
    assert (i * N + j) % N is j % N


def test_normal_form_and_bounds_keep_the_value():
    rng = random.Random(0)
    proofs = 0
    for index, meaning in (random_index(rng, 3) for _ in itertools.repeat(None, 600)):
        low, high = bound(index, RANGES, upper=False), bound(index, RANGES, upper=True)
        proved, tightened = nonnegative(index, RANGES), Tighten(RANGES).index(index)
        proofs += proved
        for point in POINTS:
            expected = meaning(point)
            assert value_at(index, point) == value_at(tightened, point) == expected
            assert low is None or value_at(low, point) <= expected
            assert high is None or value_at(high, point) >= expected
            assert expected >= 0 or not proved
    assert proofs > 100
