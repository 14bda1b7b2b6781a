"""The tensors and sizes of one `def`, as its statements are read in order."""

from __future__ import annotations

from collections.abc import Mapping

from autograd_compiler import limits
from autograd_compiler.errors import ProgramError, Span, counted, did_you_mean
from autograd_compiler.ir import index as ix
from autograd_compiler.ir.index import Index
from autograd_compiler.ir.notation import CONSTANTS
from autograd_compiler.ir.printer import print_shape
from autograd_compiler.syntax import integers, tree
from autograd_compiler.syntax.terms import Operation, Real, Term, Variable, Whole
from autograd_compiler.syntax.tree import Mention, Phrase
from autograd_compiler.syntax.unknowns import Kind, Unknowns


class Scope:
    def __init__(self, function: tree.Function, size_parameters: Mapping[str, Index]) -> None:
        self.function, self.unknowns = function, Unknowns()
        self.mentions = [phrase for phrase in function.phrases if isinstance(phrase, Mention)]
        self.size_spans = self._find_size_spans(size_parameters)
        self.sizes = self._find_sizes(size_parameters)
        self.parameters = {m.name: m for m in function.inputs if m.name not in size_parameters}
        self.results = {mention.name: mention for mention in function.outputs}
        self.shapes = self._find_shapes()
        self.inputs: dict[str, Variable] = {}
        self.current: dict[str, Variable] = {}
        self.first_seen: dict[str, int] = {}  # as a tensor, not as an index or a size
        self.assigned: list[Variable] = []
        # Where an index or a constant took a bare name that these have too.
        self.hidden_scalars: dict[Variable, Span] = {}
        self.hidden_parameters: dict[str, Span] = {}
        self.last_target = {t.name: t for step in function.assignments for t in step.targets}

    def _find_size_spans(self, size_parameters: Mapping[str, Index]) -> dict[str, Span]:
        """For each size, the first place that makes it one."""
        passed = [mention for mention in self.function.inputs if mention.name in size_parameters]
        shapes = [entry for mention in self.mentions for entry in mention.shape or ()]
        named = list(tree.bare_in_integers(*self.function.sizes, *shapes, *passed))
        return {mention.name: mention.span for mention in reversed(named)}

    def _find_sizes(self, size_parameters: Mapping[str, Index]) -> dict[str, Index]:
        """In order of first appearance."""
        sizes = {}
        for mention in self.mentions:
            if mention.bare and mention.name in self.size_spans:
                if mention.name in CONSTANTS:
                    message = f"`{mention.name}` is a constant, so it cannot name a size"
                    raise ProgramError(message, [(mention.span, "")], "choose another name")
                sizes[mention.name] = size_parameters.get(mention.name, ix.size(mention.name))
        return sizes

    def _find_shapes(self) -> dict[str, tuple[tuple[Index, ...], Span]]:
        """The shape of each tensor that has one written anywhere."""
        shapes: dict[str, tuple[tuple[Index, ...], Span]] = {}
        for mention in self.mentions:
            if mention.shape is None or self._changes_shape(mention):
                continue
            shape = self.shape(mention)
            first, span = shapes.setdefault(mention.name, (shape, mention.span))
            if first != shape:
                raise ProgramError(
                    f"`{mention.name}` is given two shapes",
                    [
                        (span, f"{print_shape(first)} here"),
                        (mention.span, f"{print_shape(shape)} here"),
                    ],
                    "a tensor has one shape, and writing it once is enough",
                )
        return shapes

    def _changes_shape(self, mention: Mention) -> bool:
        """In `def f(A<M,N>) -> A<N,M>`, the second shape is only for the last assignment."""
        first = self.parameters.get(mention.name)
        return mention is self.results.get(mention.name) and bool(first and first.shape is not None)

    def shape(self, mention: Mention) -> tuple[Index, ...]:
        entries = mention.shape or ()
        shape = tuple(fixed_integer(self._extent(entry)) for entry in entries)
        for entry, extent in zip(entries, shape, strict=True):
            if (extent.value or 0) < 0:
                raise ProgramError(
                    "a size cannot be negative", [(entry.span, f"this is {extent.value}")]
                )
        return shape

    def _extent(self, phrase: Phrase) -> Term:
        match phrase:
            case tree.Number(value=value):
                return number(phrase.span, value)
            case tree.Group(args=(inner,)):
                return self._extent(inner)
            case Mention(name=name) if phrase.bare:
                return Whole(phrase.span, (), self.sizes[name])
            case tree.Operator(op=op) | tree.Call(name=op) if isinstance(phrase, tree.Operator) or (
                op in ("min", "max") and len(phrase.args) == 2
            ):
                return Operation(phrase.span, tuple(map(self._extent, phrase.args)), op)
        hint = "a shape holds sizes, integers, `+ - * // %`, `min` and `max`"
        raise ProgramError("this cannot stand in a shape", [(phrase.span, "")], hint)

    def read(self, mention: Mention) -> Variable:
        """What the name means here. The first read of a name not yet assigned makes it an input."""
        name = mention.name
        if name not in self.current:
            if self.function.has_header and name not in self.parameters:
                raise self._not_a_parameter(mention)
            self.current[name] = self.new_input(mention)
        self.current[name].is_read = True
        return self.current[name]

    def hide(self, mention: Mention, is_bound: bool = False) -> None:
        """Notes that a bare name is not the tensor that has it."""
        name, known = mention.name, self.current.get(mention.name)
        if known and not known.shape and not is_bound:
            self.hidden_scalars.setdefault(known, mention.span)
        elif not known and name in self.parameters and self.parameters[name].bare:
            self.hidden_parameters.setdefault(name, mention.span)

    def new_input(self, mention: Mention) -> Variable:
        name = mention.name
        variable = self.inputs[name] = self._new(name, mention.span)
        variable.is_input = True
        variable.integer = name in self.parameters and self.parameters[name].integer
        return variable

    def _not_a_parameter(self, mention: Mention) -> ProgramError:
        name, function = mention.name, self.function
        if name in self.last_target:
            labels = [(mention.span, "read here"), (self.last_target[name].span, "assigned here")]
            hint = f"assign it first, or make it a parameter of `{function.name}`"
            return ProgramError(f"`{name}` is read before it is assigned", labels, hint)
        return ProgramError(
            f"`{name}` is not a parameter of `{function.name}`",
            [(mention.span, ""), (function.span, "a `def` sees only its own names")],
            did_you_mean(name, [*self.parameters, *self.current, *self.sizes])
            or "add it to the header" + ", or name it in a shape if it is a size" * mention.bare,
        )

    def version(self, target: Mention) -> Variable:
        """The tensor that an assignment to `target` makes."""
        variable = self._new(target.name, target.span)
        result = self.results.get(target.name)
        if result and self.last_target[target.name] is target:
            variable.integer = result.integer
            if result.shape is not None and self._changes_shape(result):
                variable.shape, variable.span = self.shape(result), result.span
        return variable

    def assign(self, variable: Variable) -> None:
        variable.earlier = self.current.get(variable.name)
        self.current[variable.name] = variable
        self.assigned.append(variable)

    def _new(self, name: str, span: Span) -> Variable:
        self.first_seen[name] = min(span.start, self.first_seen.get(name, span.start))
        if name not in self.shapes:
            return Variable(name, span)
        shape, span = self.shapes[name]
        return Variable(name, span, shape=shape, has_rank=True, declared=True)

    def give_rank(self, variable: Variable, rank: int, span: Span) -> None:
        if not variable.has_rank:
            limits.check(rank, limits.RANK, "axes", span)
            kind = Kind.INPUT if variable.is_input else Kind.OUTPUT
            variable.shape = tuple(
                self.unknowns.new(kind, f"{variable.name}_{n}") for n in range(rank)
            )
            variable.has_rank, variable.span = True, span
        if rank == 0 and variable.declared and variable.shape == (ix.ONE,) and not variable.used:
            variable.shape = ()  # `alpha<1>` with no subscript
        variable.used = True
        if rank != len(variable.shape):
            name, axes = variable.name, counted(len(variable.shape), "axis", "axes")
            labels = [(span, counted(rank, "subscript")), (variable.span, axes)]
            example = ",".join(
                "ijklmnopqrstuvwxyzabcdefgh"[n % 26] for n in range(len(variable.shape))
            )
            hint = f"write one subscript for each axis, as in `{name}[{example}]`"
            raise ProgramError(
                f"`{name}` has {axes}, but is used with {counted(rank, 'subscript')}",
                labels[:1] if variable.span == span else labels,
                hint if variable.shape else f"it is a scalar: write `{name}`",
            )


def number(span: Span, value: int | float) -> Term:
    return Whole(span, (), ix.constant(value)) if isinstance(value, int) else Real(span, (), value)


def fixed_integer(term: Term) -> Index:
    """An integer expression of sizes alone."""

    def refuse(part: Term) -> Index:
        hint = "write an integer, or a size that some shape names"
        raise ProgramError("a size is needed here", [(part.span, "this is not fixed")], hint)

    return integers.to_index(term, refuse)
