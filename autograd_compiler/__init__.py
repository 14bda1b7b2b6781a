"""A source-to-source autodiff compiler for tensor index expressions."""

from autograd_compiler.errors import (
    ArgumentError,
    CaseError,
    Error,
    LimitError,
    ProgramError,
    ToolchainError,
)
from autograd_compiler.kernel import Kernel, kernel, load
from autograd_compiler.runtime.native import release_memory
from autograd_compiler.runtime.plans import OutOfMemoryError

__all__ = [
    "ArgumentError",
    "CaseError",
    "Error",
    "Kernel",
    "LimitError",
    "OutOfMemoryError",
    "ProgramError",
    "ToolchainError",
    "kernel",
    "load",
    "release_memory",
]
