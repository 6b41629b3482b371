"""What the comparison with TensorFlow leaves out: accuracy, layouts, distributions and messages."""

import math

import numpy as np
import pytest

import systoflow as tf
from systoflow.ops import candidates
from systoflow.ops.philox import philox


@pytest.fixture
def run():
    with tf.Graph().as_default(), tf.Session() as session:
        yield session.run


def test_erf_is_right_to_the_last_places(run):
    x = np.float32([*np.linspace(-5, 5, 4001), *np.logspace(-30, 0, 200), np.inf, -np.inf, np.nan])
    np.testing.assert_allclose(run(tf.erf(x)), [math.erf(value) for value in x], rtol=3e-7)


def test_channels_first_is_channels_last_transposed(run):
    rng = np.random.default_rng(0)
    x, filters = rng.standard_normal((2, 6, 5, 3)), rng.standard_normal((3, 2, 3, 4))

    def network(x, layout):
        step = [1, 2, 1, 1] if layout == "NHWC" else [1, 1, 2, 1]
        y = tf.nn.conv2d(x, filters, step, "SAME", data_format=layout)
        y = tf.nn.max_pool(tf.nn.bias_add(y, filters[0, 0, 0], layout), step, 1, "SAME", layout)
        return tf.nn.conv2d_transpose(y, filters, x.shape, step, "SAME", layout)

    first = run(network(x.transpose(0, 3, 1, 2), "NCHW"))
    np.testing.assert_allclose(first.transpose(0, 2, 3, 1), run(network(x, "NHWC")))


def test_philox_of_zeros_is_the_published_block():
    block = philox(np.zeros(1, np.uint64), key=0, stream=0)
    assert block.tolist() == [[0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]]


@pytest.mark.parametrize("seed", [None, 1])
def test_distributions(run, seed):
    count = 40_000
    uniform, normal, truncated = (
        run(draw([count], seed=seed))
        for draw in (tf.random_uniform, tf.random_normal, tf.truncated_normal)
    )
    classes = run(tf.multinomial(tf.log([[0.2, 0.0, 0.8]]), count, seed))[0]
    moments = [[x.mean(), x.std()] for x in (uniform, normal, truncated)]
    np.testing.assert_allclose(moments, [[0.5, 12**-0.5], [0, 1], [0, 0.88]], atol=0.035)
    np.testing.assert_allclose(np.bincount(classes) / count, [0.2, 0, 0.8], atol=0.015)
    assert np.abs(truncated).max() < 2


def test_ops_under_one_graph_seed_draw_different_numbers(run):
    tf.set_random_seed(1)
    first, second = run([tf.random_uniform([4]), tf.random_uniform([4])])
    assert not np.isin(first, second).any()


@pytest.mark.parametrize("seed", [None, 3])
def test_a_seed_restarts_eager_numbers(seed):
    def two_draws():
        tf.set_random_seed(1)
        return [tf.random_uniform([], seed=seed).numpy() for _ in range(2)]

    with tf.eager_mode():
        first = two_draws()
        assert first == two_draws()
        assert first[0] != first[1]


def test_dropout_follows_a_fed_flag(run):
    training = tf.placeholder(tf.bool, [])
    y = tf.layers.dropout(tf.ones([200]), 0.75, training=training, seed=1)
    assert [set(run(y, {training: flag})) for flag in (False, True)] == [{1}, {0, 4}]


def test_assert_and_print_show_their_data(run, capsys):
    x = tf.Print(tf.range(5), [tf.range(5), "go"], "x is ")
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"failed: \[too small\]\[0 1\.\.\.\]"):
        run(tf.Assert(x[0] > 0, ["too small", x], summarize=2))
    assert capsys.readouterr().err == "x is [0 1 2...][go]\n"


def test_crossing_an_op_with_no_gradient_names_it(run):
    x = tf.constant([1.0, 1.0])
    with pytest.raises(LookupError, match=r"Unique.*test_ops\.py"):
        tf.gradients(tf.unique(x).y, x)


def test_gradients_of_a_long_chain_need_no_recursion(run):
    y = x = tf.placeholder(tf.float64, [])
    for _ in range(3000):
        y = -y
    assert run(tf.gradients(y, x), {x: 1.0}) == [1.0]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: tf.nn.conv2d(x, x, [2, 1, 1, 1], "SAME"), "1 for batch and channels"),
        (lambda x: tf.nn.max_pool(x, [1, 2, 2], 1, "SAME"), "1, 2 or 4 entries"),
        (lambda x: tf.nn.max_pool(x, 2, 0, "SAME"), "must all be positive"),
        (lambda x: tf.reduce_sum(x, tf.placeholder(tf.int32)), "known when the graph is built"),
        (lambda x: tf.layers.dense(x, 3), "needs to know the size of axis -1"),
        (lambda x: tf.unstack(x), "give num"),
    ],
)
def test_bad_arguments_are_explained(run, build, message):
    with pytest.raises(ValueError, match=message):
        build(tf.placeholder(tf.float32, [None] * 4))


