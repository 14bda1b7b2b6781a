"""The keys of a case file, each checked for what can be told without reading the kernel."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Collection

from autograd_compiler.cases.document import Value
from autograd_compiler.cases.reserved import is_reserved
from autograd_compiler.errors import CaseError, did_you_mean
from autograd_compiler.target import ELEMENT_BYTES

REQUIRED = {
    "name": '"grad_mul"',
    "ins": '["A", "B"]',
    "outs": '["C"]',
    "data_type": '"float"',
    "kernel": '"C[i] = A[i] * B[i];"',
}
EXAMPLES = REQUIRED | {"grad_to": '["A"]', "sizes": '{"M": 128}', "ranges": '{"X": [0.1, 10]}'}
MAX_NAME_LENGTH = 200  # file names end at 255 bytes


def members(document: Value) -> dict[str, Value]:
    if not isinstance(document.data, dict):
        example = ", ".join(f'"{key}": {value}' for key, value in REQUIRED.items())
        raise document.error("a case file holds one JSON object", f"for example {{{example}}}")
    for key, value in document.data.items():
        if key not in EXAMPLES:
            raise value.key_error(f"a case has no key {quoted(key)}", choices(key, EXAMPLES))
    for key, example in REQUIRED.items():
        if key not in document.data:
            raise document.error(f"the case lacks `{key}`", f'add it, as in "{key}": {example}')
    return document.data


def function_name(value: Value) -> str:
    name = _string("name", value)
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise value.error(
            f"the name {quoted(name)} is not a C identifier",
            "it names the function and its files: use letters, digits and `_`, and no digit first",
        )
    if len(name) > MAX_NAME_LENGTH:
        raise value.error(f"the name is longer than {MAX_NAME_LENGTH} characters")
    if is_reserved(name):
        raise value.error(
            f"the name {quoted(name)} is taken by C, C++ or their libraries",
            f'choose another, such as "kernel_{name.strip("_")}"',
        )
    return name


def data_type(value: Value) -> str:
    dtype = _string("data_type", value)
    if dtype not in ELEMENT_BYTES:
        raise value.error(
            f"there is no data type {quoted(dtype)}", 'use "float", "double" or "int"'
        )
    return dtype


def kernel_lines(value: Value) -> list[Value]:
    lines = value.data if isinstance(value.data, list) and value.data else [value]
    for line in lines:
        if not isinstance(line.data, str):
            raise _wrong_type("kernel", line, "a string, or a list of lines")
    return lines


def tensor_names(key: str, value: Value) -> dict[str, Value]:
    """The names in order, each with its place."""
    if not isinstance(value.data, list):
        raise _wrong_type(key, value, "a list of names")
    if not value.data and key == "outs":
        raise value.error("`outs` is empty", "name at least one tensor that the kernel assigns")
    names: dict[str, Value] = {}
    for item in value.data:
        if not isinstance(item.data, str):
            raise _wrong_type(key, item, "a list of names")
        if item.data in names:
            raise item.error(f"{quoted(item.data)} is in `{key}` twice", "keep one of them")
        names[item.data] = item
    return names


def sizes(value: Value | None, known: Collection[str]) -> dict[str, int]:
    result: dict[str, int] = {}
    for name, item in _table("sizes", value, known, "size").items():
        size = item.data
        if type(size) is float and size.is_integer() and size < 2**53:  # as in 128.0 or 1e6
            size = int(size)
        if type(size) is not int or not 0 <= size < 2**63:
            raise item.error(f"the size {quoted(name)} must be a whole number, from 0 to 2^63 - 1")
        result[name] = size
    return result


def ranges(value: Value | None, known: Collection[str]) -> dict[str, tuple[float, float]]:
    result: dict[str, tuple[float, float]] = {}
    for name, item in _table("ranges", value, known, "input").items():
        match item.data:
            case [Value(int(low) | float(low)), Value(int(high) | float(high))] if (
                -math.inf < low <= high < math.inf and bool not in (type(low), type(high))
            ):
                result[name] = (float(low), float(high))
            case _:
                raise item.error(
                    f"the range of {quoted(name)} must be two finite numbers, the lower first",
                    "as in [0.1, 10]",
                )
    return result


def quoted(text: str) -> str:
    """With JSON's escapes, so that no control character reaches the terminal."""
    return f"`{json.dumps(text if len(text) <= 60 else text[:60] + '...')[1:-1]}`"


def choices(wrong: str, known: Collection[str]) -> str | None:
    """The nearest known name to a misspelt one, or else all of them."""
    everything = f"use one of {', '.join(map(quoted, known))}" if known else None
    return did_you_mean(wrong[:MAX_NAME_LENGTH], known) or everything


def _table(key: str, value: Value | None, known: Collection[str], kind: str) -> dict[str, Value]:
    if value is None:
        return {}
    if not isinstance(value.data, dict):
        raise _wrong_type(key, value, "an object")
    for name, item in value.data.items():
        if name not in known:
            raise item.key_error(f"the kernel has no {kind} {quoted(name)}", choices(name, known))
    return value.data


def _string(key: str, value: Value) -> str:
    if not isinstance(value.data, str):
        raise _wrong_type(key, value, "a string")
    return value.data


def _wrong_type(key: str, value: Value, wanted: str) -> CaseError:
    return value.error(f"`{key}` must be {wanted}", f'as in "{key}": {EXAMPLES[key]}')
