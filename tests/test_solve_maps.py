"""The solver against enumeration, on generated index maps.

A map is Python text. Evaluated on integers it says which element each point reads, and evaluated
on `Index` values it gives the subscripts of `Y = sum[…](A[map] * W[…])`.
"""

import os
import random
from dataclasses import dataclass

import numpy as np
import pytest

from autograd_compiler.harness.reference import evaluate
from autograd_compiler.ir import expr as ex
from autograd_compiler.ir import index as ix
from autograd_compiler.ir.mutator import BindSizes
from autograd_compiler.ir.node import walk
from autograd_compiler.ir.printer import print_program
from autograd_compiler.ir.program import Definition, Program
from autograd_compiler.passes.derivatives.differentiate import gradient
from autograd_compiler.passes.guards import is_scatter
from autograd_compiler.passes.solver.solve import solve

MAPS = int(os.environ.get("SOLVER_MAPS", "400"))
WIDEST = 16  # no generated index reaches it


@dataclass
class Map:
    ranges: dict[str, tuple[str, str]]
    subscripts: list[str]
    sizes: dict[str, int]


def draw_subscript(rng, names, depth, factors):
    def inner():
        return draw_subscript(rng, names, depth - 1, factors)

    match rng.choice(["affine"] * 3 + ["//", "%", "+", "clamp"] if depth else ["affine"]):
        case "affine":
            used = rng.sample(names, rng.randint(1, len(names)))
            terms = [f"{rng.choice([1, 1, 1, -1, -2, 3, 5, 8, *factors])}*{name}" for name in used]
            return " + ".join([*terms, str(rng.randint(-3, 3))])
        case "+":
            return f"{inner()} + {rng.choice([1, -1, 2, 4])}*({inner()})"
        case "clamp":
            return f"{rng.choice(['min', 'max'])}({inner()}, {rng.choice(['0', '4', *names])})"
        case op:
            return f"({inner()}) {op} {rng.choice([3, 4, 7, -2, *factors])}"


def draw_map(seed):
    rng = random.Random(seed)
    sizes = {"S": rng.randint(1, 3)}
    ranges = {}
    for name in "ijk"[: rng.randint(1, 3)]:
        size = name.upper()
        sizes[size] = rng.choice([0, 1, 2, 2, 3, 3, 4, 5, 6, 7])
        choices = [("0", size)] * 6 + [("1", f"{size} + 1")]
        if "i" in ranges:
            choices += [("0", "i + 1"), ("i", size), ("i", "i + 3"), ("max(i - 2, 0)", "i + 1")]
            choices += [("i // 2", "2*i")]
        ranges[name] = rng.choice(choices)
    factors = [2, "S", *(["J"] if sizes.get("J") else [])]
    subscripts = [draw_subscript(rng, list(ranges), 2, factors) for _ in range(rng.randint(1, 2))]
    return Map(ranges, subscripts, sizes)


def points(ranges, known):
    if not ranges:
        yield known
        return
    (name, ends), *inner = ranges
    for value in range(*(eval(end, dict(known)) for end in ends)):
        yield from points(inner, known | {name: value})


def program_of(found, shape):
    """Reads outside `shape` are padded, so any shape will do."""
    names = {name: ix.size(name) for name in found.sizes} | {n: ix.var(n) for n in found.ranges}

    def index(text):
        return ix.as_index(eval(text, names | {"min": ix.minimum, "max": ix.maximum}))

    a = ex.Tensor("A", tuple(map(ix.constant, shape)))
    w = ex.Tensor("W", (ix.constant(WIDEST),) * len(found.ranges))
    subscripts = [index(text) for text in found.subscripts]
    inside = [c for at, n in zip(subscripts, a.shape, strict=True) for c in ex.within(at, 0, n)]
    term = ex.select(ex.all_of(inside), a[subscripts], 0) * w[map(ix.var, found.ranges)]
    axes = tuple(
        ex.Axis(name, index(start), index(f"max({start}, {stop})"))
        for name, (start, stop) in found.ranges.items()
    )
    y = Definition(ex.Tensor("Y", ()), (), ex.Reduce("sum", axes, term))
    return Program("map", tuple(found.sizes), (a, w), (y.tensor,), (y,))


@pytest.mark.parametrize("first", range(4))
def test_solved_gradients_equal_enumeration(first):
    for seed in range(first, MAPS, 4):
        found, rng = draw_map(seed), np.random.default_rng(seed)
        shape = rng.integers(1, 14, len(found.subscripts))
        weights = rng.integers(1, 1000, (WIDEST,) * len(found.ranges))
        expected = np.zeros(shape)
        for point in points(list(found.ranges.items()), found.sizes):
            at = tuple(eval(text, dict(point)) for text in found.subscripts)
            if all(0 <= i < n for i, n in zip(at, shape, strict=True)):
                expected[at] += weights[tuple(point[name] for name in found.ranges)]

        program, bind = program_of(found, shape), BindSizes(found.sizes).program
        with_open_sizes = gradient(program, ["A"])
        inputs = {"A": np.zeros(shape), "W": weights.astype(float), "dY": 1.0}
        for derived in (
            gradient(bind(program), ["A"]),
            with_open_sizes,
            solve(bind(with_open_sizes)),
        ):
            got = evaluate(derived, inputs, found.sizes)["dA"]
            assert np.array_equal(got, expected), f"{seed}: {found}\n{print_program(derived)}"


def test_nearly_all_generated_maps_become_gathers():
    scatters = sums = 0
    for seed in range(100):
        found = draw_map(seed)
        program = BindSizes(found.sizes).program(program_of(found, [9] * len(found.subscripts)))
        derived = gradient(program, ["A"])
        scatters += any(is_scatter(d.body) for d in derived.definitions)
        sums += any(isinstance(node, ex.Reduce) for node in walk(*derived.statements))
    assert sums > 30
    assert scatters <= 10