@pytest.mark.parametrize(("asked", "want"), [("/job:w", "/job:w/device:X:1"), ("/cpu:0", None)])
def test_only_a_gradients_products_follow_their_op_to_an_accelerator(run, asked, want):
    x, filters = tf.placeholder(tf.float32, [None, 2, 2, 2]), tf.ones([1, 1, 2, 2])
    with tf.device("/device:X:1"):
        y = tf.matmul(tf.nn.conv2d(x, filters, 1, "SAME"), x)
    with tf.device(asked):
        tf.gradients(y, [x, filters])
    added = [op for op in y.graph.get_operations() if op.name.startswith("gradients")]
    products = ["BatchMatMul", "BatchMatMul", "Conv2DBackpropInput", "Conv2DBackpropFilter"]
    away = [(op.type, op.device) for op in added if "X" in op.device]
    assert away == [(type, want) for type in products if want]


AXIS_TAKERS = {
    "stack": lambda x, axis: tf.stack([x, -x], axis),
    "unstack": lambda x, axis: tf.unstack(x, axis=axis),
    "split": lambda x, axis: tf.split(x, axis + 2, axis),
    "one_hot": lambda x, axis: tf.one_hot([[0, 2]], 3, axis=axis),
    "argsort": lambda x, axis: tf.argsort(-x, axis),
    "tensordot": lambda x, axis: tf.tensordot(x, tf.transpose(x), axis),
    "reverse_sequence": lambda x, axis: tf.reverse_sequence(x, [3, 2], axis, axis - 1),
    "cross_entropy": lambda x, axis: tf.nn.softmax_cross_entropy_with_logits_v2(x, x, axis),
}


@pytest.mark.parametrize("apply", AXIS_TAKERS.values(), ids=AXIS_TAKERS)
def test_an_axis_may_be_a_constant_tensor(apply):
    with tf.Graph().as_default(), tf.Session() as session:
        x = tf.constant([[1.0, 2, 3], [4, 5, 6]])
        np.testing.assert_array_equal(*session.run([apply(x, tf.constant(1)), apply(x, 1)]))


def test_a_feed_of_an_axis_is_refused_and_not_ignored():
    with tf.Graph().as_default(), tf.Session() as session:
        x, one = tf.constant([[1, 2]]), tf.constant(1)
        total = tf.reduce_sum(x, tf.rank(x) - one)
        assert session.run(total, {x: [[3, 4]]}) == [7]
        with pytest.raises(ValueError, match="built into an op"):
            session.run(total, {one: 2})


def test_sampled_classes_are_distinct_and_come_as_often_as_tensorflows():
    with tf.Graph().as_default(), tf.Session() as session:
        fetches = candidates._sample(tf.range(8, dtype=tf.int64), 3, 8, seed=1)
        sampled, expected, _ = zip(*(session.run(fetches) for _ in range(2000)), strict=True)
        assert all(len(set(classes)) == 3 for classes in sampled)
        shares = np.bincount(np.ravel(sampled)) / len(sampled)
        # From 20,000 runs of TensorFlow's log_uniform_candidate_sampler.
        assert shares[[0, 1, 7]] == pytest.approx([0.742, 0.547, 0.199], abs=0.03)
        assert np.mean(expected, 0)[[0, 1, 7]] == pytest.approx([0.891, 0.580, 0.192], abs=0.005)
        with pytest.raises(ValueError, match="9 distinct classes of 8"):
            tf.nn.nce_loss(tf.ones([8, 2]), tf.ones([8]), [[0]], [[1.0, 1.0]], 9, 8)


@pytest.mark.parametrize(
    "convolve",
    [
        lambda x, w: tf.nn.conv2d(x, w, 1, "SAME", data_format="NCHW"),
        lambda x, w: tf.nn.conv1d(x, w, 1, "SAME"),
        lambda x, w: tf.nn.depthwise_conv2d(x, w, [1, 1, 1, 1], "SAME"),
        lambda x, w: tf.nn.conv2d_transpose(x, w, [2, 2, 2, 2], 1, data_format="NCHW"),
    ],
)
def test_only_the_convolution_goes_to_the_array_that_it_is_placed_on(convolve):
    with tf.Graph().as_default(), tf.Session() as session:
        x, w = tf.placeholder(tf.float32), tf.placeholder(tf.float32)
        with tf.device("/device:SYSTOLIC:0"):
            y = convolve(x, w)
        [op] = [
            p.op for p in session.explain(y, {x: None, w: None}).placements if "SYST" in p.device
        ]
        assert op.startswith("Conv2D")


def test_many_samples_of_many_classes_need_no_table_of_all_pairs():
    with tf.Graph().as_default(), tf.Session() as session:
        logits = np.full((1, 10**6), -np.inf, np.float32)
        logits[0, [7, 900_000]] = np.log([1, 3])
        classes, counts = np.unique(
            session.run(tf.multinomial(logits, 10**6, 1)), return_counts=True
        )
        assert classes.tolist() == [7, 900_000]
        assert counts[1] / counts[0] == pytest.approx(3, rel=0.02)


def test_the_gradient_of_sign_is_zero_and_not_none():
    with tf.Graph().as_default(), tf.Session() as session:
        x = tf.constant(2.0)
        assert session.run(tf.gradients(tf.sign(x), x)) == [0]
