"""Sizes that the text does not name, solved as the statements relate them."""

from __future__ import annotations

from enum import IntEnum

from autograd_compiler.errors import ProgramError
from autograd_compiler.ir import expr as ex
from autograd_compiler.ir import index as ix
from autograd_compiler.ir.index import Index
from autograd_compiler.ir.mutator import BindSizes
from autograd_compiler.ir.points import sizes_in
from autograd_compiler.syntax import needs
from autograd_compiler.syntax.needs import Need, Note

Side = tuple[Index, Note]  # an extent, and where it comes from


class Kind(IntEnum):
    """Where an equation offers a choice, it is solved for the first kind."""

    OUTPUT = 0  # an axis of a tensor that is being assigned: it must get a value
    CALLEE = 1  # a size of a called `def`
    INPUT = 2  # an axis of an input: without a value, it is a size of its own


class Unknowns:
    def __init__(self) -> None:
        self.kinds: dict[str, Kind] = {}  # oldest first
        self.values: dict[str, Index] = {}
        self.reasons: dict[str, Note] = {}
        self.unsolved: list[Need] = []

    def new(self, kind: Kind, spelling: str) -> Index:
        name = f"{spelling}#{len(self.kinds)}"
        self.kinds[name] = kind
        return ix.size(name)

    def resolve(self, index: Index) -> Index:
        first = index.atom
        while solved := {
            name: self.values[name] for name in sizes_in(index) if name in self.values
        }:
            index = BindSizes(solved).index(index)
        if isinstance(first, ix.Size) and first.name in self.values:
            self.values[first.name] = index  # so that the next look is short
        return index

    def is_known(self, index: Index) -> bool:
        return all(self.kinds.get(name) != Kind.OUTPUT for name in sizes_in(self.resolve(index)))

    def solve(self, left: Index, right: Index, reason: Note | None = None) -> bool:
        """Makes the two equal by giving a value to an unknown, if that can be done."""
        gap = self.resolve(left) - self.resolve(right)
        choices = [
            (abs(n) != 1, self.kinds[atom.name], -int(atom.name.partition("#")[2]), atom.name, n)
            for atom, n in gap.terms
            if isinstance(atom, ix.Size)
            and atom.name in self.kinds
            and (abs(n) == 1 or self.kinds[atom.name] == Kind.CALLEE)
            and atom.name not in sizes_in(gap - atom.alone * n)
        ]
        if not choices:
            return gap is ix.ZERO
        *_, name, n = min(choices)
        self.values[name] = (ix.size(name) * n - gap) // n
        if reason:
            self.reasons[name] = reason
        return self.resolve(gap) is ix.ZERO

    def agree(self, first: Side, second: Side, need: Need) -> None:
        """Makes two extents equal: by solving, or else by a requirement worded as `need` is."""
        (left, left_note), (right, right_note) = first, second
        causes = [self.reasons[name] for name in sizes_in(left, right) if name in self.reasons]
        if not self.solve(left, right, left_note):
            notes = (left_note, right_note, *causes)
            need = Need(ex.equal(left, right), need.message, need.span, notes, need.hint)
            self.unsolved.append(need)
            gap = self.resolve(left - right)
            if ex.equal(gap, 0) is ex.FALSE:
                raise needs.failure(needs.rewritten(need, Spelling(self)), ProgramError)

    def retry(self) -> None:
        """`M*N == 12` can be solved once another equation has given `M`."""
        for need in self.unsolved:
            assert isinstance(need.condition, ex.Constraint)
            self.solve(need.condition.index, ix.ZERO)


class Spelling(BindSizes):
    """Puts in the value of each unknown, and a name that a user can read for each that has none."""

    def __init__(self, unknowns: Unknowns, names: dict[str, str] | None = None) -> None:
        super().__init__({})
        self.unknowns, self.names = unknowns, names or {}

    def rewrite_atom(self, atom: ix.Atom) -> Index:
        if not isinstance(atom, ix.Size):
            return super().rewrite_atom(atom)
        if atom.name in self.unknowns.values:
            return self.index(self.unknowns.resolve(atom.alone))
        return ix.size(self.names.get(atom.name, spelling(atom.name)))


def spelling(unknown: str) -> str:
    return unknown.partition("#")[0]
