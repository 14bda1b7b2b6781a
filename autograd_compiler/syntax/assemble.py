"""Puts one function's program together: its interface, a name for everything, its statements."""

from __future__ import annotations

from collections.abc import Sequence

from autograd_compiler.errors import ProgramError, Span, did_you_mean
from autograd_compiler.ir import index as ix
from autograd_compiler.ir.expr import Tensor
from autograd_compiler.ir.points import sizes_in
from autograd_compiler.ir.program import Definition, Program, Scan, Statement
from autograd_compiler.syntax import needs
from autograd_compiler.syntax.build import Builder, Steps, Workshop
from autograd_compiler.syntax.calls import expand_call
from autograd_compiler.syntax.magnitudes import check_elements, check_magnitudes
from autograd_compiler.syntax.scope import Scope
from autograd_compiler.syntax.terms import Assign, Block, Variable
from autograd_compiler.syntax.unknowns import Kind, Spelling, spelling


def find_outputs(scope: Scope, chosen: Sequence[str] | None) -> list[Variable]:
    function = scope.function
    for header in (function.inputs, function.outputs):
        seen: set[str] = set()
        for mention in header:
            if mention.name in seen:
                raise ProgramError(f"`{mention.name}` is listed twice", [(mention.span, "")])
            seen.add(mention.name)
    if chosen is None:
        chosen = [mention.name for mention in function.outputs or function.assignments[-1].targets]
    if not chosen or len(set(chosen)) < len(chosen):
        raise ProgramError(f"the outputs must be distinct names, at least one, not {list(chosen)}")
    for name in chosen:
        if name not in scope.last_target:
            span = scope.results[name].span if name in scope.results else function.span
            assigned = (
                f"the kernel assigns {', '.join(f'`{n}`' for n in list(scope.last_target)[-8:])}"
            )
            hint = did_you_mean(name, scope.last_target) or (
                assigned if scope.last_target else None
            )
            raise ProgramError(f"the output `{name}` is never assigned", [(span, "")], hint)
    return [scope.current[name] for name in chosen]


def find_inputs(scope: Scope, order: Sequence[str], is_called: bool) -> list[Variable]:
    """A parameter that is never read stays in a kernel's interface; a call just ignores it."""
    for name, mention in scope.parameters.items():
        if name not in scope.inputs and not (is_called and mention.shape is None):
            scope.new_input(mention)
    written = sorted(scope.first_seen, key=scope.first_seen.__getitem__)
    names = dict.fromkeys([*order, *scope.parameters, *written])
    return [scope.inputs[name] for name in names if name in scope.inputs]


def assemble(
    scope: Scope,
    blocks: Sequence[Block],
    inputs: Sequence[Variable],
    outputs: Sequence[Variable],
    integer_data: bool,
) -> Program:
    spelt = Spelling(scope.unknowns)
    shop = Workshop({}, spelt, {mention.name for mention in scope.mentions}, integer_data)
    spelt.names.update(_name_unknowns(scope, inputs, shop))
    _name_tensors(scope, inputs, outputs, shop)
    for need in scope.unknowns.unsolved:
        shop.require(needs.rewritten(need, spelt))
    for variable in (*scope.assigned, *inputs):
        for axis, extent in enumerate(shop.tensors[variable].shape):
            shop.require_natural(
                extent, f"the size of axis {axis} of `{variable.name}`", variable.span
            )
    statements = [statement for block in blocks for statement in _build_block(block, shop)]
    named = [name for name, size in scope.sizes.items() if size is ix.size(name)]
    program = Program(
        scope.function.name,
        (*named, *spelt.names.values()),
        tuple(shop.tensors[variable] for variable in inputs),
        tuple(shop.tensors[variable] for variable in outputs),
        tuple(statements),
        shop.all_requirements(),
        {shop.tensors[v].name: _axis_spans(v) for v in (*scope.assigned, *inputs)},
    )
    spans = {tensor: variable.span for variable, tensor in shop.tensors.items()}
    for tensor in program.inputs:
        check_elements(tensor.name, [extent.value for extent in tensor.shape], spans[tensor])
    for definition in program.definitions:
        check_magnitudes(definition, spans.get(definition.tensor))
    return program


def _axis_spans(variable: Variable) -> tuple[Span, ...]:
    taken = {} if variable.declared else variable.taken
    return tuple(taken.get(n, ("", variable.span))[1] for n in range(len(variable.shape) + 1))


def _name_unknowns(scope: Scope, inputs: Sequence[Variable], shop: Workshop) -> dict[str, str]:
    """Those left are sizes of the program. An axis that `k` runs over gets the size `K`."""
    unknowns = scope.unknowns
    wanted = {
        name: spelling(name)
        for name, kind in unknowns.kinds.items()
        if kind == Kind.CALLEE and name not in unknowns.values
    }
    names = {name: shop.new_name(text) for name, text in wanted.items()}
    for variable in inputs:
        for axis, extent in enumerate(map(unknowns.resolve, variable.shape)):
            for name in sizes_in(extent):
                if name in unknowns.kinds and name not in names:
                    index = variable.taken[axis][0].upper() if axis in variable.taken else None
                    is_apt = index not in shop.names and extent is ix.size(name)
                    names[name] = shop.new_name(index if index and is_apt else spelling(name))
    return names


def _name_tensors(
    scope: Scope, inputs: Sequence[Variable], outputs: Sequence[Variable], shop: Workshop
) -> None:
    """The interface keeps its names. So does any other tensor, until it is assigned again."""
    kept = {variable.name for variable in (*inputs, *outputs)}
    for variable in (*inputs, *scope.assigned):
        name, is_output = variable.name, variable in outputs
        if not (variable.is_input or is_output) and (name in kept or name not in scope.last_target):
            name = shop.new_name(name)
        kept.add(name)
        shape = tuple(map(shop.sizes.index, variable.shape))
        version = int(is_output and name in scope.inputs)
        shop.tensors[variable] = Tensor(name, shape, variable.integer, version)


def _build_block(block: Block, shop: Workshop) -> list[Statement]:
    time = block.time
    shop.steps = Steps(time, block.reverse, block.time_axes) if time else None
    statements: list[Statement] = []
    for step in block.steps:
        if isinstance(step, Assign):
            statements += Builder(shop).definitions(step)
        else:
            statements += expand_call(step, shop)
        if shop.steps:
            targets = [step.target] if isinstance(step, Assign) else step.targets
            shop.steps.done.update(target.variable for target in targets)
    if time is None:
        return statements
    assert time.extent is not None
    definitions = tuple(part for part in statements if isinstance(part, Definition))
    return [Scan(time.name, shop.sizes.index(time.extent), block.reverse, definitions)]
