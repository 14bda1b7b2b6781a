"""`Kernel`: a program that Python calls, differentiates and prints."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from typing import Any

from numpy import ndarray

from autograd_compiler import frontends
from autograd_compiler.errors import ArgumentError
from autograd_compiler.frontends.operation import Operator
from autograd_compiler.ir.expr import Tensor
from autograd_compiler.ir.program import Program
from autograd_compiler.recursion import with_room
from autograd_compiler.runtime import derivations
from autograd_compiler.runtime.arguments import as_size, scalar_names, unknown_name
from autograd_compiler.runtime.cache import remembered
from autograd_compiler.runtime.caller import Caller
from autograd_compiler.runtime.storage import pickled, unpickled
from autograd_compiler.runtime.variants import Settings, Variants
from autograd_compiler.syntax.sizes import bind_sizes
from autograd_compiler.target import target_named


def kernel(
    text: str,
    outputs: Sequence[str] | None = None,
    *,
    target: str = "native",
    tuned: bool = True,
) -> Kernel:
    """Reads a program. `outputs` defaults to what its last statement assigns."""
    if not isinstance(text, str):
        hint = "for a case file, use ac.load"
        raise ArgumentError(f"a kernel's text must be a str, not {type(text).__name__}", hint=hint)
    names = None if outputs is None else _names(outputs)

    def read() -> Program:
        from autograd_compiler.syntax import read_program

        return read_program(text, outputs=names)

    return Kernel(remembered(("read", text, names), read), target=target, tuned=tuned)


def load(path: str | os.PathLike[str], *, target: str = "native", tuned: bool = True) -> Kernel:
    """The kernel that a case file builds: its gradient if it has `grad_to`."""
    from autograd_compiler.cases import read_case

    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"a case file's path must be a str, not {type(path).__name__}")
    case = read_case(path)
    variants = Variants(case.program, Settings(target, tuned, integer_data=case.dtype == "int"))
    gradients = [tensor for tensor in case.program.inputs if tensor not in case.forward.inputs]
    return _assemble(variants, scalar_names(gradients), derived=bool(case.grad_to))


class Kernel:
    """Call it with NumPy arrays, PyTorch tensors or JAX arrays. It compiles when first called."""

    def __init__(self, program: Program, *, target: str = "native", tuned: bool = True) -> None:
        if not isinstance(program, Program):
            message = f"a Kernel is made from a parsed program, not from {type(program).__name__}"
            raise ArgumentError(message, hint="to read a kernel's text, call ac.kernel(text)")
        self._adopt(Variants(program, Settings(target, tuned)), frozenset(), derived=False)

    def _adopt(self, variants: Variants, optional: frozenset[str], derived: bool) -> None:
        target_named(variants.settings.target)
        self.program = variants.program
        self.inputs = tuple(tensor.name for tensor in self.program.inputs)
        self.outputs = tuple(tensor.name for tensor in self.program.outputs)
        self.sizes, self.settings = self.program.sizes, variants.settings
        dtype = "int" if variants.settings.integer_data else None
        self._caller = Caller(self.program, variants.function_for, dtype, optional)
        self._variants, self._optional, self._derived = variants, optional, derived
        self._operator = Operator(variants, self._caller.signature)
        self._kernels: dict[Variants, Kernel] = {}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Takes the inputs, any sizes that their shapes leave open, and `out=`."""
        caller = self._caller
        first = args[0] if args else next(iter(kwargs.values()), None)
        if type(first) is ndarray:
            results = caller.dispatch(caller.plans, caller.keywords, args, kwargs)
            if type(results) is not int:
                return results
        call = frontends.frontend_for((*args, *kwargs.values()))
        if call is not None:
            return call(self._operator, args, kwargs)
        if type(first) is ndarray:
            return caller.finish(results, args, kwargs)
        return caller.call(args, kwargs)

    def grad(self, *wrt: str) -> Kernel:
        """Inputs, then each output's gradient -> the gradients of `wrt` (default: all inputs)."""
        (gradient,) = self._variants.derived(derivations.gradient, self._wrt(wrt), False)
        return self._derivative(gradient, gradient.program.inputs[len(self.inputs) :])

    def value_and_grad(self, *wrt: str) -> Kernel:
        """As `grad`, with the outputs ahead of the gradients."""
        (both,) = self._variants.derived(derivations.gradient, self._wrt(wrt), True)
        return self._derivative(both, both.program.inputs[len(self.inputs) :])

    def vjp(self, *wrt: str) -> tuple[Kernel, Kernel]:
        """A forward kernel that also returns what is worth saving, and a backward one."""
        forward, backward = self._variants.derived(derivations.split, self._wrt(wrt))
        count = sum(not tensor.integer for tensor in self.program.outputs)
        return self._derivative(forward), self._derivative(
            backward, backward.program.inputs[-count:]
        )

    def jvp(self, *wrt: str) -> Kernel:
        """Inputs, then the tangents of `wrt` -> each output's tangent."""
        (tangent,) = self._variants.derived(derivations.tangent, self._wrt(wrt))
        return self._derivative(tangent)

    def hvp(self, *wrt: str) -> Kernel:
        """The tangent of `grad(*wrt)`: the Hessian times the tangents of `wrt`."""
        (product,) = self._variants.derived(derivations.hvp, self._wrt(wrt))
        return self._derivative(product, self.grad(*wrt).program.inputs[len(self.inputs) :])

    def jacobian(self, *wrt: str) -> Kernel:
        """Inputs -> for each output and each of `wrt`, a tensor with the axes of both."""
        (jacobian,) = self._variants.derived(derivations.jacobian, self._wrt(wrt))
        return self._derivative(jacobian)

    def bind(self, /, **sizes: int) -> Kernel:
        """A kernel in which these sizes are fixed."""
        for name in sizes:
            if name not in self.sizes:
                raise unknown_name(name, "size", self.sizes)
        values = {name: as_size(name, value) for name, value in sizes.items()}
        variants = Variants(bind_sizes(self.program, values), self.settings)
        return _assemble(variants, self._optional, self._derived)

    def _wrt(self, given: tuple[str, ...]) -> tuple[str, ...]:
        names = _names(given[0] if len(given) == 1 else given)
        for name in names:
            if name not in self.inputs:
                raise unknown_name(name, "input", self.inputs)
        return names or tuple(tensor.name for tensor in self.program.inputs if not tensor.integer)

    def _derivative(self, variants: Variants, output_gradients: Iterable[Tensor] = ()) -> Kernel:
        if variants not in self._kernels:
            optional = self._optional | scalar_names(output_gradients)
            self._kernels[variants] = _assemble(variants, optional, derived=True)
        return self._kernels[variants]

    def _readable(self) -> Program:
        from autograd_compiler.passes.optimiser.simplify import simplify

        return simplify(self.program) if self._derived else self.program

    @with_room
    def __str__(self) -> str:
        from autograd_compiler.ir.printer import print_program

        return print_program(self._readable())

    @with_room
    def _repr_latex_(self) -> str:
        from autograd_compiler.ir.latex import latex_program

        return f"$$\n{latex_program(self._readable())}\n$$"

    def __repr__(self) -> str:
        return f"<Kernel ({', '.join(self.inputs)}) -> {', '.join(self.outputs)}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """Compiled code stays behind: the other process may be on another CPU."""
        return _restore, (pickled(self.program), self.settings, self._optional, self._derived)

    def __deepcopy__(self, memo: object) -> Kernel:
        return self


def _names(given: object) -> tuple[str, ...]:
    """One name, or a sequence of them."""
    names = tuple(given) if isinstance(given, Sequence) and not isinstance(given, str) else (given,)
    for name in names:
        if not isinstance(name, str):
            hint = 'name each tensor with a string, as in "A"'
            raise ArgumentError(f"a name must be a str, not {type(name).__name__}", hint=hint)
    return names


def _assemble(variants: Variants, optional: frozenset[str], derived: bool) -> Kernel:
    assembled = Kernel.__new__(Kernel)
    assembled._adopt(variants, optional, derived)
    return assembled


def _restore(program: bytes, settings: Settings, optional: frozenset[str], derived: bool) -> Kernel:
    return _assemble(Variants(unpickled(program), settings), optional, derived)
