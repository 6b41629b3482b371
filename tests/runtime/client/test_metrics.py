"""Mistakes that would give a plausible number. The values are compared in tensorflow1/."""

import pytest

import systoflow as tf
from tests.runtime.toys import fresh_graph  # noqa: F401


def update(metric, feeds=None):
    with tf.Session() as session:
        session.run(tf.local_variables_initializer())
        return session.run(metric[1], feeds)


def test_labels_of_unknown_shape_are_never_broadcast():
    labels = tf.placeholder(tf.int32)
    accuracy = tf.metrics.accuracy(labels, [1, 2])
    assert update(accuracy, {labels: [[1], [2]]}) == 1
    with pytest.raises(tf.errors.InvalidArgumentError):
        update(accuracy, {labels: [1]})


def test_an_area_under_logits_is_refused():
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"must be in \[0, 1\]"):
        update(tf.metrics.auc([True], [2.0]))


def test_a_misspelt_argument_is_refused():
    with pytest.raises(TypeError, match="'weight'"):
        tf.metrics.mean([1.0], weight=[2.0])


def test_the_step_that_finds_the_end_of_the_input_counts_nothing():
    queue = tf.FIFOQueue(1, tf.float32, [[]])
    value, add = tf.metrics.mean(queue.dequeue())
    with tf.Session() as session:
        session.run([tf.local_variables_initializer(), queue.enqueue(6.0)])
        session.run(queue.close())
        session.run(add)
        with pytest.raises(tf.errors.OutOfRangeError):
            session.run(add)
        assert session.run(value) == 6
