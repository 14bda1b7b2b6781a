"""Random formulas full of the patterns that the optimiser looks for, against the reference.

Operands come from a small pool, so factors and subexpressions repeat. One input holds a NaN, which
must reach the same results before and after.
"""

import random

import numpy as np
import pytest

from autograd_compiler.harness.reference import evaluate
from autograd_compiler.passes.derivatives.differentiate import gradient
from autograd_compiler.passes.optimiser.optimise import optimise
from autograd_compiler.passes.optimiser.simplify import simplify
from autograd_compiler.syntax import read_program
from autograd_compiler.syntax.sizes import bind_sizes, solve_sizes

SHAPES = {"s": "", "a": "N", "b": "N", "A": "N,N", "B": "N,N"}
WRAPPERS = ["abs({})", "relu({})", "tanh({})", "(-{})", "sqrt(1 + abs({}))", "{} ** 2", "({} / 3)"]


class Writer:
    def __init__(self, seed):
        self.dice = random.Random(seed)
        self.ranks = {name: len(shape.replace(",", "")) for name, shape in SHAPES.items()}

    def read(self, indices):
        name = self.dice.choice([name for name, rank in self.ranks.items() if indices or not rank])
        subscripts = [self.dice.choice(indices) for _ in range(self.ranks[name])]
        if subscripts and self.dice.random() < 0.15:
            subscripts[0] += self.dice.choice(["-1", "+1", f"+{self.dice.choice(indices)}-2"])
            return f"pad({name}[{','.join(subscripts)}], 0)"
        return f"{name}[{','.join(subscripts)}]" if subscripts else name

    def value(self, indices, depth):
        def part():
            return self.value(indices, depth - 1)

        kinds = ["read", "*", "*", "+", "sum", "sum", "wrap", "select", "common", "/", "max"]
        match self.dice.choice(kinds) if depth else "read":
            case "*":
                return "(" + " * ".join(part() for _ in range(self.dice.choice([2, 2, 3]))) + ")"
            case "+":
                return f"({part()} {self.dice.choice('++-')} {part()} + {self.read(indices)})"
            case "/":
                return f"({part()} / sqrt(2 + abs({self.value(indices[:1], depth - 1)})))"
            case "wrap":
                return self.dice.choice(WRAPPERS).format(f"({part()})")
            case "common":
                shared = part()
                return f"({shared} * {part()} {self.dice.choice('+-')} {part()} * {shared})"
            case "select" if indices:
                index = self.dice.choice(indices)
                condition = self.dice.choice([f"{index} >= 1", f"{index} < 2", f"a[{index}] > 0"])
                return f"select({condition}, {part()}, {self.dice.choice(['0', '0', 's'])})"
            case "sum" | "max" as op if len(indices) < 4:
                return self.reduction(op, indices, depth)
        return self.read(indices)

    def reduction(self, op, indices, depth):
        names = [name for name in "klmn" if name not in indices][: self.dice.choice([1, 1, 2])]
        stops = ["N", "N", "N", *(indices[:1] if op == "sum" else [])]
        ranges = ", ".join(f"{name} in 0:{self.dice.choice(stops)}" for name in names)
        inner = indices + names
        parts = [self.read(inner) for _ in range(self.dice.choice([0, 1, 2, 4]))]
        body = " * ".join([*parts, self.value(inner, depth - 1)])
        return f"{op}[{ranges}]({body})"

    def program(self):
        statements = []
        for name in "TUY":
            indices = ["i", "j"][: self.dice.choice([0, 1, 2, 2])]
            left = f"{name}<{','.join('N' * len(indices))}>[{','.join(indices)}]"
            statements.append(f"{left if indices else name} = {self.value(indices, 2)};")
            self.ranks[name] = len(indices)
        header = ", ".join(f"{name}<{shape}>" if shape else name for name, shape in SHAPES.items())
        return f"def f({header}) -> U, Y {{ {' '.join(statements)} }}"


@pytest.mark.parametrize("seed", range(60))
def test_optimised_formulas_keep_their_values_and_nans(seed):
    text, noise, length = Writer(seed).program(), np.random.default_rng(seed), 5
    forward = read_program(text)
    derived = gradient(forward, (), with_value=True)
    inputs = {
        tensor.name: noise.uniform(-1, 1, [length] * len(tensor.shape)) for tensor in derived.inputs
    }
    victim = inputs[noise.choice(list(SHAPES))]
    spoilt = victim.flat[place := noise.integers(victim.size)]
    sizes = solve_sizes(derived, {name: array.shape for name, array in inputs.items()})
    program = derived if seed % 3 == 0 else bind_sizes(derived, sizes)
    rewritten = optimise(program), simplify(program)
    for victim.flat[place] in (spoilt, np.nan):
        expected = evaluate(derived, inputs)
        for each in rewritten:
            for name, got in evaluate(each, inputs).items():
                scale = 1 + np.abs(np.nan_to_num(expected[name])).max()
                np.testing.assert_allclose(got, expected[name], atol=1e-9 * scale, err_msg=text)
