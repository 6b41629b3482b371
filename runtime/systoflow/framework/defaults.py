"""Each thread's default graph, default session and recording tapes."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Protocol, TypeVar

if TYPE_CHECKING:
    from systoflow.execution.session import Session
    from systoflow.framework.graph import Graph
    from systoflow.framework.tensor import Operation, Tensor

T = TypeVar("T")


class Tape(Protocol):
    """Is shown each operation that its thread adds."""

    def record(self, op: Operation, inputs: tuple[Tensor, ...], outputs: list[Tensor]) -> None: ...


class _Stacks(threading.local):
    def __init__(self) -> None:
        self.graphs: list[Graph] = []
        self.sessions: list[Session] = []
        self.tapes: list[Tape] = []


stacks = _Stacks()


@contextmanager
def pushed(stack: list[T], item: T) -> Iterator[T]:
    stack.append(item)
    try:
        yield item
    finally:
        # Not always the top: an interactive session stays the default until it is closed.
        del stack[max(index for index, other in enumerate(stack) if other is item)]


def get_default_session() -> Session | None:
    """The session of the innermost `with Session():` or `with session.as_default():`."""
    return stacks.sessions[-1] if stacks.sessions else None
