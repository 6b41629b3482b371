import ipaddress
import os

import dask.config
import psutil
import pytest

from systoflow.cluster.engine import dask_client, map_jobs
from tests.runtime.cluster.clusters import certificate


def test_one_job_runs_in_this_process():
    assert list(map_jobs(lambda item: (item, os.getpid()), "ab", jobs=1)) == [
        ("a", os.getpid()),
        ("b", os.getpid()),
    ]


def test_jobs_run_elsewhere_in_order_on_loopback_and_leave_nothing_behind():
    def work(item):
        if item == "bad":
            raise KeyError(item)
        return item, os.getpid()

    environment = dict(os.environ)
    items = [(len, "a task, to Dask"), *range(6)]
    results = map_jobs(work, [*items, "bad"], jobs=2)
    got = [next(results) for _ in items]
    workers = [psutil.Process(pid) for pid in {pid for _, pid in got}]
    hosts = {c.laddr.ip for p in [psutil.Process(), *workers] for c in p.net_connections()}
    with pytest.raises(KeyError, match="bad"):
        next(results)

    assert [item for item, _ in got] == items
    assert os.getpid() not in [worker.pid for worker in workers]
    assert hosts
    assert all(ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback for host in hosts)
    assert not psutil.wait_procs(workers, timeout=60)[1]
    assert dict(os.environ) == environment


@pytest.mark.acceptance
def test_dasks_tls_settings_are_honoured(tmp_path):
    pytest.importorskip("distributed")  # Its defaults must be there before they are overridden.
    files = {name: str(path) for name, path in certificate(tmp_path, "dask").items()}
    identity = {"cert": files["tls_cert"], "key": files["tls_key"]}
    settings = {"require-encryption": True, "tls.ca-file": files["tls_cert"]}
    for role in ("scheduler", "worker", "client"):
        settings |= {f"tls.{role}.{kind}": path for kind, path in identity.items()}
    with (
        dask.config.set({f"distributed.comm.{key}": value for key, value in settings.items()}),
        dask_client(1) as client,
    ):
        assert client.scheduler.address.startswith("tls://127.0.0.1:")
        assert list(map_jobs(abs, [-1, -2], 1, client.scheduler.address)) == [1, 2]
