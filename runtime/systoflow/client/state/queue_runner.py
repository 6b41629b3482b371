"""Threads that keep a queue full."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol, Self

from systoflow.client.session import Session, get_default_session
from systoflow.client.state.queues import QueueBase
from systoflow.framework import Fetch, GraphKeys, Operation, errors, get_default_graph
from systoflow.framework.forking import free_after_fork

__all__ = ["QueueRunner", "add_queue_runner", "start_queue_runners"]


class Coordinator(Protocol):
    """What a runner's threads need of `tf.train.Coordinator`."""

    def register_thread(self, thread: threading.Thread) -> None: ...
    def should_stop(self) -> bool: ...
    def request_stop(self, ex: Exception | None = None, /) -> None: ...
    def wait_for_stop(self) -> bool: ...


class QueueRunner:
    """Runs each of `enqueue_ops` over and over, in a thread of its own.

    A thread ends when its op raises one of `queue_closed_exception_types` (by default
    `OutOfRangeError`), and the last to end closes the queue.
    """

    def __init__(
        self,
        queue: QueueBase | Operation,
        enqueue_ops: Iterable[Fetch],
        close_op: Operation | None = None,
        cancel_op: Operation | None = None,
        queue_closed_exception_types: Sequence[type[BaseException]] | None = None,
    ) -> None:
        self.enqueue_ops = list(enqueue_ops)
        if not self.enqueue_ops:
            raise ValueError("a QueueRunner needs at least one enqueue op")
        self.queue = queue
        if isinstance(queue, QueueBase):
            close_op = close_op or queue.close()
            cancel_op = cancel_op or queue.close(cancel_pending_enqueues=True)
        if close_op is None or cancel_op is None:
            raise TypeError(f"expected a queue, got {queue!r:.80}")
        self.close_op, self.cancel_op = close_op, cancel_op
        self.queue_closed_exception_types = tuple(
            queue_closed_exception_types or [errors.OutOfRangeError]
        )
        self.exceptions_raised: list[Exception] = []  # Those that no coordinator was told of.
        self._running: weakref.WeakKeyDictionary[Session, int] = weakref.WeakKeyDictionary()
        self._lock = threading.Lock()
        free_after_fork(self)

    @property
    def name(self) -> str:
        """The name of the queue that it fills."""
        return self.queue.name

    def parts(self) -> dict[str, Fetch]:
        """What a graph's file keeps. Of the exception types, that is those of `tf.errors`."""
        kinds = [kind.__name__ for kind in self.queue_closed_exception_types]
        return {
            "queue": self.queue.op if isinstance(self.queue, QueueBase) else self.queue,
            "close": self.close_op,
            "cancel": self.cancel_op,
            "errors": " ".join(kind for kind in kinds if hasattr(errors, kind)),
            **{f"enqueue {index}": op for index, op in enumerate(self.enqueue_ops)},
        }

    @classmethod
    def from_parts(cls, parts: Mapping[str, Any]) -> Self:
        """The runner that `parts` describes. Its `queue` is the queue's operation."""
        enqueues = [op for key, op in parts.items() if key.startswith("enqueue ")]
        kinds = [getattr(errors, name) for name in parts["errors"].split()]
        return cls(parts["queue"], enqueues, parts["close"], parts["cancel"], kinds)

    def create_threads(
        self,
        sess: Session,
        coord: Coordinator | None = None,
        daemon: bool = False,
        start: bool = False,
    ) -> list[threading.Thread]:
        """A thread for each op, and with `coord` one that cancels them when it stops.

        Gives none if this runner's threads are already at work in `sess`.
        """
        with self._lock:
            if self._running.get(sess):
                return []
            self._running[sess] = len(self.enqueue_ops)
        name = f"QueueRunner-{self.name}"
        threads = [
            threading.Thread(target=self._fill, args=(sess, op, coord), name=name, daemon=daemon)
            for op in self.enqueue_ops
        ]
        if coord is not None:
            cancel = self._cancel_on_stop
            threads.append(threading.Thread(None, cancel, name, (sess, coord), daemon=daemon))
        for thread in threads:
            if coord is not None:
                coord.register_thread(thread)
            if start:
                thread.start()
        return threads

    def _fill(self, sess: Session, op: Fetch, coord: Coordinator | None) -> None:
        """One thread's loop: enqueue until stopped. The last to run dry closes the queue."""
        is_input_used_up = False
        try:
            while coord is None or not coord.should_stop():
                sess.run(op)
        except self.queue_closed_exception_types:
            is_input_used_up = True
        except Exception as error:
            if coord is not None:
                coord.request_stop(None if coord.should_stop() else error)
            elif not isinstance(error, errors.CancelledError):
                self.exceptions_raised.append(error)
                raise
        finally:
            with self._lock:
                self._running[sess] -= 1
                is_last = not self._running[sess]
        if is_input_used_up and is_last:
            _run_unless_closed(sess, self.close_op)

    def _cancel_on_stop(self, sess: Session, coord: Coordinator) -> None:
        coord.wait_for_stop()
        _run_unless_closed(sess, self.cancel_op)


def _run_unless_closed(sess: Session, op: Operation) -> None:
    # A session that is closed, or has lost its server, has nobody left waiting on the queue.
    with contextlib.suppress(errors.OpError, RuntimeError):
        sess.run(op)


def add_queue_runner(qr: QueueRunner, collection: str = GraphKeys.QUEUE_RUNNERS) -> None:
    """Add a runner to the default graph, for `start_queue_runners` to start."""
    get_default_graph().add_to_collection(collection, qr)


def start_queue_runners(
    sess: Session | None = None,
    coord: Coordinator | None = None,
    daemon: bool = True,
    start: bool = True,
    collection: str = GraphKeys.QUEUE_RUNNERS,
) -> list[threading.Thread]:
    """Start the threads of every runner that was added to the session's graph."""
    if (sess := sess or get_default_session()) is None:
        raise ValueError("start_queue_runners needs a session: pass sess=")
    runners = sess.graph.get_collection(collection)
    return [thread for qr in runners for thread in qr.create_threads(sess, coord, daemon, start)]
