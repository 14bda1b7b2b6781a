"""Statements as lines of C. A routine, or the body of a parallel loop, becomes a function."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from autograd_compiler.emit.expressions import PRODUCT, Speller
from autograd_compiler.emit.library import Library
from autograd_compiler.emit.names import Names
from autograd_compiler.emit.text import INDENT, call, comment, function, heading, wrap
from autograd_compiler.ir.expr import Axis
from autograd_compiler.lower import loops
from autograd_compiler.lower.loops import THREAD, Block, Cell, Kind, Operation, Statement, Value


class Unit:
    """The functions of one source file, each after those that it calls."""

    def __init__(self, library: Library) -> None:
        self.library, self._names = library, Names()
        self._functions: list[str] = []
        self._defined: dict[tuple[str, ...], str] = {}

    def define(
        self, hint: str, note: str, result: str, parameters: list[str], body: list[str]
    ) -> str:
        """The name of a function with this text."""
        key = (result, *parameters, *body)
        if key not in self._defined:
            self._defined[key] = name = "ac_do_" + self._names.identifier(key, hint)
            text = function(heading(result, name, parameters), body)
            self._functions.append("\n".join([*comment(note), text]))
        return self._defined[key]

    def finish(self, line: str, body: list[str]) -> list[str]:
        """The text of a function, after all that it needs and the file still lacks."""
        texts, self._functions = [self.library.text(), *self._functions], []
        return [*texts, function(line, body)]


class Writer:
    """Writes the body of one function."""

    def __init__(self, unit: Unit, names: Names) -> None:
        self.unit = unit
        self.spell = Speller(unit.library, names)
        self.lines: list[str] = []
        self.depth = 1
        self.declared: set[str] = set()
        self.written: set[str] = set()
        self.context: set[str] = set()  # which of `workspace`, `threads` and `status` it uses
        self.may_fail = False

    def line(self, text: str) -> None:
        self.lines += wrap(text, self.depth)

    @contextmanager
    def braces(self, opening: str) -> Iterator[None]:
        self.line(f"{opening} {{")
        self.depth += 1
        yield
        self.depth -= 1
        self.line("}")

    def block(self, block: Block) -> None:
        for statement in block:
            self.statement(statement)
        for statement in block:  # a use may have been folded away, and compilers warn of that
            if isinstance(statement, loops.Declare | loops.Allocate):
                name = self._name(statement)
                if name not in self.spell.read and name not in self.spell.used:
                    self.line(f"(void){name};")

    def body(self) -> list[str]:
        status = [f"{INDENT}int status = AC_OK;"] * ("status" in self.context)
        return [*status, *self.lines, f"{INDENT}return AC_OK;"]

    def statement(self, statement: Statement) -> None:
        spell = self.spell
        match statement:
            case loops.Comment(text):
                self.lines += [INDENT * self.depth + line for line in comment(text)]
            case loops.Declare(variable, values):
                self._declare(variable, values)
            case loops.Assign(target, value):
                self._assign(target, value)
            case loops.Effect(operation):
                for changed in statement.changed:
                    self._note_write(changed)
                self.line(f"{spell.value(operation)};")
            case loops.Fail(status):
                self.may_fail = True
                self.line(f"return AC_{status.name};")
            case loops.Allocate(buffer, offset):
                self.context.add("workspace")
                self.declared.add(name := self._name(statement))
                pointer = f"{spell.element_type(buffer)} *"
                self.line(
                    f"{pointer}{name} = ({pointer})(workspace + {spell.index(offset, PRODUCT)});"
                )
            case loops.If(condition, then, otherwise):
                with self.braces(f"if ({spell.value(condition)})"):
                    self.block(then)
                if otherwise:
                    self.lines.pop()
                    with self.braces("} else"):
                        self.block(otherwise)
            case loops.For(axis, body, parallel):
                self._parallel(axis, body, parallel) if parallel else self._serial(axis, body)
            case loops.Routine(name, body, note):
                run, may_fail = self._outline(name, body, note, leaf=True)
                self.line(f"if ((status = {run})) return status;" if may_fail else f"{run};")

    def _name(self, declaration: loops.Declare | loops.Allocate) -> str:
        if isinstance(declaration, loops.Declare):
            return self.spell.names.variable(declaration.variable.name)
        return self.spell.names.buffer(declaration.buffer)

    def _declare(self, variable: loops.Variable, values: tuple[Value, ...]) -> None:
        self.declared.add(name := self.spell.names.variable(variable.name))
        spelt = ", ".join(map(self.spell.value, values))
        if len(values) > 1:
            name, spelt = f"{name}[]", f"{{{spelt}}}"
        zero = "0" if variable.type.lanes == 1 else "{0}"
        self.line(f"{self.spell.type(variable.type)} {name} = {spelt or zero};")

    def _assign(self, target: Value, value: Value) -> None:
        self._note_write(target)
        if isinstance(target, loops.Variable):
            left = self.spell.names.variable(target.name)
        else:
            left = self.spell.value(target)
        if isinstance(value, Operation) and value.op in ("+", "*") and value.args[0] is target:
            self.line(f"{left} {value.op}= {self.spell.value(value.args[1])};")
        elif isinstance(target, loops.Element) and target.type.kind is Kind.TRUTH:
            self.line(f"{left} = -({self.spell.value(value)});")  # a true lane is all ones
        else:
            self.line(f"{left} = {self.spell.value(value)};")

    def _note_write(self, target: Value) -> None:
        if isinstance(target, Cell):
            self.written.add(self.spell.buffer(target.buffer))

    @contextmanager
    def _loop(self, axis: Axis) -> Iterator[None]:
        spell, outer = self.spell, self.spell.ranges
        self.declared.add(i := spell.names.variable(axis.name))
        start, stop = spell.index(axis.start), spell.index(axis.stop)
        spell.ranges = outer | {axis.name: axis}
        with self.braces(f"for (int64_t {i} = {start}; {i} < {stop}; {i}++)"):
            yield
        spell.ranges = outer

    def _serial(self, axis: Axis, body: Block) -> None:
        with self._loop(axis):
            self.block(body)

    def _parallel(self, axis: Axis, body: Block, fewest: int) -> None:
        self.context |= {"threads", "status"}
        self.line(f"AC_PARALLEL({self.spell.index(axis.stop)} >= {fewest})")
        with self._loop(axis):
            run, may_fail = self._outline("task", body, "", leaf=False)
            if may_fail:
                self.line(f"int failure = {run};")
                self.line("if (failure > status) status = failure;")
            else:
                self.line(f"{run};")
        self.line("if (status) return status;")

    def _outline(self, hint: str, body: Block, note: str, leaf: bool) -> tuple[str, bool]:
        """Makes a function of the block. Gives the call, and whether it may fail."""
        inner = Writer(self.unit, self.spell.names.copy() if leaf else self.spell.names)
        inner.spell.ranges = self.spell.ranges
        inner.block(body)
        thread = None if leaf else inner.spell.names.variable(THREAD)
        passed = {name: b for name, b in inner.spell.used.items() if name not in inner.declared}
        parameters, arguments = [], []
        for name, buffer in sorted(passed.items(), key=lambda item: item[1] is not None):
            arguments.append("AC_THREAD" if name == thread else name)
            if buffer is None:
                parameters.append(f"int64_t {name}")
            else:
                type = "const " * (name not in inner.written) + inner.spell.element_type(buffer)
                # An input and the output of its name may be one array.
                alone = sum(b.name == buffer.name for b in passed.values() if b is not None) == 1
                parameters.append(f"{type} *{'__restrict ' * (leaf and alone)}{name}")
        if "workspace" in inner.context:
            parameters.append("char *workspace")
            arguments.append("workspace")
        self.spell.used |= {name: buffer for name, buffer in passed.items() if name != thread}
        self.written |= inner.written
        self.context |= inner.context - {"status"} | ({"status"} if inner.may_fail else set())
        self.may_fail |= inner.may_fail
        result = "AC_ROUTINE int" if leaf else "static int"
        name = self.unit.define(hint, note, result, parameters, inner.body())
        return call(name, *arguments), inner.may_fail
