"""Summaries are the messages that TensorBoard reads."""

import numpy as np
import pytest
from tensorboardX.proto.summary_pb2 import Summary

import systoflow as tf


def test_a_histogram_counts_every_element():
    with tf.Graph().as_default(), tf.Session() as session:
        x = tf.placeholder(tf.float32)
        tf.summary.histogram("w:0", x)

        def summary_of(values):
            [value] = Summary.FromString(session.run(tf.summary.merge_all(), {x: values})).value
            return value

        value = summary_of([[-1, 2], [2, 2]])
        got = value.histo
        assert value.tag == "w_0"
        assert (got.num, got.min, got.max, got.sum, got.sum_squares) == (4, -1, 2, 5, 13)
        assert (got.bucket[0], got.bucket[-1], got.bucket_limit[-1]) == (1, 3, 2)
        assert summary_of([]).histo.num == 0
        with pytest.raises(tf.errors.InvalidArgumentError, match="NaN or infinity"):
            summary_of([np.nan])
