"""The small C functions that kernels call, each written once for every type and vector width.

The files in `c/` are lists of snippets. A snippet starts with a line such as

    //: exp log | float | vector

that gives its names, then any number of conditions, each a choice of tags. The tags are the
element type (`float`, `double`, `int`), `scalar` or `vector`, and for vectors the target (`avx512`)
and the width (`64B`). The first snippet that fits is used. In its text, `@name` is that function
for the same type, and brings its snippet in; `@` alone is the function being defined. `$real` is
the type, `$mask` the signed integers of the same layout (which comparisons give), `$scalar` and
`$integer` their elements, `$lanes` the count, `$f` libm's suffix, `$op` the snippet's name, and
`$inline` what goes before a function. For x86's names, `$bits` is the width, and `$p` and `$d` are
the suffixes for reals and integers. `[[ 2 * i ]]` is a list with an entry for each lane `i`, and
`@@` is the scalar form of the function being defined. `$arrangement` is NEON's name for the lanes.
"""

import re
from functools import cache
from importlib import resources
from string import Template

from autograd_compiler.target import ELEMENT_BYTES, Target

_STEMS = {"float": "f32", "double": "f64", "int": "int"}


def type_name(dtype: str, lanes: int) -> str:
    return dtype if lanes == 1 else f"ac_{_STEMS[dtype]}x{lanes}"


def mask_name(dtype: str, lanes: int) -> str:
    bits = 8 * ELEMENT_BYTES[dtype]
    return f"int{bits}_t" if lanes == 1 else f"ac_i{bits}x{lanes}"


class Library:
    """Collects the functions that one C file uses, each after those that it calls."""

    def __init__(self, target: Target, dtype: str) -> None:
        self.target, self.dtype = target, dtype
        self._texts: dict[tuple[str, int], str] = {}

    def function(self, op: str, lanes: int) -> str:
        """The C name of `op` on vectors of `lanes` elements, or on scalars if that is 1."""
        name = f"ac_{op}" if lanes == 1 else f"ac_{op}_x{lanes}"
        if (op, lanes) not in self._texts:
            if lanes > 1 and op != "types":
                self.function("types", lanes)
            snippet = _list_lanes(self._snippet(op, lanes), lanes)
            text = re.sub(
                r"@(\w*)",
                lambda call: self.function(call[1], lanes) if call[1] else name,
                re.sub("@@", lambda _: self.function(op, 1), snippet),
            )
            self._texts[op, lanes] = Template(text).substitute(
                real=type_name(self.dtype, lanes),
                mask=mask_name(self.dtype, lanes),
                scalar=self.dtype,
                integer=mask_name(self.dtype, 1),
                lanes=lanes,
                f="f" if self.dtype == "float" else "",
                bits=8 * lanes * ELEMENT_BYTES[self.dtype],
                p="pd" if self.dtype == "double" else "ps",
                d="q" if self.dtype == "double" else "d",
                arrangement="2d" if self.dtype == "double" else "4s",
                op=op,
                inline="static inline" if lanes == 1 else "AC_VECTOR_INLINE",
            )
        return name

    def text(self) -> str:
        """The functions asked for since this was last called."""
        text = "\n\n".join(filter(None, self._texts.values()))
        self._texts = dict.fromkeys(self._texts, "")
        return text

    def _snippet(self, op: str, lanes: int) -> str:
        width = f"{lanes * ELEMENT_BYTES[self.dtype]}B"
        tags = {self.dtype, *(["scalar"] if lanes == 1 else ["vector", self.target.name, width])}
        for names, conditions, text in _snippets():
            if op in names and all(tags & choice for choice in conditions):
                return text
        raise LookupError(f"no C for {op} on {sorted(tags)}")


def _list_lanes(text: str, lanes: int) -> str:
    return re.sub(
        r"\[\[ (.*?) \]\]",
        lambda entry: ", ".join(re.sub(r"\bi\b", str(i), entry[1]) for i in range(lanes)),
        text,
    )


@cache
def _snippets() -> list[tuple[set[str], list[set[str]], str]]:
    snippets = []
    for file in sorted((resources.files(__package__) / "c").iterdir(), key=lambda f: f.name):
        for section in file.read_text("utf-8").split("\n//: ")[1:]:
            heading, _, text = section.partition("\n")
            names, *conditions = (set(part.split()) for part in heading.split("|"))
            snippets.append((names, conditions, text.strip()))
    return snippets
