"""Matrix products on several cores.

BLAS has threads of its own, but they spin as they wait for each other, so that on a busy machine a
product takes many times as long. Here BLAS gets one thread, and a large product is cut into parts.
"""

from __future__ import annotations

import ctypes
import functools
import itertools
import math
import os
import threading
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from systoflow.framework import Array
from systoflow.framework.threads import Job, threads_per_op

T = TypeVar("T")

_BLAS_THREADS_FROM = 1 << 19  # MACs. OpenBLAS does a smaller product on the caller's thread.
_WAKING = 3 << 19  # MACs that take about as long as waking a thread does.
_LEAST_PART = 1 << 23  # MACs.
_BLOCK = 8  # BLAS takes rows and columns so many at a time, and is slower over the odd ones.


def matmul(a: Array, b: Array, out: Array | None = None) -> Array:
    """`np.matmul`."""
    fits = a.ndim > 1 and b.ndim > 1 and a.shape[-1] == b.shape[-2]
    if not fits or max(a.size * b.shape[-1], b.size * a.shape[-2]) < _BLAS_THREADS_FROM:
        return np.asarray(np.matmul(a, b, out=out))
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2]) if b.ndim > 2 else a.shape[:-2]
    rows, columns = a.shape[-2], b.shape[-1]
    y = np.empty((*stack, rows, columns), np.result_type(a, b)) if out is None else out
    macs = math.prod(y.shape) * a.shape[-1]
    # Each part reads all of one operand, so that should be the smaller.
    if rows >= columns:
        share_out(lambda part: np.matmul(a[..., part, :], b, out=y[..., part, :]), rows, macs)
    else:
        share_out(lambda part: np.matmul(a, b[..., part], out=y[..., part]), columns, macs)
    return y


def share_out(work: Callable[[slice], T], length: int, macs: int) -> list[T]:
    """Call `work` on slices of `range(length)` side by side, and give its results in order.

    The slices follow from the sizes and the number of threads alone, never from the machine's load.
    """
    if macs < _BLAS_THREADS_FROM:
        return [work(slice(0, length))]
    with _blas_on_one_thread as usual_threads:
        threads = threads_per_op.get() or usual_threads
        first, others = _parts(length, macs, threads)
        if not others:
            return [work(first)]
        token = threads_per_op.set(threads // (1 + len(others)))  # For products within a part.
        try:
            # One helper to spare, since the caller may itself be one of them.
            jobs = [Job(functools.partial(work, part), threads) for part in others]
            own = work(first)
            for job in jobs[:0:-1]:  # Helpers start from the other end.
                job.attempt()
            return [own, *map(Job.result, jobs)]
        finally:
            threads_per_op.reset(token)


@functools.lru_cache(1024)
def _parts(length: int, macs: int, threads: int) -> tuple[slice, list[slice]]:
    """The caller's slice of `range(length)`, and those that it offers to others."""
    count = max(1, min(threads, length, macs // _LEAST_PART))
    # The caller takes more than its share, so that it need not sleep until a late helper ends.
    lead = min(length * _WAKING // macs, length - count)
    step = _BLOCK if length - lead >= 4 * _BLOCK * count else 1
    cuts = [lead + (length - lead) * index // count for index in range(1, count)]
    ends = [*(round(cut / step) * step for cut in cuts), length]
    first, *others = map(slice, [0, *ends], ends)
    return first, others


class _ThreadCount(NamedTuple):
    """The functions with which one copy of OpenBLAS reads and sets its number of threads."""

    get: Callable[[], int]
    set: Callable[[int], object]


@functools.cache
def _thread_counts() -> list[_ThreadCount]:
    """One for each BLAS of the kind that NumPy's wheels have. Any other keeps its own threads.

    threadpoolctl only finds them: its own setter takes longer than a small product does.
    """
    from threadpoolctl import ThreadpoolController  # Small graphs never need it.

    counts = []
    for found in ThreadpoolController().select(internal_api="openblas").info():
        library = ctypes.PyDLL(found["filepath"])  # Its calls are too short to give up the GIL for.
        for prefix, suffix in itertools.product(("", "scipy_"), ("", "64_", "_64")):
            names = [f"{prefix}openblas_{verb}_num_threads{suffix}" for verb in ("get", "set")]
            if found["threading_layer"] == "pthreads" and hasattr(library, names[0]):
                counts.append(_ThreadCount(library[names[0]], library[names[1]]))
    return counts


class _OneThread:
    """Holds BLAS to one thread, and gives how many it would have used: 1 if it is left alone.

    That number is the whole process's, so the last product to end restores it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._usual: list[tuple[_ThreadCount, int]] = []

    def __enter__(self) -> int:
        with self._lock:
            if not self._users:
                self._usual = [(count, count.get()) for count in _thread_counts()]
                for count, _ in self._usual:
                    count.set(1)
            self._users += 1
            return min([threads for _, threads in self._usual], default=1)

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._restore()

    def after_fork(self) -> None:
        """The products that were under way belong to threads that the child does not have."""
        if self._users:
            self._restore()
        self._lock, self._users = threading.Lock(), 0

    def _restore(self) -> None:
        for count, threads in self._usual:
            count.set(threads)


_blas_on_one_thread = _OneThread()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_blas_on_one_thread.after_fork)
