"""The passes change no bit: random graphs on random devices, against one CPU with no optimiser."""

import random

import numpy as np
import pytest

import systoflow as tf
from systoflow.passes import optimize
from systoflow.passes.extract import extract
from systoflow.passes.place import place
from systoflow.passes.subgraphs import everywhere
from tests.runtime.toys import assert_well_formed, fresh_graph, session, tick, toy  # noqa: F401

SIZE = 9  # Long enough for NumPy to sum in an order that depends on the layout.
SPECIAL = [0.0, -0.0, 1.0, -1.0, 1e-10, np.inf, np.nan]
DEVICES = ["", "", "", "/cpu:0", "/cpu:1", "/device:TOY:0", "/device:TOY:1"]


class RandomGraph:
    """Square matrices, made by ops that the passes like to rewrite."""

    def __init__(self, seed, devices):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.choose_device = lambda chooser=random.Random(seed): chooser.choice(devices)  # noqa: B008
        self.counters = 0
        inputs = [tf.placeholder(tf.float32, shape) for shape in ([None, SIZE], [SIZE, SIZE])]
        pool = self.grow([*inputs, tf.constant(self.matrix())], 25, depth=0)
        self.feeds = {x: self.matrix() for x in inputs + self.random.sample(pool, 2)}
        with tf.device(lambda op: self.choose_device()):
            slopes = tf.gradients(pool[-3:], inputs, unconnected_gradients="zero")[: seed % 3]
        fetched = [*slopes, *pool[-2:], *self.random.sample(pool, 3)]
        self.fetches = [*fetched, self.random.choice(pool).op]
        self.counts = [tick(str(counter)) for counter in range(self.counters)]

    def matrix(self):
        values = self.numbers.normal(size=(SIZE, SIZE)).astype(np.float32)
        values[0, 0] = self.random.choice(SPECIAL[:5] * 5 + SPECIAL)
        return values

    def grow(self, pool, count, depth):
        pool = list(pool)
        for _ in range(count):
            waits = [self.random.choice(pool)] if self.random.random() < 0.1 else []
            a, b = self.random.choice(pool[-3:]), self.random.choice(pool)
            with tf.device(self.choose_device()), tf.control_dependencies(waits):
                pool.append(self.node(a, b, pool, depth))
        return pool

    def node(self, a, b, pool, depth):
        scalar = self.random.choice(SPECIAL[:3] * 6 + SPECIAL)
        makers = [
            lambda: a + b,
            lambda: a * b,
            lambda: (a + b) - (a + b),
            lambda: a + scalar,
            lambda: a - scalar,
            lambda: scalar * a,
            lambda: a / (scalar or 1.0),
            lambda: tf.negative(-a),
            lambda: tf.tanh(a),
            lambda: tf.identity(a),
            lambda: tf.constant(self.matrix()),
            lambda: tf.transpose(a, [1, 0]),
            lambda: tf.transpose(tf.nn.relu(tf.transpose(a, [1, 0])), [1, 0]),
            lambda: a[::-1],
            lambda: tf.reshape(a, tf.shape(b)),
            lambda: tf.matmul(a, b),
            lambda: tf.nn.relu(tf.matmul(a, b) + self.matrix()[0]),
            lambda: b + tf.reduce_sum(a, self.random.choice([None, 0, 1]), keepdims=True),
            lambda: a + self.counter(),
        ]
        if depth < 2:

            def body(*extra):
                return self.grow([*pool, *extra], 4, depth + 1)[-1]

            def loop():
                shapes = [tf.TensorShape([]), tf.TensorShape([None, None])]
                step = lambda i, x: (i + 1, body(x))  # noqa: E731
                return tf.while_loop(lambda i, x: i < 2, step, [0, a], shapes)[1]

            makers += [lambda: tf.cond(a[1, 1] > 0, body, body), loop]
        return self.random.choice(makers)()

    def counter(self):
        self.counters += 1
        return tick(str(self.counters - 1))

    def outcome(self, **settings):
        with session(cpus=2, allow_soft_placement=True, **settings) as sess:
            metadata, options = tf.RunMetadata(), tf.RunOptions(timeout_in_ms=60_000)
            steps = [sess.run(self.fetches, self.feeds, options, metadata)[:-1] for _ in range(2)]
            for partition in metadata.partition_graphs:
                assert_well_formed(partition)
                assert len({node.device for node in partition.walk()}) == 1
            values = np.array(steps)
            return np.where(np.isnan(values), np.nan, values).tobytes(), sess.run(self.counts)


def check(seed):
    with tf.Graph().as_default():
        expected = RandomGraph(seed, [""]).outcome(toys=0, optimize=False)
    for devices, toys in (([""], 0), (DEVICES, 2)):
        with tf.Graph().as_default():
            assert RandomGraph(seed, devices).outcome(toys=toys) == expected, f"seed {seed}"


@pytest.mark.usefixtures("toy")
@pytest.mark.parametrize("first", range(0, 45, 15))
def test_results_and_effects_are_the_same_to_the_bit(first):
    for seed in range(first, first + 15):
        check(seed)


@pytest.mark.acceptance
@pytest.mark.usefixtures("toy")
def test_many_more_graphs():
    for seed in range(45, 1000):
        check(seed)


@pytest.mark.parametrize("seed", range(10))
def test_the_graph_is_well_formed_after_each_pass(seed):
    built = RandomGraph(seed, [""])
    graph = extract(list(built.feeds), built.fetches[:-1], built.fetches[-1:])
    graph = place(graph, {"/job:localhost/replica:0/task:0/device:CPU:0": None}).graph
    for apply in optimize.PASSES:
        graph = everywhere(apply, graph)
        assert_well_formed(graph)
