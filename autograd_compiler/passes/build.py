"""Small tools for passes that write new definitions."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from autograd_compiler.ir.expr import Expr, Tensor
from autograd_compiler.ir.mutator import Mutator, index_names
from autograd_compiler.ir.program import Definition, Program, Scan, Statement, fresh_name
from autograd_compiler.passes.guards import is_scatter
from autograd_compiler.passes.terms import total

Rewrite = Callable[[Definition, Scan | None], Iterable[Statement]]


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


def define_total(
    tensor: Tensor, indices: tuple[str, ...], terms: Sequence[Expr], names: Names
) -> list[Definition]:
    """Defines a tensor as the total of `terms`. A scatter among several gets its own definition."""
    parts: list[Definition] = []
    kept = []
    for term in terms:
        if len(terms) > 1 and is_scatter(term):
            parts.append(Definition(names.like(tensor, f"{tensor.name}_part"), indices, term))
            term = parts[-1].element
        kept.append(term)
    return [*parts, Definition(tensor, indices, total(kept))]


def expand_definitions(program: Program, rewrite: Rewrite) -> Program:
    """Replaces each definition, in order, by any number of statements.

    What replaces one in a scan stays in that scan, and a scan that is left empty goes.
    """
    statements: list[Statement] = []
    for statement in program.statements:
        if isinstance(statement, Definition):
            statements += rewrite(statement, None)
            continue
        parts = (part for each in statement.definitions for part in rewrite(each, statement))
        if definitions := tuple(each for part in parts for each in part.definitions):
            statements.append(statement.replace(definitions=definitions))
    return replace(program, statements=tuple(statements))


def map_definitions(program: Program, change: Callable[[Definition], Definition | None]) -> Program:
    """Changes each definition, in order. None drops it."""
    return expand_definitions(program, lambda each, _: filter(None, [change(each)]))
