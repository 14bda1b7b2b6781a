"""Decides what each name is: a size, an index or a tensor, and which assignment of that tensor."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Protocol

from autograd_compiler import limits
from autograd_compiler.errors import ProgramError, Span, counted
from autograd_compiler.ir.expr import Tensor
from autograd_compiler.ir.index import Index, Size
from autograd_compiler.ir.notation import CONSTANTS
from autograd_compiler.ir.program import Program
from autograd_compiler.syntax import functions, implicit, integers, roles, tree
from autograd_compiler.syntax.formulas import is_formula
from autograd_compiler.syntax.scope import Scope, fixed_integer, number
from autograd_compiler.syntax.terms import (
    Argument,
    Assign,
    Block,
    Counter,
    Element,
    Fold,
    Formula,
    Invoke,
    Loop,
    NamedSize,
    Operation,
    Term,
    Variable,
    bare_axes,
)
from autograd_compiler.syntax.tree import Mention, Phrase
from autograd_compiler.syntax.unknowns import Kind

Loops = Mapping[str, Loop]


class Definitions(Protocol):
    """The `def`s that a function can call."""

    @property
    def integer_data(self) -> bool: ...
    def names(self) -> list[str]: ...
    def find(self, name: str) -> tree.Function | None: ...
    def size_parameters(self, function: tree.Function) -> list[str]: ...
    def callee(self, call: tree.Call, literals: dict[str, Index]) -> Program: ...


def resolve_block(
    item: tree.Assignment | tree.Recurrence, scope: Scope, defs: Definitions
) -> Block:
    if isinstance(item, tree.Assignment):
        block = Block([])
        _Statement(item, block, {}, scope, defs).resolve()
        return block
    roles.check_index_name(item.index, item.span, scope)
    block = Block([], Loop(item.index, item.span), item.reverse)
    targets = [target for assignment in item.body for target in assignment.targets]
    for target in targets:
        if item.index not in map(tree.bare_name, target.args):
            raise ProgramError(
                f"a tensor assigned in a `scan` needs `{item.index}` as a subscript",
                [(target.span, ""), (item.span, "")],
                f"keep a value for each step, as in `{target.name}[{item.index}, …]`, "
                "or move the statement out",
            )
    # A read of an earlier step sees the block's last assignment, even from above it.
    final = {target.name: (target, scope.version(target)) for target in targets}
    for assignment in item.body:
        _Statement(assignment, block, final, scope, defs).resolve()
    return block


class _Statement:
    """Adds one assignment's steps to its block."""

    def __init__(
        self,
        source: tree.Assignment,
        block: Block,
        final: dict[str, tuple[Mention, Variable]],
        scope: Scope,
        defs: Definitions,
    ) -> None:
        self.source, self.block, self.final = source, block, final
        self.scope, self.defs = scope, defs
        phrases = list(tree.descend(*source.targets, source.value))
        calls = [p for p in phrases if isinstance(p, tree.Call) and defs.find(p.name)]
        self.formulas = {call: found for call in calls if (found := self.formula(call))}
        self.calls = dict.fromkeys(call for call in calls if call not in self.formulas)
        self.leading: tuple[Term, ...] = ()  # the subscripts of each call's results
        subscripts = [arg for p in phrases if isinstance(p, Mention) for arg in p.args]
        bound = {p.name for p in phrases if isinstance(p, tree.Binder)}
        on_left = set(filter(None, map(tree.bare_name, source.targets[0].args)))
        self.index_names = bound | on_left
        self.index_names.update(
            name for name in tree.names_in_integers(*subscripts) if not self.is_integer_scalar(name)
        )
        self.bare_subscripts = set(map(tree.bare_name, subscripts))
        self.bare_on_right = set(map(tree.bare_name, tree.descend(source.value)))
        # In `Y[n] = X[n]` and `sum[n](X[n])`, no reader takes `n` for a scalar of that name.
        plain = bound | (on_left & self.bare_on_right)
        self.plain_indices = {m for m in tree.bare_in_integers(*subscripts) if m.name in plain}
        self.unbound: dict[str, Loop] = {}  # those on the left, then those that are summed
        self.left: dict[str, Loop] = {block.time.name: block.time} if block.time else {}

    def formula(self, call: tree.Call) -> Program | None:
        function = self.defs.find(call.name)
        if not function or self.defs.size_parameters(function) or len(self.source.targets) > 1:
            return None
        callee = self.callee(call)
        return callee if is_formula(callee) else None

    def is_integer_scalar(self, name: str) -> bool:
        """After `m = argmax[k](X[k])`, `X[m]` is one element, not a sum over an index."""
        known = self.scope.current.get(name) or self.scope.parameters.get(name)
        return known is not None and known.integer and not known.shape

    def resolve(self) -> None:
        first, value = self.source.targets[0], self.source.value
        subscripts = tuple(self.integer(arg, self.left) for arg in first.args)
        self.left |= self.unbound
        self.unbound = {}
        if self.calls:
            self.check_slices(subscripts)
            self.leading = subscripts
        for call in self.calls:  # here, so that the stack is short however deep a call stands
            self.callee(call)
        if value in self.calls:
            assert isinstance(value, tree.Call)
            variables = [self.version(target) for target in self.source.targets]
            self.invoke(value, variables, [target.span for target in self.source.targets])
        else:
            if len(self.source.targets) > 1:
                if isinstance(value, tree.Call):
                    functions.check_call(value, self.defs.names())
                message = "only a call of a `def` has several results"
                raise ProgramError(message, [(self.source.span, "")], "write a statement for each")
            variables = [self.version(first)]
            self.assign(variables[0], subscripts)
        for variable, target in zip(variables, self.source.targets, strict=True):
            self.scope.assign(variable)
            if self.block.time:
                names = [tree.bare_name(arg) for arg in target.args]
                self.block.time_axes[variable] = names.index(self.block.time.name)

    def version(self, target: Mention) -> Variable:
        is_size = target.name in self.scope.sizes and not self.calls
        if target.bare and (is_size or target.name in CONSTANTS):
            what = "a size" if is_size else "a constant"
            message = f"`{target.name}` is {what}, so it cannot be assigned"
            raise ProgramError(message, [(target.span, "")], "choose another name")
        last, variable = self.final.get(target.name, (None, None))
        return variable if variable and last is target else self.scope.version(target)

    def assign(self, variable: Variable, subscripts: tuple[Term, ...]) -> None:
        span, loops = self.source.targets[0].span, tuple(self.left.values())
        # H = tanh(dense(X, W, b)) holds for every element of the call's result.
        trailing: tuple[Loop, ...] = ()
        if self.calls:
            passed = set(tree.descend(*(arg for call in self.calls for arg in call.args)))
            callees = (self.callee(call) for call in self.calls if call not in passed)
            callee = max(callees, key=lambda callee: len(callee.outputs[0].shape))
            result = next(part for part in callee.definitions if part.tensor is callee.outputs[0])
            trailing = tuple(Loop(name, span) for name in result.indices)
        value = self.terms(self.source.value, trailing)
        loops += trailing
        subscripts += tuple(Counter(span, (), loop) for loop in trailing)
        self.scope.give_rank(variable, len(subscripts), span)
        variable.integer |= integers.computes_integer(value)
        self.block.steps.append(Assign(loops, Element(span, subscripts, variable), value))

    def terms(self, phrase: Phrase, trailing: Sequence[Loop]) -> Term:
        if isinstance(phrase, tree.Operator) and phrase.op in ("+", "-"):
            args = tuple(self.terms(arg, trailing) for arg in phrase.args)
            return Operation(phrase.span, args, phrase.op)
        term = self.term(phrase, self.left, trailing)
        limits.check(len(term.free), limits.INDICES, "indices at one place", phrase.span)
        return implicit.summed(term, self.unbound.values())

    def integer(self, phrase: Phrase, loops: Loops) -> Term:
        term = self.term(phrase, loops)
        integers.require_integers(term)
        return term

    def term(self, phrase: Phrase, loops: Loops, trailing: Sequence[Loop] = ()) -> Term:
        """In a call, a tensor short of subscripts gets the `trailing` indices."""
        span = phrase.span
        match phrase:
            case tree.Number(value=value):
                return self.number(span, value)
            case Mention():
                return self.name(phrase, loops, trailing)
            case tree.Reduction():
                return self.fold(phrase, loops)
            case tree.Call() if phrase in self.calls:
                return self.inner_call(phrase, loops, trailing)
            case tree.Call(name=op) if phrase in self.formulas:
                callee, given = self.formulas[phrase], self.given(phrase)[0]
                args = tuple(self.term(given[read.name], loops, trailing) for read in callee.inputs)
                return Formula(span, args, f"{op}()", callee)
            case tree.Call(name=op):
                functions.check_call(phrase, self.defs.names())
                if self.defs.integer_data:
                    functions.check_whole(op, span)
            case tree.Operator(op=op):
                pass
            case _:
                return self.term(phrase.args[0], loops, trailing)
        args = tuple(self.term(arg, loops, trailing) for arg in phrase.args)
        if op == "pad" and not isinstance(args[0], Element):
            hint = "pad each read, as in `pad(X[i-1], 0.0) * W[i]`"
            raise ProgramError("`pad` takes a read of a tensor", [(args[0].span, "")], hint)
        return Operation(span, args, op)

    def number(self, span: Span, value: int | float) -> Term:
        if self.defs.integer_data:
            functions.check_whole(value, span)
        return number(span, value)

    def name(self, mention: Mention, loops: Loops, trailing: Sequence[Loop]) -> Term:
        name, span = mention.name, mention.span
        if mention.bare:
            is_whole_tensor = trailing and self.is_tensor(name)
            if name in self.scope.sizes and not is_whole_tensor:
                return NamedSize(span, (), self.scope.sizes[name], self.scope.size_spans[name])
            if name in CONSTANTS and not is_whole_tensor:
                self.scope.hide(mention)
                return self.number(span, CONSTANTS[name])
            if name in loops and not is_whole_tensor:
                if mention not in self.plain_indices:
                    self.scope.hide(mention, is_bound=True)
                return Counter(span, (), loops[name])
            if name in self.index_names:
                self.check_not_scalar(mention)
                return Counter(span, (), self.unbound.setdefault(name, Loop(name, span)))
        subscripts = tuple(self.integer(arg, loops) for arg in mention.args)
        variable = self.recurrent(mention, subscripts) or self.scope.read(mention)
        return self.element(variable, span, subscripts, trailing)

    def check_not_scalar(self, index: Mention) -> None:
        """After `shift = 1`, `X[i+shift]` would be a sum over every shift that fits. After
        `m = argmax[k](X[k])`, `Y<N>[m] = 1` would set every element."""
        name, scalar = index.name, self.scope.current.get(index.name)
        if index not in self.plain_indices:
            self.scope.hide(index)
        if scalar and not scalar.shape:
            on_left = tree.names_in_integers(*self.source.targets[0].args)
            is_unused = scalar.integer and name not in self.bare_on_right
            if is_unused or name not in self.bare_subscripts and name not in on_left:
                raise roles.scalar_or_index(name, index.span, scalar.span)

    def is_tensor(self, name: str) -> bool:
        return name in self.scope.current or name in self.scope.parameters or name in self.final

    def recurrent(self, mention: Mention, subscripts: Sequence[Term]) -> Variable | None:
        """In a `scan`, which assignment of one of the block's own tensors a read sees."""
        if mention.name not in self.final:
            return None
        above = self.scope.current.get(mention.name)
        if above in self.block.time_axes:
            for step in subscripts[self.block.time_axes[above] :][:1]:
                if isinstance(step, Counter) and step.loop is self.block.time:
                    return above
        return self.final[mention.name][1]

    def element(
        self, variable: Variable, span: Span, subscripts: tuple[Term, ...], trailing: Sequence[Loop]
    ) -> Element:
        """A tensor that is known to need no more subscripts is broadcast."""
        if not variable.has_rank or len(variable.shape) != len(subscripts):
            subscripts += tuple(Counter(span, (), loop) for loop in trailing)
        self.scope.give_rank(variable, len(subscripts), span)
        return Element(span, subscripts, variable)

    def fold(self, phrase: tree.Reduction, loops: Loops) -> Term:
        functions.check_reduction(phrase)
        if self.defs.integer_data:
            functions.check_whole(phrase.op, phrase.span)
        own = []
        for binder in phrase.binders:
            roles.check_index_name(binder.name, binder.span, self.scope)
            own.append(
                Loop(binder.name, binder.span, tuple(self.integer(b, loops) for b in binder.args))
            )
            loops = {**loops, binder.name: own[-1]}
            limits.check(len(loops), limits.INDICES, "indices at one place", binder.span)
        return Fold(phrase.span, (self.term(phrase.args[0], loops),), phrase.op, tuple(own))

    def check_slices(self, subscripts: Sequence[Term]) -> None:
        first, *others = self.source.targets
        names = [tree.bare_name(arg) for arg in first.args]
        if len(self.left) != len(names) or not all(isinstance(s, Counter) for s in subscripts):
            message = "the subscripts of a call's result must be distinct bare indices"
            raise ProgramError(message, [(first.span, "")], "assign the call to a tensor first")
        seen = {first.name}
        for other in others:
            if [tree.bare_name(arg) for arg in other.args] != names:
                labels = [(first.span, ""), (other.span, "")]
                raise ProgramError("a call's results must have the same subscripts", labels)
            if other.name in seen:
                raise ProgramError(f"`{other.name}` is assigned twice at once", [(other.span, "")])
            seen.add(other.name)

    def inner_call(self, call: tree.Call, loops: Loops, trailing: Sequence[Loop]) -> Element:
        reduced = {name: loop for name, loop in loops.items() if loop is not self.left.get(name)}
        roles.check_call_is_outside(call, reduced, self.passed_whole(call))
        result = Variable(call.name, call.span)
        self.invoke(call, [result], [call.span])
        self.scope.assigned.append(result)
        if self.block.time:
            self.block.time_axes[result] = bare_axes(self.leading)[self.block.time]
        if (rank := len(result.shape) - len(self.leading)) not in (0, len(trailing)):
            raise ProgramError(
                f"`{call.name}` gives {counted(rank, 'axis', 'axes')}, where {len(trailing)} fit",
                [(call.span, "")],
                f"assign it first, as in `T = {call.span.source};`, then subscript `T`",
            )
        return self.element(result, call.span, self.leading, trailing)

    def passed_whole(self, call: tree.Call) -> set[Phrase]:
        """The arguments that are tensors, as `k` is in `mse(q, k)` even if it is an index too."""
        calls = (c for c in tree.descend(call) if isinstance(c, tree.Call) and c in self.calls)
        return {self.given(c)[0][t.name] for c in calls for t in self.callee(c).inputs if t.shape}

    def given(self, call: tree.Call) -> tuple[dict[str, Phrase], dict[str, Index]]:
        """The argument for each parameter, and the values of those that are sizes."""
        function = self.defs.find(call.name)
        assert function is not None
        names = [parameter.name for parameter in function.inputs]
        if len(names) != len(call.args):
            raise ProgramError(
                f"`{call.name}` takes {counted(len(names), 'argument')}, not {len(call.args)}",
                [(call.span, ""), (function.span, "defined here")],
                f"write `{call.name}({', '.join(names)})`",
            )
        given = dict(zip(names, call.args, strict=True))
        sizes = self.defs.size_parameters(function)
        return given, {name: fixed_integer(self.term(given[name], self.left)) for name in sizes}

    def callee(self, call: tree.Call) -> Program:
        sizes = self.given(call)[1]
        return self.defs.callee(call, {name: n for name, n in sizes.items() if n.value is not None})

    def invoke(self, call: tree.Call, results: Sequence[Variable], spans: Sequence[Span]) -> None:
        callee, (given, sizes) = self.callee(call), self.given(call)
        outputs = callee.outputs
        if len(outputs) != len(results):
            raise ProgramError(
                f"`{call.name}` has {counted(len(outputs), 'result')}, not {len(results)}",
                [(call.span, "")],
                f"write `{', '.join(output.name for output in outputs)} = {call.span.source};`",
            )
        for name in callee.sizes:
            sizes.setdefault(name, self.scope.unknowns.new(Kind.CALLEE, name))
        arguments = [self.argument(given[tensor.name], tensor, callee) for tensor in callee.inputs]
        for result, output, span in zip(results, outputs, spans, strict=True):
            self.scope.give_rank(result, len(self.leading) + len(output.shape), span)
            result.integer |= output.integer
        loops = tuple(s.loop for s in self.leading if isinstance(s, Counter))
        targets = tuple(Element(s, self.leading, r) for r, s in zip(results, spans, strict=True))
        self.block.steps.append(Invoke(call.span, callee, sizes, loops, tuple(arguments), targets))

    def argument(self, phrase: Phrase, parameter: Tensor, callee: Program) -> Argument:
        trailing = _loops_over(parameter, phrase.span)
        name = tree.bare_name(phrase) or ""
        is_constant = name in CONSTANTS and not self.is_tensor(name)
        if isinstance(phrase, Mention) and trailing and not is_constant:
            subscripts = tuple(self.integer(arg, self.left) for arg in phrase.args)
            variable = self.recurrent(phrase, subscripts) or self.scope.read(phrase)
            if variable.has_rank and len(variable.shape) != len(subscripts) + len(trailing):
                given = counted(max(len(variable.shape) - len(subscripts), 0), "axis", "axes")
                needed = counted(len(trailing), "axis", "axes")
                raise ProgramError(
                    f"`{phrase.span.source}` has {given}, but `{callee.name}` needs {needed}",
                    [(phrase.span, given), (callee.axis_spans[parameter.name][-1], needed)],
                    "to call it for each slice of a larger tensor, write `Y[n] = f(X[n])`",
                )
            value: Term = self.element(variable, phrase.span, subscripts, trailing)
        else:
            value = self.term(phrase, self.left, trailing)
        if strays := value.free.difference(self.left.values(), trailing):
            stray = min(strays, key=lambda loop: loop.span.start)
            raise ProgramError(
                f"`{stray.name}` is not on the left of this call",
                [(stray.span, "")],
                "pass a whole tensor by its bare name, or call for each slice: `Y[n] = f(X[n])`",
            )
        if parameter.integer:
            integers.require_integers(value)
        return Argument(parameter, trailing, value)


def _loops_over(tensor: Tensor, span: Span) -> tuple[Loop, ...]:
    """An index for each axis, named after its size."""
    sizes = (extent.atom for extent in tensor.shape)
    return tuple(Loop(s.name.lower() if isinstance(s, Size) else "i", span) for s in sizes)
