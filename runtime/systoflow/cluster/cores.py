"""Shares a machine's cores among its tasks. BLAS threads spin as they wait, and starve the rest."""

import contextlib
import os
from collections.abc import Iterable, Iterator

from systoflow.cluster.spec import Address

THREAD_SETTINGS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def threads_are_chosen() -> bool:
    return any(name in os.environ for name in THREAD_SETTINGS)


@contextlib.contextmanager
def share_cores(own: Address, cluster: Iterable[Address]) -> Iterator[None]:
    """Keep this process's BLAS to its share of the cores of the machine at `own`."""
    from threadpoolctl import ThreadpoolController

    tasks = sum(a.host == own.host or (a.is_loopback and own.is_loopback) for a in cluster)
    with contextlib.ExitStack() as stack:
        if tasks > 1 and not threads_are_chosen():
            share = max(_cores() // tasks, 1)
            for library in ThreadpoolController().select(user_api="blas").lib_controllers:
                if library.num_threads > share:
                    stack.callback(library.set_num_threads, library.num_threads)
                    library.set_num_threads(share)
        yield


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
