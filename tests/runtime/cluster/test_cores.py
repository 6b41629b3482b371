import numpy  # noqa: F401  It loads the BLAS.
import pytest
from threadpoolctl import ThreadpoolController

from systoflow.cluster import cores
from systoflow.cluster.spec import Address

BLAS = ThreadpoolController().select(user_api="blas")


def threads():
    return {library.num_threads for library in BLAS.lib_controllers}


@pytest.fixture(autouse=True)
def _eight_cores(monkeypatch):
    monkeypatch.setattr(cores, "_cores", lambda: 8)
    for name in cores.THREAD_SETTINGS:
        monkeypatch.delenv(name, raising=False)
    with BLAS.limit(limits=8):
        yield


def test_servers_on_one_machine_share_its_cores_until_they_stop(new_cluster):
    cluster = new_cluster(ps=1, worker=3)
    cluster.start("ps0", "worker0")
    assert threads() == {2}
    for server in cluster.servers.values():
        server.stop()
    assert threads() == {8}


@pytest.mark.parametrize(
    ("hosts", "share"),
    [("a b c", 8), ("a a b", 4), ("localhost 127.0.0.1 a", 4), ("a " * 9, 1)],
)
def test_only_tasks_on_the_same_machine_count(hosts, share):
    addresses = [Address(host, 1) for host in hosts.split()]
    with cores.share_cores(addresses[0], addresses):
        assert threads() == {share}


def test_the_users_own_setting_stands(new_cluster, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "8")
    new_cluster().start("ps0")
    assert threads() == {8}
