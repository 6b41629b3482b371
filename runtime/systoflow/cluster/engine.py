"""Dask distributed, the engine that places work in other processes and restarts them."""

from __future__ import annotations

import contextlib
import logging
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, TypeVar

from systoflow.cluster.options import ClusterOptions
from systoflow.cluster.spec import Address
from systoflow.cluster.trust import OPT_OUT

if TYPE_CHECKING:
    from distributed import Client, LocalCluster

Item = TypeVar("Item")
Result = TypeVar("Result")

_THREAD_SETTINGS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


@contextlib.contextmanager
def dask_client(
    processes: int, scheduler: str | None = None, tasks: int | None = None
) -> Iterator[Client]:
    """A client of `scheduler`; or else of `processes` new workers, which admit nobody else.

    `tasks` is how many will share this machine's cores, if that is not one for each new worker.
    """
    from distributed import Client

    with contextlib.ExitStack() as stack:
        if scheduler is not None:
            require_tls(scheduler)
        cluster = scheduler or stack.enter_context(_local_cluster(processes, tasks or processes))
        client = stack.enter_context(Client(cluster, set_as_default=False))
        for worker in client.nthreads():
            require_tls(worker)
        yield client


def require_tls(address: str) -> None:
    """Refuse a Dask address to which code, data and secrets would cross a network in the clear."""
    from distributed.comm.addressing import get_address_host_port, parse_address

    is_encrypted = parse_address(address)[0] in ("tls", "wss")
    is_loopback = Address(*get_address_host_port(address)).is_loopback
    if not (is_encrypted or is_loopback or ClusterOptions().insecure):
        raise ValueError(
            f"Dask would send everything to {address} in the clear. Start its cluster with TLS, "
            f"and give an address like tls://HOST:PORT. {OPT_OUT}"
        )


def map_jobs(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    jobs: int,
    scheduler: str | None = None,
) -> Iterator[Result]:
    """Call `function` on each item, in `jobs` processes or on the workers of `scheduler`.

    Results come in order, and an exception comes as itself. The function, the items and the
    results are pickled. One job runs in this process, and needs no Dask.
    """
    work = list(items)
    processes = min(jobs, len(work))
    if processes <= 1 and scheduler is None:
        yield from map(function, work)
        return
    with dask_client(processes, scheduler) as client:
        # A closure hides the item from Dask, which would take some tuples and strings for tasks.
        futures = [client.submit(_bound(function, item), pure=False) for item in work]
        futures.reverse()  # Popping each one frees its result.
        while futures:
            yield futures.pop().result()


def _bound(function: Callable[[Item], Result], item: Item) -> Callable[[], Result]:
    return lambda: function(item)


@contextlib.contextmanager
def _local_cluster(processes: int, tasks: int) -> Iterator[LocalCluster]:
    import dask.config
    from distributed import LocalCluster, Security

    # Dask runs whatever it is sent, and its TLS is its only way to tell who is sending.
    security = Security()
    if not security.require_encryption:
        security = security.temporary()
    settings = {
        # The status pages ask for no certificate, and show logs and tracebacks.
        "distributed.scheduler.http.routes": [],
        "distributed.worker.http.routes": [],
        "distributed.nanny.pre-spawn-environ": _thread_settings(tasks),
        "distributed.worker.profile.enabled": False,
        "distributed.admin.large-graph-warning-threshold": "1TB",
    }
    with (
        _environment_restored(),
        dask.config.set(settings),
        tempfile.TemporaryDirectory(prefix="systoflow-dask-") as scratch,
        LocalCluster(
            n_workers=processes,
            threads_per_worker=1,
            processes=True,
            # Left to itself, Dask serves its status pages on every interface.
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            protocol="tls://",
            security=security,
            scheduler_kwargs={"dashboard": False},
            local_directory=scratch,
            memory_limit=0,
            silence_logs=logging.CRITICAL,
        ) as cluster,
    ):
        yield cluster


def _thread_settings(tasks: int) -> dict[str, str]:
    """The environment that gives each new process its share of the cores."""
    from dask.system import CPU_COUNT

    if any(name in os.environ for name in _THREAD_SETTINGS):
        return {}
    return dict.fromkeys(_THREAD_SETTINGS, str(max(CPU_COUNT // tasks, 1)))


@contextlib.contextmanager
def _environment_restored() -> Iterator[None]:
    """Dask hands settings to its workers by changing this process's own environment."""
    before = dict(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)
