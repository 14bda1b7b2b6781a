"""`select`, `&&` and `||`, which must not evaluate what their condition rules out.

An arm that is cheap and safe anywhere is computed anyway. Any other goes under an `if` or, where
the condition differs from lane to lane, under a mask.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import TYPE_CHECKING

from autograd_compiler.ir import expr as ex
from autograd_compiler.ir.expr import Apply, Expr
from autograd_compiler.ir.node import walk
from autograd_compiler.lower.arithmetic import first_lanes, operate, real, select, spread, truth
from autograd_compiler.lower.loops import TRUTH, Assign, Block, If, Kind, Operation, Type, Value
from autograd_compiler.lower.scope import Point
from autograd_compiler.passes.terms import is_condition
from autograd_compiler.schedule.facts import can_fail, outer_reductions

if TYPE_CHECKING:
    from autograd_compiler.lower.values import Evaluator


def choose(evaluator: Evaluator, node: Apply, points: list[Point]) -> list[Value]:
    condition, *arms = node.args
    if node.op != "select":
        arms = [arms[0], ex.FALSE] if node.op == "&&" else [ex.TRUE, arms[0]]
    tests = list(map(truth, evaluator.values(condition, points)))
    if not points[0].varies(condition) and not all(map(evaluator.is_safe, arms)):
        results = _variables(evaluator, node, points)
        for test in dict.fromkeys(tests):
            taking = [n for n, other in enumerate(tests) if other is test]
            inside, own = [points[n] for n in taking], [results[n] for n in taking]
            evaluator.scope.emit(If(test, *(_assign(evaluator, own, arm, inside) for arm in arms)))
        return results
    failures = [operate("!", test) for test in tests]
    if node.op != "select":
        second = _arm(evaluator, node.args[1], points, tests if node.op == "&&" else failures)
        return [operate(node.op, *pair) for pair in zip(tests, second, strict=True)]
    then = _arm(evaluator, arms[0], points, tests)
    otherwise = _arm(evaluator, arms[1], points, failures)
    if points[0].varies(node) and ex.is_integer(node):  # a lane's integers are too narrow
        then, otherwise = list(map(real, then)), list(map(real, otherwise))
    return [select(*args) for args in zip(tests, then, otherwise, strict=True)]


def _arm(evaluator: Evaluator, arm: Expr, points: list[Point], tests: list[Value]) -> list[Value]:
    """The arm's values, which are right wherever their tests hold."""
    if evaluator.is_safe(arm):
        if all(evaluator.is_known(node, points) for node in outer_reductions(arm, lazy_too=True)):
            return evaluator.values(arm, points)
        return _if_wanted(evaluator, arm, points, tests)
    masked = []
    for point, mask in zip(points, tests, strict=True):
        if point.mask or point.count.value != evaluator.lanes:
            mask = operate("&&", point.mask or first_lanes(point.count, evaluator.lanes), mask)
        masked.append(replace(point, mask=mask))
    # What is the same in every lane cannot be masked, so it waits for a lane that wants it.
    uniform = [part for part in walk(arm) if not points[0].varies(part)]
    safe = [evaluator.is_safe(part) for part in uniform if isinstance(part, Expr)]
    safe += [not can_fail(part, False) for part in uniform]
    if all(safe) and not any(outer_reductions(arm, lazy_too=True)):
        return evaluator.values(arm, masked)
    return [_if_wanted(evaluator, arm, [p], [p.mask])[0] for p in masked if p.mask]


def _if_wanted(
    evaluator: Evaluator, arm: Expr, points: list[Point], tests: list[Value]
) -> list[Value]:
    """Computes the arm at all of the points, or at none if no test holds in any lane."""
    results = _variables(evaluator, arm, points)
    wanted = reduce(lambda left, right: operate("||", left, right), dict.fromkeys(tests))
    if wanted.type.lanes > 1:
        wanted = Operation("any", (wanted,), TRUTH)
    evaluator.scope.emit(If(wanted, _assign(evaluator, results, arm, points)))
    return results


def _variables(evaluator: Evaluator, node: Expr, points: list[Point]) -> list[Value]:
    lanes = evaluator.lanes if points[0].varies(node) else 1
    kind = Kind.INTEGER if ex.is_integer(node) and lanes == 1 else Kind.REAL
    type = Type(Kind.TRUTH if is_condition(node) else kind, lanes)
    return [evaluator.scope.declare("chosen", type) for _ in points]


def _assign(
    evaluator: Evaluator, results: Sequence[Value], arm: Expr, points: list[Point]
) -> Block:
    with evaluator.scope.nested() as block:
        if arm not in (ex.NOUGHT, ex.FALSE):  # variables start at zero
            kind, lanes = results[0].type
            for result, value in zip(results, evaluator.together([arm], points)[0], strict=True):
                if kind is not Kind.INTEGER:
                    value = truth(value) if kind is Kind.TRUTH else real(value)
                evaluator.scope.emit(Assign(result, spread(value, lanes)))
    return block
