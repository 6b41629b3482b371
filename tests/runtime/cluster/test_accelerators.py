"""Workers that own accelerators."""

import numpy as np
import pytest

import systoflow as tf
from tests.configs import RECTANGLE, SMALLEST
from tests.systolic.running import conv, int8s

ARRAYS = [f"/job:worker/replica:0/task:{index}/device:SYSTOLIC:0" for index in range(2)]


def start_workers(cluster, backend):
    cluster.start("ps0", device_count={"SYSTOLIC": 0})
    for index, config in enumerate([RECTANGLE, SMALLEST]):
        options = {"SYSTOLIC": {"backend": backend, "config": config}}
        cluster.start(f"worker{index}", device_options=options)
    return cluster


@pytest.mark.parametrize(("backend", "remote"), [("rtl", False), ("fast", True)])
def test_a_model_split_by_layer_across_two_workers_arrays(new_cluster, backend, remote):
    x = tf.placeholder(tf.int8, [None, 6, 6, 3])
    with tf.device("/job:worker/task:0"):
        middle = conv(conv(x, 8), 8)
    with tf.device("/job:worker/task:1"):
        y = conv(conv(middle, 4), 5, (1, 1))
    feeds, metadata = {x: int8s(2, 6, 6, 3)}, tf.RunMetadata()
    session = start_workers(new_cluster(worker=2), backend).session(remote=remote)
    got = session.run(y, feeds, run_metadata=metadata)

    with tf.Session(
        config=tf.ConfigProto(device_count={"SYSTOLIC": 0}, allow_soft_placement=True)
    ) as cpu:
        np.testing.assert_array_equal(got, cpu.run(y, feeds), strict=True)
    records = sorted(metadata.device_records, key=lambda record: record.device)
    assert [(r.device, r.config.rows, len(r.layers)) for r in records] == [
        (ARRAYS[0], RECTANGLE.rows, 2),
        (ARRAYS[1], SMALLEST.rows, 2),
    ]
    assert all(r.cycles if backend == "rtl" else r.estimated_cycles for r in records)
    sends = [n.attrs for g in metadata.partition_graphs for n in g.node if n.op == "Send"]
    assert [s["recv_device"] for s in sends if s["tensor_name"] == middle.name] == [ARRAYS[1]]


def test_a_float_model_trains_across_two_workers_arrays(new_cluster):
    def losses(session, devices):
        x, random = tf.placeholder(tf.float32, [4, 6]), np.random.default_rng(0)
        y = x
        for device in devices:
            with tf.device("/job:ps/task:0"):
                weights = tf.Variable(random.normal(0, 0.5, (6, 6)).astype(np.float32))
            with tf.device(device):
                y = tf.matmul(y, weights)
            y = tf.tanh(y)
        loss, metadata = tf.reduce_mean(tf.square(y - 0.5)), tf.RunMetadata()
        train = tf.train.GradientDescentOptimizer(0.5).minimize(loss)
        session.run(tf.global_variables_initializer())
        feeds = {x: random.normal(size=(4, 6))}
        history = [session.run([loss, train], feeds, run_metadata=metadata)[0] for _ in range(4)]
        return history, sorted(p.device for p in metadata.placements if p.op == "MatMul")

    got, places = losses(start_workers(new_cluster(worker=2), "fast").session(), ARRAYS)
    with tf.Graph().as_default():
        wanted, _ = losses(tf.Session(config=tf.ConfigProto(allow_soft_placement=True)), ["", ""])
    assert places == [ARRAYS[0]] * 2 + [ARRAYS[1]] * 3
    assert wanted[-1] < wanted[0]
    np.testing.assert_allclose(got, wanted, atol=1e-4)


def test_another_workers_array_gives_its_reason_for_refusing(new_cluster):
    x = tf.placeholder(tf.float32, [2])
    with tf.device(ARRAYS[1]):
        y = tf.tanh(x)
    session = start_workers(new_cluster(worker=2), "fast").session()
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"which cannot run it: .*Tanh"):
        session.run(y, {x: [1, 2]})
