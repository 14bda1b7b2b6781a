"""Programs as typeset maths, for notebooks and papers. Every sum is shown."""

from __future__ import annotations

import re
from collections.abc import Sequence

from autograd_compiler.ir import expr as ex
from autograd_compiler.ir import notation
from autograd_compiler.ir.expr import Axis, Expr, Tensor
from autograd_compiler.ir.index import Index
from autograd_compiler.ir.printer import Level, Printer, Text
from autograd_compiler.ir.program import Definition, Program, Scan
from autograd_compiler.ir.shortening import shortened

_SYMBOLS = {
    "*": r" \cdot ",
    "%": r" \bmod ",
    " && ": r" \land ",
    " || ": r" \lor ",
    "!": r"\lnot ",
    " <= ": r" \le ",
    " >= ": r" \ge ",
    " == ": " = ",
    " != ": r" \ne ",
    "pi": r"\pi",
    "inf": r"\infty",
}
_FUNCTIONS = {
    "sqrt": r"\sqrt{%s}",
    "rsqrt": r"\frac{1}{\sqrt{%s}}",
    "abs": r"\left|%s\right|",
    "floor": r"\left\lfloor %s \right\rfloor",
    "int": r"\left\lfloor %s \right\rfloor",
}
_GREEK = {"alpha", "beta", "gamma", "delta", "epsilon", "eta", "theta", "lambda", "mu", "sigma"}


def latex_program(program: Program) -> str:
    """An `aligned` environment, to stand in display maths."""
    printer = _Latex()
    statements = notation.with_plain_names(shortened(program)).statements
    lines = [line for statement in statements for line in printer.statement(statement, ())]
    return "\\begin{aligned}\n" + " \\\\\n".join(lines) + "\n\\end{aligned}"


class _Latex(Printer):
    def scan(self, node: Scan, lines: list[str]) -> list[str]:
        ends = ["0", self.index(node.extent - 1)]
        steps = r", \dots, ".join(reversed(ends) if node.reverse else ends)
        opening = rf"&\text{{for }} {self.name(node.index)} = {steps}\text{{:}}"
        return [opening, *(rf"\quad {line}" for line in lines)]

    def definition(self, node: Definition, with_shape: bool) -> str:
        return f"{self.expr(node.element)} &= {self.expr(node.body)}"

    def operation(self, op: str, args: Sequence[Expr]) -> Text:
        if op != "select":
            return super().operation(op, args)
        test, then, otherwise = map(self.expr, args)
        rows = rf"{then} & \text{{if }} {test} \\ {otherwise} & \text{{otherwise}}"
        return rf"\begin{{cases}} {rows} \end{{cases}}", Level.OR

    def infix(self, op: str, left: Expr, right: Expr) -> Text:
        if op not in ("/", "//"):
            text, level = super().infix(op, left, right)
            return text, Level.COMPARISON if op == "%" else level  # `mod` binds loosely on paper
        fraction = rf"\frac{{{self.expr(left)}}}{{{self.expr(right)}}}"
        return (fraction, Level.POWER) if op == "/" else self.call("floor", [fraction])

    def power(self, base: Expr, exponent: Expr) -> Text:
        return f"{{{self.expr(base, Level.ATOM)}}}^{{{self.expr(exponent)}}}", Level.POWER

    def reduction(self, node: ex.Reduce) -> Text:
        sign = {"sum": r"\sum", "prod": r"\prod"}.get(node.op, rf"\operatorname*{{{node.op}}}")
        limits = [
            self.name(axis.name) if notation.range_is_inferred(node, axis) else self.range(axis)
            for axis in node.axes
        ]
        under = r",\,".join(limits)
        return f"{sign}_{{{under}}} {self.expr(node.body, Level.PRODUCT)}", Level.SUM

    def range(self, axis: Axis) -> str:
        stop = self.index(notation.written_stop(axis))
        return rf"{self.index(axis.start)} \le {self.name(axis.name)} < {stop}"

    def read(self, tensor: Tensor, subscripts: Sequence[Index]) -> str:
        under = r",\,".join(map(self.index, subscripts))
        return self.name(tensor.name) + (f"_{{{under}}}" if subscripts else "")

    def number(self, value: float) -> Text:
        text, level = super().number(value)
        if power := re.fullmatch(r"(.*)e([-+]\d+)", text):
            return rf"{power[1]} \cdot 10^{{{int(power[2])}}}", Level.PRODUCT
        return text.removesuffix(".0"), level

    def call(self, function: str, args: Sequence[str]) -> Text:
        if function in _FUNCTIONS:
            return _FUNCTIONS[function] % args[0], Level.ATOM
        name = function.replace("_", r"\_")
        return rf"\operatorname{{{name}}}" + self.bracket(", ".join(args)), Level.ATOM

    def bracket(self, text: str) -> str:
        return rf"\left({text}\right)"

    def name(self, name: str) -> str:
        if name in _GREEK:
            return rf"{{\{name}}}"
        return name if len(name) == 1 else r"\mathit{" + name.replace("_", r"\_") + "}"

    def symbol(self, text: str) -> str:
        return _SYMBOLS.get(text, text)
