"""The threads that help with large ops. Nobody waits for one of them to become free.

Work is offered to them, and whoever needs its result does it unless a thread has already begun.
So a busy machine loses little by them, and a result never depends on who computed it.
"""

from __future__ import annotations

import contextvars
import os
import threading
from collections import deque
from collections.abc import Callable
from queue import SimpleQueue
from typing import Generic, TypeAlias, TypeVar

T = TypeVar("T")
_Offer: TypeAlias = Callable[[], None]

threads_per_op = contextvars.ContextVar("threads_per_op", default=0)
"""How many threads one op may use. 0 is as many as NumPy's BLAS would."""


def core_count() -> int:
    """The cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Job(Generic[T]):
    """Work on offer to as many as `helpers` threads, which see the caller's context variables."""

    def __init__(self, work: Callable[[], T], helpers: int) -> None:
        self._work: Callable[[], T] | None = work
        self._context = contextvars.copy_context()
        self._outcome: list[T] = []
        self._error: BaseException | None = None
        self._at_work = threading.Lock()
        _pool.offer(self.attempt, helpers)

    def attempt(self) -> None:
        """Do the work, unless another thread has begun it."""
        if self._at_work.acquire(blocking=False):
            try:
                self._do_once()
            finally:
                self._at_work.release()

    def result(self) -> T:
        """What the work gave, or raised. It can be asked for once."""
        with self._at_work:
            self._do_once()
        if self._error is not None:
            raise self._error
        return self._outcome.pop()

    def _do_once(self) -> None:
        work, self._work = self._work, None  # So an offer that is still waiting holds no operand.
        if work is not None:
            try:
                self._outcome.append(self._context.run(work))
            except BaseException as error:
                self._error = error


class _Pool:
    """Threads that are started when first wanted, and sleep while there is nothing to do.

    An offer wakes just one, the last to have worked. A shared queue would wake a second too, only
    for it to take a core from the caller and go back to sleep.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._offers: deque[_Offer] = deque()  # Those that found every thread busy.
        self._sleepers: list[SimpleQueue[_Offer]] = []
        self._size = 0

    def offer(self, work: _Offer, helpers: int) -> None:
        with self._lock:
            if self._sleepers:
                self._sleepers.pop().put(work)
            elif self._size < helpers:
                self._size += 1
                inbox = SimpleQueue[_Offer]()
                inbox.put(work)
                threading.Thread(None, self._serve, "systoflow", (inbox,), daemon=True).start()
            else:
                self._offers.append(work)

    def _serve(self, inbox: SimpleQueue[_Offer]) -> None:
        while True:
            inbox.get()()
            with self._lock:
                if self._offers:
                    inbox.put(self._offers.popleft())
                else:
                    self._sleepers.append(inbox)


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.reset)  # Threads do not survive a fork.
