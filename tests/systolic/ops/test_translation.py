"""A device op that gives the wrong thing is named, with what it should give."""

import numpy as np
import pytest

import systoflow as tf
from systoflow_systolic.ops import registry
from tests.systolic.running import run


@pytest.mark.parametrize(
    ("lower", "message"),
    [
        (lambda b, x, w: None, "must give a tensor for each output, got NoneType"),
        (lambda b, x, w: b.matmul(x, w), "got Sums. The array's sums become one through `vector`"),
        (lambda b, x, w: [b.vector(x)] * 2, "must give a tensor for each output, got list"),
        (lambda b, x, w: b.vector(b.matmul(x, w), to="int8"), "gave int8 .* the node has int32"),
        (lambda b, x, w: b.vector(x), r"gave int32 of shape \(1, 2\), .* of shape \(1, 3\)"),
    ],
)
def test_a_wrong_result_is_an_error(lower, message, monkeypatch):
    faulty = registry.find_device_op("MatMulInteger")._replace(
        lower=lambda b, node, x, w, *zero_points: lower(b, x, w)
    )
    monkeypatch.setitem(registry._OPS, "MatMulInteger", faulty)
    with tf.Graph().as_default():
        x = tf.placeholder(tf.int8, [1, 2])
        y = tf.matmul_integer(x, np.ones((2, 3), np.int8), name="product")
    with pytest.raises(TypeError, match=f"the device op for node 'product.*{message}"):
        run("fast", None, [y], {x: [[1, 2]]})
