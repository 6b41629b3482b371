"""Whom a server lets in, and what it refuses. Nothing here binds or dials beyond 127.0.0.1."""

import pickle
import socket
import struct
import threading

import grpc
import numpy as np
import psutil
import pytest

import systoflow as tf
from systoflow.cluster import wire
from systoflow.cluster.launcher import shared_settings
from systoflow.cluster.spec import Address
from tests.runtime.cluster.clusters import PATIENCE, PS, certificate

Options = tf.train.ClusterOptions
BEYOND_LOOPBACK = ["0.0.0.0:2222", "[::]:2222", "192.0.2.1:2222", "trainer.invalid:2222"]


def through_ps(value=1):
    x = tf.placeholder_with_default(value, None)
    with tf.device(PS):
        return x + 1


def send_raw(cluster, frame, method="/systoflow.v1.Cluster/Worker"):
    """Send one frame to the parameter server, and give the error with which it answers."""
    answered = threading.Event()

    def frames():
        yield frame
        answered.wait()

    with grpc.insecure_channel(
        f"ipv4:{cluster.jobs['ps'][0]}", [("grpc.enable_http_proxy", 0)]
    ) as channel:
        try:
            with pytest.raises(grpc.RpcError) as refusal:
                list(channel.stream_stream(method)(frames(), timeout=PATIENCE))
        finally:
            answered.set()
    return refusal.value


def test_a_server_listens_on_its_own_host_only(new_cluster):
    cluster = new_cluster().start("ps0")
    port = Address.parse(cluster.jobs["ps"][0]).port
    listening = [c.laddr for c in psutil.Process().net_connections() if c.status == "LISTEN"]
    assert {a.ip.removeprefix("::ffff:") for a in listening if a.port == port} == {"127.0.0.1"}


@pytest.mark.parametrize("address", BEYOND_LOOPBACK)
def test_listening_beyond_loopback_needs_a_token(monkeypatch, address):
    monkeypatch.setattr(grpc, "server", lambda *_, **__: pytest.fail("a server was made"))
    with pytest.raises(ValueError, match="needs a token: set SYSTOFLOW_CLUSTER_TOKEN"):
        tf.train.Server({"ps": [address]})
    for waiver in (Options(token="secret"), Options(insecure=True)):
        waiver.check_may_listen(Address.parse(address))


def test_launch_makes_a_token_only_for_tasks_that_need_one(monkeypatch):
    def token_for(*addresses):
        return shared_settings(map(Address.parse, addresses)).get("SYSTOFLOW_CLUSTER_TOKEN")

    assert token_for("127.0.0.1:1", "localhost:2", "[::1]:3") is None
    tokens = {token_for("127.0.0.1:1", address) for address in BEYOND_LOOPBACK}
    assert len(tokens - {None}) == len(BEYOND_LOOPBACK)
    monkeypatch.setenv("SYSTOFLOW_CLUSTER_TOKEN", "mine")
    assert token_for(*BEYOND_LOOPBACK) == "mine"


@pytest.mark.parametrize("token", [None, "wrong", "sécret and more"])
def test_a_caller_needs_the_token(new_cluster, token):
    cluster, y = new_cluster(token="sécret").start("ps0"), through_ps()
    with pytest.raises(tf.errors.UnauthenticatedError, match="SYSTOFLOW_CLUSTER_TOKEN"):
        cluster.session("ps0", remote=True, cluster_options=Options(token=token)).run(y)
    cluster.start("worker0", cluster_options=Options(token=token))
    with pytest.raises(tf.errors.UnauthenticatedError, match="/job:ps/replica:0/task:0"):
        cluster.session().run(y)
    assert cluster.session("ps0", remote=True).run(y) == 2


def test_tls_carries_steps_and_shuts_out_those_who_cannot_check_it(new_cluster, tmp_path):
    ours, theirs = certificate(tmp_path, "ours"), certificate(tmp_path, "theirs")
    cluster, y = new_cluster(token="secret", **ours).start(), through_ps()
    client = Options(token="secret", tls_ca=ours["tls_cert"])
    assert cluster.session(remote=True, cluster_options=client).run(y) == 2
    for tls in ({}, {"tls_ca": theirs["tls_cert"]}):
        stranger = Options(token="secret", timeout=1, **tls)
        with pytest.raises(tf.errors.UnavailableError, match="has not answered"):
            cluster.session(remote=True, cluster_options=stranger).run(y)
    with pytest.raises(ValueError, match="needs both"):
        new_cluster(tls_cert=ours["tls_cert"]).start()


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_bad_messages_are_refused_without_harm(new_cluster, tmp_path):
    cluster, y = new_cluster().start(), through_ps()
    session = cluster.session()
    assert session.run(y) == 2
    pickled = pickle.dumps(Trap(tmp_path / "sprung"))
    malformed, oversized = grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.RESOURCE_EXHAUSTED
    for frame, code in [
        (struct.pack("<I", len(pickled)) + pickled, malformed),
        (b"".join(wire.encode("hello")), malformed),
        (b"".join(wire.encode(("note", "__class__", ()))), malformed),
        (b"".join(wire.encode(("call", 0, "run", (None, False, False), (0, 0)))), malformed),
        (b"\xff" * 8, oversized),
        (bytes(wire.FRAME_BYTES + 1), oversized),
    ]:
        assert send_raw(cluster, frame).code() == code
    with socket.create_connection(Address.parse(cluster.jobs["ps"][0])) as stranger:
        stranger.sendall(pickled * 10)
    assert not (tmp_path / "sprung").exists()
    assert session.run(y) == 2


def test_another_version_of_the_protocol_is_told_so(new_cluster):
    refusal = send_raw(new_cluster().start("ps0"), b"", "/systoflow.v2.Cluster/Worker")
    assert "speaks version 1" in refusal.details()


def test_a_tensor_beyond_the_limit_is_an_error_that_gives_it(new_cluster):
    cluster = new_cluster(max_message_bytes=100_000).start()
    x = tf.placeholder(tf.int32)
    with tf.device(PS):
        y = tf.reduce_sum(x)
    with pytest.raises(tf.errors.ResourceExhaustedError, match=r"/job:ps.*limit is 100,000"):
        cluster.session().run(y, {x: np.ones(30_000)})
    assert cluster.session().run(y, {x: np.ones(20_000)}) == 20_000


def test_a_task_at_anothers_address_is_found_out(new_cluster):
    cluster = new_cluster().start("worker0")
    with (
        tf.train.Server({"other": cluster.jobs["ps"]}),
        pytest.raises(tf.errors.InvalidArgumentError, match="this is /job:other"),
    ):
        cluster.session().run(through_ps())
