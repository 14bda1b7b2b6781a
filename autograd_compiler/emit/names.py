"""C identifiers for the program's names: the user's own, unless C or its library has taken one."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable

from autograd_compiler.ir.expr import Tensor
from autograd_compiler.ir.program import fresh_name

_KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char class compl concept
    const const_cast consteval constexpr constinit continue co_await co_return co_yield decltype
    default delete do double dynamic_cast else enum explicit export extern false float for friend
    goto if inline int long mutable namespace new noexcept not not_eq nullptr operator or or_eq
    private protected public register reinterpret_cast requires restrict return short signed sizeof
    static static_assert static_cast struct switch template this thread_local throw true try typedef
    typeid typename typeof typeof_unqual union unsigned using virtual void volatile while xor xor_eq
"""
KEYWORDS = frozenset(_KEYWORDS.split())  # of C and C++

_START = re.compile(r"(?!(ac|AC|omp)_)[A-Za-z]")
# The names that generated code uses, then the families of macros in the C library's headers.
_TAKEN = re.compile(
    r""".*_t | malloc | free
    | workspace | bytes | needed | threads | status | failure | shared | each | stack
    | [A-Z][A-Z0-9]*_[A-Z0-9]{2}[A-Z0-9_]*[a-z0-9]* | M_[E12]\w* | [A-Z]_[A-Z] | L_\w+ | P_tmpdir
    | NAN | SNAN\w* | INFINITY | HUGE | NULL | EOF | BUFSIZ | MAXFLOAT | NFDBITS | NZERO
    | E[A-Z]{3,} | E2BIG | W[A-Z]{5,} | DOMAIN | SING | OVERFLOW | UNDERFLOW | [TP]LOSS
    | I | complex | errno | math_errhandling | std(in|out|err)? | linux | unix | i386""",
    re.VERBOSE,
)


class Names:
    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self._given: dict[Hashable, str] = {}
        self._taken = {*KEYWORDS, *reserved}

    def identifier(self, key: Hashable, wanted: str) -> str:
        """The one identifier of whatever `key` stands for."""
        if key not in self._given:
            numbered = re.sub(r"(?<=\D)['#](?=\d+$)", "", wanted)
            name = re.sub(r"[\W_]+", "_", numbered, flags=re.ASCII).strip("_")
            name = name if _START.match(name) else f"v_{name}"
            name += "_" * bool(_TAKEN.fullmatch(name))
            self._given[key] = name = fresh_name(name, self._taken)
            self._taken.add(name)
        return self._given[key]

    def buffer(self, tensor: Tensor) -> str:
        return self.identifier(("buffer", tensor.name, tensor.version), tensor.name)

    def size(self, name: str) -> str:
        return self.identifier(("size", name), name)

    def variable(self, name: str) -> str:
        return self.identifier(("variable", name), name)

    def copy(self) -> Names:
        """The same names, for a function whose own variables need not stay taken after it."""
        names = Names(self._taken)
        names._given = dict(self._given)
        return names
