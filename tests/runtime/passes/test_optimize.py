import numpy as np
import pytest

import systoflow as tf
from tests.runtime.toys import fresh_graph, ops_run, run, session, tick  # noqa: F401


@pytest.fixture
def x():
    return tf.placeholder(tf.float32, [2, 3])


ONES = np.ones((2, 3))


def test_sums_are_not_regrouped():
    p = tf.placeholder(tf.float32, [])
    assert tf.Session().run(tf.log((1 - p) + 1e-10), {p: 1}) == pytest.approx(-23.03, abs=0.01)


def test_feeding_one_of_two_identical_tensors(x):
    a, b, c, d = tf.exp(x), tf.exp(x), tf.constant(1.0), tf.constant(1.0)
    values = tf.Session().run([a + 1, b + 1, c + 1, d + 1], {x: 0 * ONES, a: 5 * ONES, c: 7})
    assert [np.mean(value) for value in values] == [6, 2, 8, 2]


def test_constants_fold_but_not_into_huge_arrays(x):
    y = x + tf.exp(tf.ones([100, 1, 3]))
    assert ops_run(run(y, {x: ONES})[1]) == ["Add"]
    assert ops_run(run(tf.ones([2, 1 << 20], tf.int8))[1]) == ["Fill"]


def test_duplicates_merge_but_not_stateful_ones_or_different_zeros(x):
    values, metadata = run([tf.exp(x) + tf.exp(x), tick() + tick()], {x: ONES})
    assert values[1] == 3 and ops_run(metadata).count("Exp") == 1
    positive, negative = run([x / 0.0, x / -0.0], {x: ONES})[0]
    assert (positive == np.inf).all() and (negative == -np.inf).all()


def test_neutral_operands_go_unless_they_change_a_bit(x):
    y = tf.identity(tf.negative(-(tf.tanh(x) * 1 / 1 - 0)))
    assert ops_run(run(y, {x: ONES})[1]) == ["Tanh"]
    values = run([tf.tanh(x) + 0, tf.exp(x) * 0], {x: [[-0.0, 0, np.nan]] * 2})[0]
    assert not np.signbit(values[0][0, 0]) and np.isnan(values[1][0, 2])


def test_a_known_shape_does_not_skip_what_makes_the_tensor(x):
    with session(toys=0) as sess:
        stacked = tf.placeholder_with_default(tf.zeros([2]), [None]) + tick()
        count = tf.shape(tf.stack([stacked, stacked]))[0]
        assert sess.run(count) == 2
        assert sess.run(tick()) == 2


def test_folding_does_not_skip_a_check_that_a_constant_waits_for(x):
    with tf.control_dependencies([tf.check_numerics(x, "checked")]):
        gated = tf.constant(1)
    with pytest.raises(tf.errors.InvalidArgumentError, match="checked"):
        run(gated + 1 + 1, {x: ONES * np.nan})


def test_transposes_cancel_across_elementwise_ops(x):
    y = tf.transpose(tf.nn.relu(tf.transpose(x, [1, 0])), [1, 0])
    value, metadata = run(tf.matmul(tf.transpose(tf.exp(y), [1, 0]), x), {x: ONES})
    assert ops_run(metadata) == ["Relu", "Exp", "MatMul"]
    np.testing.assert_allclose(value, np.full((3, 3), 2 * np.e), rtol=1e-6)


def test_a_bias_and_relu_fuse_unless_the_product_has_another_reader(x):
    product = tf.matmul(x, tf.ones([3, 2]))
    y = tf.nn.relu(product + np.float32([1, -4]))
    value, metadata = run(y, {x: ONES})
    assert value.tolist() == [[4, 0]] * 2 and ops_run(metadata) == ["MatMul", "FusedBias"]
    assert run([y, product], {x: ONES})[0][1].tolist() == [[3, 3]] * 2


def test_a_tensor_that_is_only_measured_is_not_made():
    x = tf.placeholder(tf.float32, [None])
    y = tf.exp(x)
    (shape, size), metadata = run([tf.shape(y), tf.size(y)], {x: [1, 2, 3]})
    assert (shape.tolist(), size) == ([3], 3) and "Exp" not in ops_run(metadata)


def test_measuring_the_losses_still_runs_what_makes_the_logits():
    labels = tf.placeholder(tf.int32, [None])
    logits = tf.placeholder_with_default(tf.zeros([2, 3]), [None, 3]) + tick()
    losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits)
    with session(toys=0) as sess:
        assert sess.run(tf.size(losses), {labels: [0, 1]}) == 2
        assert sess.run(tick()) == 2


@pytest.mark.parametrize("batch", [None, 2])
def test_a_training_step_checks_its_labels_though_it_skips_the_loss(batch):
    labels, logits = tf.placeholder(tf.int32, [batch]), tf.placeholder(tf.float32, [batch, 3])
    losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits)
    (slope,) = tf.gradients(tf.reduce_mean(losses), logits)
    value, metadata = run(slope, {logits: ONES, labels: [0, 2]})
    np.testing.assert_allclose(value * 6, [[-2, 1, 1], [1, 1, -2]], rtol=1e-6)
    assert losses.op.type not in ops_run(metadata)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"index 3 is not in \[0, 3\)"):
        run(slope, {logits: ONES, labels: [0, 3]})
