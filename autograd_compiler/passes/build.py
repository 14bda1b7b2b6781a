"""Small tools for passes that write new definitions."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

from autograd_compiler.ir import expr as ex
from autograd_compiler.ir.expr import NOUGHT, Expr, Tensor
from autograd_compiler.ir.mutator import Mutator, index_names
from autograd_compiler.ir.program import Definition, Program, Scan, Statement, fresh_name
from autograd_compiler.passes.summation import is_scatter

Item = TypeVar("Item")
LONGEST_CHAIN = 16  # a longer sum is added up in halves, so that no expression gets deep


class Names:
    """Hands out tensor names that mean nothing else in a program."""

    def __init__(self, program: Program) -> None:
        self.taken = {tensor.name for tensor in program.tensors} | set(program.sizes)
        self.bare = {t.name for t in program.tensors if not t.shape} | set(program.sizes)
        self.indices = index_names(*program.statements)
        self.indices.update(name for d in program.definitions for name in d.indices)

    def like(self, tensor: Tensor, wanted: str) -> Tensor:
        """A new tensor of the same shape and type, called `wanted` or nearly that."""
        name = fresh_name(wanted, self.taken)
        while not self._claim(name, tensor):
            name = fresh_name(name + "_", self.taken)
        return Tensor(name, tensor.shape, tensor.integer)

    def prefixed(self, letter: str, tensor: Tensor) -> Tensor:
        """`dA` for `A`, or `ddA` if that is taken."""
        name = letter + tensor.name
        while not self._claim(name, tensor):
            name = letter + name
        return Tensor(name, tensor.shape)

    def _claim(self, name: str, tensor: Tensor) -> bool:
        if name in self.taken or not tensor.shape and name in self.indices:
            return False
        self.taken.add(name)
        if not tensor.shape:
            self.bare.add(name)
        return True


class RenameTensors(Mutator):
    def __init__(self, renamed: dict[Tensor, Tensor]) -> None:
        super().__init__()
        self.renamed = renamed

    def tensor(self, tensor: Tensor) -> Tensor:
        return self.renamed.get(tensor, tensor)


def total(terms: Sequence[Expr]) -> Expr:
    if len(terms) > LONGEST_CHAIN:
        return total(terms[: len(terms) // 2]) + total(terms[len(terms) // 2 :])
    result = terms[0] if terms else NOUGHT
    for term in terms[1:]:
        if isinstance(term, ex.Apply) and term.op == "neg":
            result -= term.args[0]
        else:
            result += term
    return result


def addends(value: Expr) -> list[Expr]:
    """The terms of `a + b + c`."""
    terms = []
    while isinstance(value, ex.Apply) and value.op == "+":
        value, last = value.args
        terms.append(last)
    return [value, *reversed(terms)]


def define_total(
    tensor: Tensor, indices: tuple[str, ...], terms: Sequence[Expr], names: Names
) -> list[Definition]:
    """Defines a tensor as the total of `terms`. A scatter among several gets its own definition."""
    parts: list[Definition] = []
    kept = []
    for term in terms:
        if len(terms) > 1 and is_scatter(term, indices):
            parts.append(Definition(names.like(tensor, f"{tensor.name}_part"), indices, term))
            term = parts[-1].element
        kept.append(term)
    return [*parts, Definition(tensor, indices, total(kept))]


def each_definition(
    statement: Statement, rewrite: Callable[[Definition, Scan | None], Iterable[Statement]]
) -> list[Statement]:
    """Replaces each definition by several. What replaces one in a scan stays in that scan."""
    if isinstance(statement, Definition):
        return list(rewrite(statement, None))
    parts = (part for d in statement.definitions for part in rewrite(d, statement))
    definitions = tuple(d for part in parts for d in part.definitions)
    return [statement.replace(definitions=definitions)] if definitions else []


def reachable(roots: Iterable[Item], following: Callable[[Item], Iterable[Item]]) -> list[Item]:
    """Everything that can be reached from the roots. Barring cycles, each comes before all that
    follow it, and otherwise in order from left to right."""
    finished: list[Item] = []
    seen: set[Item] = set()
    stack = [(root, False) for root in roots]
    while stack:
        item, is_finished = stack.pop()
        if is_finished:
            finished.append(item)
        elif item not in seen:
            seen.add(item)
            stack += [(item, True), *((successor, False) for successor in following(item))]
    return finished[::-1]


def prune(program: Program) -> Program:
    reads = {d.tensor: [read.tensor for read in d.reads] for d in program.definitions}
    live = set(reachable(program.outputs, lambda tensor: reads.get(tensor, ())))
    statements = (
        part
        for statement in program.statements
        for part in each_definition(statement, lambda d, _: [d] if d.tensor in live else [])
    )
    return replace(program, statements=tuple(statements))


def finish(program: Program, names: Names) -> Program:
    """Drops dead code, and renames the second version of a tensor if it is no longer an output."""
    program = prune(program)
    hidden = [t for t in program.tensors if t.version and t not in program.outputs]
    return (
        RenameTensors({t: names.like(t, t.name) for t in hidden}).program(program)
        if hidden
        else program
    )
