"""Case files: JSON that names a kernel, its C interface and the gradients wanted of it."""

from autograd_compiler.cases.build import Built, build_case, case_options
from autograd_compiler.cases.case import Case, read_case
from autograd_compiler.cases.search import find_cases, read_cases

__all__ = ["Built", "Case", "build_case", "case_options", "find_cases", "read_case", "read_cases"]
