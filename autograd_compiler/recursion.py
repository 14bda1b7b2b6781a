"""Room for passes that recurse over an expression deeper than Python's recursion limit allows.

Raising that limit for good would turn the caller's own runaway recursions into crashes, and the
caller's stack may be too small for it anyway. So work that runs out of room starts again on a
thread with a large stack, and the limit is raised only while that thread runs.
"""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable
from functools import partial, wraps
from typing import ParamSpec, TypeVar

from autograd_compiler import limits
from autograd_compiler.errors import LimitError

P = ParamSpec("P")
T = TypeVar("T")

_FRAMES = 100 * limits.NESTING  # a few for each level, times the growth of a higher derivative
_STACK_BYTES = 4096 * _FRAMES
_THREAD_NAME = "autograd-compiler-deep"

_limit_is_raised = threading.Lock()
os.register_at_fork(
    before=_limit_is_raised.acquire,
    after_in_parent=_limit_is_raised.release,
    after_in_child=_limit_is_raised.release,
)


def with_room(work: Callable[P, T]) -> Callable[P, T]:
    """`work` must be safe to start again, and must not need a lock that its caller holds."""

    @wraps(work)
    def attempt(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return work(*args, **kwargs)
        except RecursionError:
            if threading.current_thread().name.startswith(_THREAD_NAME):
                hint = "give a part of it a statement of its own"
                raise LimitError("an expression is nested too deeply", hint=hint) from None
        again: Callable[[], T] = partial(attempt, *args, **kwargs)
        return _on_large_stack(again)

    return attempt


def _on_large_stack(work: Callable[[], T]) -> T:
    from concurrent.futures import ThreadPoolExecutor

    with _limit_is_raised:
        pool = ThreadPoolExecutor(1, _THREAD_NAME)
        usual_frames, usual_bytes = sys.getrecursionlimit(), threading.stack_size(_STACK_BYTES)
        try:
            sys.setrecursionlimit(max(usual_frames, _FRAMES))
            return pool.submit(work).result()
        finally:
            threading.stack_size(usual_bytes)
            sys.setrecursionlimit(usual_frames)
            pool.shutdown(wait=False)  # so that Ctrl-C is prompt
