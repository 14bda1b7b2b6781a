"""The built-in functions and reductions, and what to say about a wrong use of one."""

from __future__ import annotations

import re
from collections.abc import Iterable

from autograd_compiler.errors import ProgramError, Span, counted, did_you_mean
from autograd_compiler.ir.ops import OPS, REDUCTIONS
from autograd_compiler.syntax import tree

_UNWRITTEN = ("neg", "truncating_divide")  # these are spelt `-` and `/`

FUNCTIONS = {
    **{
        name: op.arity for name, op in OPS.items() if name.isidentifier() and name not in _UNWRITTEN
    },
    "pad": 2,
    "int": 1,
}

_ON_WHOLE_NUMBERS = {
    *("abs", "relu", "floor", "min", "max", "clamp", "select", "stop_gradient", "pad", "int"),
    *("sum", "prod", "argmax", "argmin"),
}

_USAGE = {
    "select": "select(condition, a, b)",
    "pad": "pad(X[i-1], 0.0)",
    "clamp": "clamp(a, low, high)",
    "max": "max(a, b)` or `max[k](…)",
    "min": "min(a, b)` or `min[k](…)",
}

# What other systems call a function, and how it is written here.
_ELSEWHERE = {
    "where": "select(condition, a, b)",
    "if": "select(condition, a, b)",
    "pow": "a**b",
    "power": "a**b",
    "square": "x**2",
    "maximum": "max(a, b)",
    "minimum": "min(a, b)",
    "clip": "clamp(a, low, high)",
    "ln": "log(x)",
    "log2": "log(x) / log(2)",
    "log10": "log(x) / log(10)",
    "tan": "sin(x) / cos(x)",
    "atan": "atan2(x, 1)",
    "ceil": "-floor(-x)",
    "round": "floor(x + 0.5)",
    "sign": "(x > 0) - (x < 0)",
    "detach": "stop_gradient(x)",
    "softplus": "max(x, 0) + log1p(exp(-abs(x)))",  # with relu, the slope at 0 would be 0
    "silu": "x * sigmoid(x)",
    "gelu": "x * (1 + erf(x / sqrt(2))) / 2",
    "mean": "sum[k](X<N>[k]) / N",
    "float": "1.0 * i",
}


def check_call(call: tree.Call, definitions: Iterable[str]) -> None:
    name, labels = call.name, [(call.span, "")]
    if name in FUNCTIONS:
        if len(call.args) != FUNCTIONS[name]:
            message = f"`{name}` takes {counted(FUNCTIONS[name], 'argument')}, not {len(call.args)}"
            usage = _USAGE.get(name, f"{name}({', '.join('ab'[: FUNCTIONS[name]])})")
            raise ProgramError(message, labels, f"write `{usage}`")
    elif name in REDUCTIONS:
        inside = ", ".join(arg.span.source for arg in call.args[:1])
        index = (re.findall(r"([A-Za-z_]\w*)\s*\]", inside) or ["k"])[-1]
        usage = f"{name}[{index}]({inside})"
        raise ProgramError(f"`{name}` needs its indices", labels, f"write them, as in `{usage}`")
    else:
        hint = did_you_mean(name, [*FUNCTIONS, *definitions])
        if name in _ELSEWHERE:
            hint = f"write `{_ELSEWHERE[name]}`"
        brackets = f"a tensor's subscripts go in square brackets: `{name}[…]`"
        raise ProgramError(f"unknown function `{name}`", labels, hint or brackets)


def check_reduction(reduction: tree.Reduction) -> None:
    name, labels = reduction.op, [(reduction.span, "")]
    if name not in REDUCTIONS:
        hint = f"write `{_ELSEWHERE[name]}`" if name == "mean" else did_you_mean(name, REDUCTIONS)
        known = f"the reductions are {', '.join(REDUCTIONS)}; a product needs its `*`"
        raise ProgramError(f"unknown reduction `{name}`", labels, hint or known)
    if name.startswith("arg") and len(reduction.binders) > 1:
        hint = f"take one at a time: `{name}[i]({name[3:]}[j](…))`"
        raise ProgramError(f"`{name}` takes one index", labels, hint)
    seen = set()
    for binder in reduction.binders:
        if binder.name in seen:
            raise ProgramError(f"`{binder.name}` is bound twice", [(binder.span, "")], "remove one")
        seen.add(binder.name)


def check_whole(what: str | float, span: Span) -> None:
    """Refuses a function or a number that has no meaning on `int` data."""
    if not (what in _ON_WHOLE_NUMBERS if isinstance(what, str) else float(what).is_integer()):
        hint = 'use the data type "float" or "double"'
        raise ProgramError("`int` data holds only whole numbers", [(span, "this is not one")], hint)
