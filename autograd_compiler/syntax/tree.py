"""A program as it was written."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from autograd_compiler.errors import Span


@dataclass(eq=False)
class Phrase:
    """Any expression."""

    span: Span
    args: tuple[Phrase, ...]
    depth: int = field(init=False)
    length: int = field(init=False)  # `b` counts twice in `a < b < c`

    def __post_init__(self) -> None:
        self.depth = 1 + max((part.depth for part in self.parts), default=0)
        self.length = 1 + sum(part.length for part in self.parts)

    @property
    def parts(self) -> tuple[Phrase, ...]:
        return self.args


@dataclass(eq=False)
class Number(Phrase):
    value: int | float


@dataclass(eq=False)
class Mention(Phrase):
    """A name, perhaps with a shape, perhaps with subscripts (the `args`)."""

    name: str
    shape: tuple[Phrase, ...] | None = None
    subscripted: bool = False
    integer: bool = False  # `: int`, in a header

    @property
    def bare(self) -> bool:
        return self.shape is None and not self.subscripted

    @property
    def parts(self) -> tuple[Phrase, ...]:
        return (*(self.shape or ()), *self.args)


@dataclass(eq=False)
class Operator(Phrase):
    op: str  # a key of `OPS`


@dataclass(eq=False)
class Call(Phrase):
    name: str


@dataclass(eq=False)
class Group(Phrase):
    """Parentheses. They matter to the implicit sum."""


@dataclass(eq=False)
class Binder(Phrase):
    """A reduction's index. The `args` are its range, if that is written."""

    name: str


@dataclass(eq=False)
class Reduction(Phrase):
    op: str
    binders: tuple[Binder, ...]

    @property
    def parts(self) -> tuple[Phrase, ...]:
        return (*self.binders, *self.args)


@dataclass(eq=False)
class Assignment:
    span: Span
    targets: tuple[Mention, ...]
    value: Phrase


@dataclass(eq=False)
class Recurrence:
    span: Span  # of `scan t`
    index: str
    reverse: bool
    body: tuple[Assignment, ...]


@dataclass(eq=False)
class Function:
    """A `def`, or the statements outside any, which have no header."""

    span: Span
    name: str
    body: tuple[Assignment | Recurrence, ...]
    has_header: bool = False
    sizes: tuple[Phrase, ...] = ()
    inputs: tuple[Mention, ...] = ()
    outputs: tuple[Mention, ...] = ()

    @property
    def assignments(self) -> list[Assignment]:
        blocks = (item.body if isinstance(item, Recurrence) else [item] for item in self.body)
        return [assignment for block in blocks for assignment in block]

    @property
    def phrases(self) -> Iterator[Phrase]:
        yield from descend(*self.sizes, *self.inputs, *self.outputs)
        for assignment in self.assignments:
            yield from descend(*assignment.targets, assignment.value)


@dataclass(eq=False)
class Module:
    functions: dict[str, Function]
    main: Function


def descend(*roots: Phrase) -> Iterator[Phrase]:
    """The roots and all that is in them, in the order of the text."""
    stack = list(reversed(roots))
    while stack:
        phrase = stack.pop()
        yield phrase
        stack += reversed(phrase.parts)


def bare_name(phrase: Phrase) -> str | None:
    return phrase.name if isinstance(phrase, Mention) and phrase.bare else None


def names_in_integers(*roots: Phrase) -> Iterator[str]:
    return (mention.name for mention in bare_in_integers(*roots))


def bare_in_integers(*roots: Phrase) -> Iterator[Mention]:
    """The bare names in integer expressions, less those under `int(…)`, which holds a value."""
    stack = list(reversed(roots))
    while stack:
        phrase = stack.pop()
        if isinstance(phrase, Mention) and phrase.bare:
            yield phrase
        elif isinstance(phrase, Operator | Group | Call) and not is_call(phrase, "int"):
            stack += reversed(phrase.args)


def is_call(phrase: Phrase, name: str) -> bool:
    return isinstance(phrase, Call) and phrase.name == name
