"""Mutated kernels give a program or an `Error`, and a program prints and reads back the same.

For a longer run: `FUZZ_KERNELS=200000 FUZZ_SEED=1 pytest tests/test_parser_fuzz.py`.
"""

import os
import random
import re
import traceback
from itertools import islice, product

import numpy as np
from test_error_messages import FILES
from test_language import MEANINGS

from autograd_compiler.errors import Error
from autograd_compiler.harness.reference import DataFault, evaluate
from autograd_compiler.ir.latex import latex_program
from autograd_compiler.ir.printer import print_program
from autograd_compiler.syntax import read_program
from autograd_compiler.syntax.sizes import bind_sizes

TOKEN = re.compile(r"\w+(?:\.\d+)?|\*\*|//|->|[<>=!]=|&&|\|\||\S")
FAULTY = [line[2:] for path in FILES for line in re.findall(r"(?m)^> .*", path.read_text("utf-8"))]
KERNELS = [TOKEN.findall(text.partition("#")[0]) for text in (*MEANINGS, *FAULTY)]
REFUSED = ()  # an outcome with no outputs
ODD = ["\0", "\n", "#", "\u2212", "\u03b1", "\ud800", "1e999", "9" * 30, "-", "<1>", "[]", ": int"]
PHRASE = re.compile(r"\w+ (?:\[[^][]*\]|\([^()]*\)|<[^<>]*>)|\b[a-zA-Z]\b|\b\d+\b")


def kind(token):
    return token[0].isalpha(), token[0].isdigit(), token in "+-*//%**", len(token) == 1


def mutated(draw):
    tokens, donor = list(draw.choice(KERNELS)), draw.choice(KERNELS)
    for _ in range(draw.randint(1, 3)):
        place, start = draw.randrange(len(tokens) + 1), draw.randrange(len(donor) + 1)
        match draw.randrange(10):
            case 0:
                del tokens[place : place + draw.randint(1, 3)]
            case 1:
                tokens[place:place] = draw.choice([[draw.choice(ODD)], donor[start : start + 4]])
            case 2:
                tokens += [";", *donor]
            case 3 | 4 | 5 if place < len(tokens):  # like for like gets past the parser
                like = [token for token in tokens + donor if kind(token) == kind(tokens[place])]
                tokens[place] = draw.choice(like)
            case _ if spots := list(PHRASE.finditer(text := " ".join(tokens))):
                spot, phrase = (
                    draw.choice(spots),
                    draw.choice(PHRASE.findall(f"{text} {' '.join(donor)}")),
                )
                tokens = TOKEN.findall(f"{text[: spot.start()]} {phrase} {text[spot.end() :]}")
    return " ".join(tokens)


def outcome(program, sizes, seed):
    draw = np.random.default_rng(seed)
    try:
        bound = bind_sizes(program, sizes)
    except Error as error:
        assert str(error)
        return REFUSED
    shapes = [[extent.value for extent in tensor.shape] for tensor in bound.tensors]
    if any(np.prod(shape, dtype=float) > 10_000 for shape in shapes):
        return None
    inputs = {
        tensor.name: draw.integers(0, 2, shape) if tensor.integer else draw.uniform(0, 2, shape)
        for tensor, shape in zip(bound.inputs, shapes, strict=False)
    }
    try:
        return list(evaluate(program, inputs, sizes).values())
    except DataFault:
        return REFUSED


def never_runs(program):
    every = product(range(1, 9), repeat=len(program.sizes))
    tried = (dict(zip(program.sizes, sizes, strict=True)) for sizes in islice(every, 5000))
    return all(outcome(program, sizes, 0) is REFUSED for sizes in tried)


def survives(text, draw):
    """Whether the text ran. The evaluator asserts that no unchecked read leaves its tensor."""
    try:
        program = read_program(text)
    except Error as error:
        assert str(error)
        return False
    assert latex_program(program)
    try:
        again = read_program(print_program(program))
    except Error:
        # With its calls expanded, the text may show at once what every call would have found.
        assert never_runs(program)
        return False
    assert (again.inputs, again.outputs) == (program.inputs, program.outputs)
    assert sorted(again.sizes) == sorted(program.sizes)
    sizes, seed = {name: draw.randint(1, 5) for name in program.sizes}, draw.randrange(1000)
    if re.search(r"\d{3}", text) or not (first := outcome(program, sizes, seed)):
        return False
    for ours, theirs in zip(first, outcome(again, sizes, seed), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-12)
    return True


def test_a_kernel_whose_printed_form_is_refused_never_runs():
    draw = random.Random(0)
    assert not survives("Y<N+1>[N] = x<-N>[N-1]", draw)
    call = "def f(X<M*w>, W<N>) -> Y<M> { Y[m] = X[m*N - n] * W[n]; } Y = f(x<6>, w<3>)"
    assert not survives(call, draw)
    assert not never_runs(read_program("Y[i] = x<N>[i+7]"))


def test_mutated_kernels():
    count, ran, findings = int(os.environ.get("FUZZ_KERNELS", 1500)), 0, []
    draw = random.Random(int(os.environ.get("FUZZ_SEED", 0)))
    for _ in range(count):
        text = mutated(draw)
        try:
            ran += survives(text, draw)
        except Exception as error:  # a long run goes on, to report them all
            findings.append(f"{text!r}\n{traceback.format_exception(error, limit=-1)[1]}{error!r}")
    assert not findings, "\n\n".join(findings)
    assert ran > count // 10
