"""Interned nodes: equal structure means the same object, so `is` compares whole trees.

Nodes hash by address. Never let the order of a `set` of them reach the output: use a dict, or
sort by `digest`.
"""

from __future__ import annotations

import hashlib
import threading
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any, ClassVar, dataclass_transform
from weakref import ref

_nodes: dict[tuple[Any, ...], ref[Any]] = {}
_nodes_lock = threading.RLock()


class _Interning(type):
    def __call__(cls: Any, *values: Any, **named: Any) -> Any:
        if named or len(values) != len(cls.__match_args__):
            for field in cls.__match_args__[len(values) :]:
                values += (named.pop(field) if field in named else getattr(cls, field),)
            if named or len(values) != len(cls.__match_args__):
                raise TypeError(f"{cls.__name__} takes {cls.__match_args__}")
        # A float is keyed by its bits, since 0.0 == -0.0 and nan != nan.
        key = (cls, values[0].hex() if type(values[0]) is float else values)
        known = _nodes.get(key)
        return known and known() or _intern(cls, key, values)


def _intern(cls: Any, key: tuple[Any, ...], values: tuple[Any, ...]) -> Any:
    with _nodes_lock:
        known = _nodes.get(key)
        if (node := known and known()) is None:
            node = object.__new__(cls)
            node.__dict__.update(zip(cls.__match_args__, values, strict=True))
            _nodes[key] = ref(node, partial(_forget, key))
        return node


def _forget(key: tuple[Any, ...], dead: ref[Any]) -> None:
    with _nodes_lock:
        if _nodes.get(key) is dead:
            del _nodes[key]


@dataclass_transform(eq_default=False, frozen_default=True)
class Node(metaclass=_Interning):
    """A subclass lists its fields as a dataclass does. They hold nodes, tuples and plain values."""

    __match_args__: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        cls.__match_args__ = tuple(cls.__dict__.get("__annotations__", ()))  # type: ignore[misc]

    @property
    def fields(self) -> tuple[Any, ...]:
        return tuple(self.__dict__[field] for field in self.__match_args__)

    def replace(self, **changes: Any) -> Any:
        return type(self)(**dict(zip(self.__match_args__, self.fields, strict=True)) | changes)

    @cached_property
    def children(self) -> tuple[Node, ...]:
        return tuple(value for value in _flatten(self.fields) if isinstance(value, Node))

    @cached_property
    def free(self) -> frozenset[str]:
        """The names of the indices that this node uses and does not bind."""
        return frozenset().union(*(child.free for child in self.children))

    @cached_property
    def digest(self) -> str:
        """A hash of the structure that is the same in every process."""
        text = f"{type(self).__name__}{_digests(self.fields)}"
        return hashlib.blake2b(text.encode(), digest_size=16).hexdigest()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.fields

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self.fields))})"


def walk(*roots: Node) -> Iterator[Node]:
    """Every distinct node under the roots, parents first, left to right."""
    seen: set[Node] = set()
    stack = list(reversed(roots))
    while stack:
        node = stack.pop()
        if node not in seen:
            seen.add(node)
            yield node
            stack.extend(reversed(node.children))


def _flatten(values: tuple[Any, ...]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, tuple):
            yield from _flatten(value)
        else:
            yield value


def _digests(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(_digests(item) for item in value)
    return value.digest if isinstance(value, Node) else value
