"""A syntax tree to a program: each `def` is elaborated alone, and expanded at its calls."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from autograd_compiler import limits
from autograd_compiler.errors import Error, ProgramError
from autograd_compiler.ir import index as ix
from autograd_compiler.ir.index import Index
from autograd_compiler.ir.program import Program
from autograd_compiler.syntax import integers, roles, tree
from autograd_compiler.syntax.assemble import assemble, find_inputs, find_outputs
from autograd_compiler.syntax.formulas import count_operations
from autograd_compiler.syntax.functions import FUNCTIONS
from autograd_compiler.syntax.parse import library
from autograd_compiler.syntax.ranges import infer_ranges
from autograd_compiler.syntax.resolve import resolve_block
from autograd_compiler.syntax.scope import Scope
from autograd_compiler.syntax.terms import Assign


def elaborate(
    module: tree.Module,
    outputs: Sequence[str] | None,
    inputs: Sequence[str] | None,
    integer_data: bool,
    name: str | None,
) -> Program:
    top = _Frame(module, module.main, integer_data)
    program = top.elaborate({}, outputs, inputs)
    # A `def` that nothing calls is checked too, unless its meaning waits for a size to be passed.
    called = {function for function, _ in top.callees}
    for function in module.functions.values():
        if (
            function is not module.main
            and function not in called
            and not top.size_parameters(function)
        ):
            replace(top, function=function).elaborate({})
    return replace(program, name=name or program.name)


@dataclass(frozen=True)
class _Frame:
    """One function on its way to a program, and the `def`s that it can call."""

    module: tree.Module
    function: tree.Function
    integer_data: bool
    callers: tuple[tree.Function, ...] = ()
    callees: dict[tuple[tree.Function, tuple[tuple[str, Index], ...]], Program] = field(
        default_factory=dict
    )
    sizes_of: dict[tree.Function, list[str]] = field(default_factory=dict)

    def elaborate(
        self,
        literals: Mapping[str, Index],
        outputs: Sequence[str] | None = None,
        order: Sequence[str] | None = None,
    ) -> Program:
        function = self.function
        sizes = {name: literals.get(name, ix.size(name)) for name in self.size_parameters(function)}
        limits.check(len(function.assignments), limits.STATEMENTS, "statements", function.span)
        scope, blocks, statements, operations = Scope(function, sizes), [], 0, 0
        for item in function.body:
            blocks.append(resolve_block(item, scope, self))
            infer_ranges(blocks[-1], scope)
            for step in blocks[-1].steps:
                statements += 1 if isinstance(step, Assign) else len([*step.callee.definitions])
                operations += 0 if isinstance(step, Assign) else count_operations(step.callee)
            limits.check(
                statements, limits.STATEMENTS, "statements, with calls expanded", item.span
            )
            limits.check(operations, limits.CALLED_OPERATIONS, "operations in calls", item.span)
        scope.unknowns.retry()
        results = find_outputs(scope, outputs)
        roles.check_hidden_are_used(scope, results)
        inputs = find_inputs(scope, order or (), is_called=bool(self.callers))
        integers.spread_integers(blocks)
        return assemble(scope, blocks, inputs, results, self.integer_data)

    def names(self) -> list[str]:
        return [*self.module.functions, *library().functions]

    def find(self, name: str) -> tree.Function | None:
        own = self.module.functions.get(name)
        if name in FUNCTIONS:  # `def relu(X) -> Y { Y[i] = relu(X[i]); }` calls the built-in one
            return None if own is self.function else own
        return own or library().functions.get(name)

    def enter(self, function: tree.Function) -> _Frame:
        is_own = self.module.functions.get(function.name) is function
        callers = (*self.callers, self.function)
        limits.check(len(callers), limits.CALL_DEPTH, "calls inside one another", function.span)
        return replace(
            self, module=self.module if is_own else library(), function=function, callers=callers
        )

    def size_parameters(self, function: tree.Function) -> list[str]:
        """The parameters that are sizes: `k`, in `def pool(X, k)` with `X[k*p + r]`."""
        if function not in self.sizes_of:
            self.sizes_of[function] = []  # until known; a `def` that calls itself is refused later
            frame = self if function is self.function else self.enter(function)
            candidates = [p.name for p in function.inputs if p.bare and not p.integer]
            sizes = frame.integer_names() if candidates else set()
            self.sizes_of[function] = [name for name in candidates if name in sizes]
        return self.sizes_of[function]

    def integer_names(self) -> set[str]:
        """The bare names that the function uses as integers, and never as indices or tensors."""
        places = list(self.function.sizes)
        others = {item.index for item in self.function.body if isinstance(item, tree.Recurrence)}
        for target in (target for step in self.function.assignments for target in step.targets):
            others.update([target.name, *filter(None, map(tree.bare_name, target.args))])
        for phrase in self.function.phrases:
            if (
                isinstance(phrase, tree.Binder)
                or isinstance(phrase, tree.Mention)
                and not phrase.bare
            ):
                others.add(phrase.name)
                places += phrase.parts
            elif isinstance(phrase, tree.Call) and (callee := self.find(phrase.name)):
                sizes = self.size_parameters(callee)
                places += [
                    a for p, a in zip(callee.inputs, phrase.args, strict=False) if p.name in sizes
                ]
        return set(tree.names_in_integers(*places)) - others

    def callee(self, call: tree.Call, literals: dict[str, Index]) -> Program:
        function = self.find(call.name)
        assert function is not None
        if function is self.function or function in self.callers:
            hint = "a `def` is expanded where it is called; write a recurrence with `scan`"
            raise ProgramError(f"`{call.name}` calls itself", [(call.span, "")], hint)
        key = function, tuple(literals.items())
        if key not in self.callees:
            try:
                self.callees[key] = self.enter(function).elaborate(literals)
            except Error as error:
                error.labels += ((call.span, "in this call"),)
                raise
        return self.callees[key]
