"""Types, shapes, device names and constants."""

import numpy as np
import pytest

import systoflow as tf
from systoflow.framework import broadcast_shapes, nest
from tests.runtime.toys import fresh_graph  # noqa: F401


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (1, tf.int32),
        (-(2**31) - 1, tf.int64),
        (1.0, tf.float32),
        ([1, 2.5], tf.float32),
        ([], tf.float32),
        (True, tf.bool),
        ("text", tf.string),
        (np.float64(1), tf.float64),
        (np.zeros(2, ">i2"), tf.int16),
        ([np.zeros(2), np.ones(2)], tf.float64),
    ],
)
def test_a_value_gets_tensorflows_type(value, dtype):
    tensor = tf.constant(value)
    assert tensor.dtype is dtype
    assert tensor.spec.value.dtype == dtype.numpy


@pytest.mark.parametrize(
    ("value", "dtype", "error"),
    [
        (1.5, tf.int32, TypeError),
        (1, tf.bool, TypeError),
        ("a", tf.float32, TypeError),
        (1, tf.string, TypeError),
        (300, tf.int8, ValueError),
        (None, None, ValueError),
        (object(), None, TypeError),
        ([[1], [2, 3]], None, ValueError),
        (1j, None, TypeError),
    ],
)
def test_a_value_that_would_be_changed_is_refused(value, dtype, error):
    with pytest.raises(error):
        tf.constant(value, dtype)


def test_types_compare_with_their_other_spellings():
    assert tf.float32 == np.float32 and tf.float32 == "float32" and tf.float32 != tf.float64
    assert tf.int8 != "no such type"
    assert (tf.int8.min, tf.int8.max, tf.int8.size) == (-128, 127, 1)


def test_a_constant_does_not_follow_its_array():
    array = np.zeros(3, np.float32)
    view = array.view()
    view.flags.writeable = False
    tensors = [tf.constant(array), tf.constant(view), tf.constant(memoryview(array))]
    array[0] = 1
    assert not np.any(tf.Session().run(tensors))


def test_a_short_constant_is_padded_with_its_last_value():
    assert tf.Session().run(tf.constant([1, 2], shape=[2, 2])).tolist() == [[1, 2], [2, 2]]
    with pytest.raises(ValueError, match="3 values cannot fill"):
        tf.constant([1, 2, 3], shape=[2])


def test_a_list_that_holds_tensors_is_stacked():
    x = tf.placeholder(tf.float64, [])
    stacked = tf.convert_to_tensor([[x, 1], [2, 3]])
    assert stacked.dtype is tf.float64
    assert tf.Session().run(stacked, {x: 5}).tolist() == [[5, 1], [2, 3]]


def test_shapes():
    shape = tf.TensorShape([None, 3])
    assert shape.as_list() == [None, 3] and shape[1].value == 3 and shape[1:] == [3]
    assert shape[0].value is None and tf.TensorShape([shape[0], 4]).as_list() == [None, 4]
    assert shape.merge_with([2, None]) == (2, 3)
    assert shape.concatenate([4]).ndims == 3
    assert not shape.is_fully_defined() and not shape.is_compatible_with([3])
    for action in (tf.TensorShape(None).as_list, lambda: shape.merge_with([1, 4])):
        with pytest.raises(ValueError):
            action()
    with pytest.raises(ValueError, match="negative"):
        tf.TensorShape([-1])


@pytest.mark.parametrize(
    ("a", "b", "result"),
    [
        ((None, 1), (3,), (None, 3)),
        ((None,), (1,), (None,)),
        ((None,), (5,), (5,)),
        ((0,), (1,), (0,)),
        (None, (), None),
    ],
)
def test_broadcasting_with_unknown_sizes(a, b, result):
    assert broadcast_shapes(a, b) == broadcast_shapes(b, a) == result


def test_the_known_sizes_of_a_partly_known_shape_survive_arithmetic():
    x = tf.placeholder(tf.float32, [None, 4, 6])
    shape = tf.shape(x)
    y = tf.reshape(x, tf.concat([shape[:1], [shape[1] * shape[2]]], 0))
    assert y.shape.as_list() == [None, 24]


def test_device_specs_merge_field_by_field():
    outer = tf.DeviceSpec.from_string("/job:ps/cpu:1")
    merged = outer.make_merged_spec(tf.DeviceSpec(task=2, device_type="systolic"))
    assert merged.to_string() == "/job:ps/task:2/device:SYSTOLIC:1"
    with pytest.raises(ValueError, match="cannot read 'task:x'"):
        tf.DeviceSpec.from_string("/task:x")


def test_a_nest_keeps_its_types_and_its_order():
    structure = {"b": (1, [2]), "a": 3}
    assert nest.flatten(structure) == [3, 1, 2]
    assert list(nest.pack_as(structure, "xyz").items()) == [("b", ("y", ["z"])), ("a", "x")]
