"""Cross-entropies, computed from logits so that they stay finite."""

from __future__ import annotations

import numpy as np

from systoflow.framework import (
    Array,
    Operation,
    ScalarInput,
    Spec,
    Tensor,
    TensorInput,
    broadcast_shapes,
    convert_alike,
    convert_to_tensor,
    define_op,
    merge_shapes,
)
from systoflow.ops import shapes
from systoflow.ops.activations import LOG_SOFTMAX, log_softmax, softmax, softplus
from systoflow.ops.arithmetic import add, cast
from systoflow.ops.broadcasting import unbroadcast
from systoflow.ops.functions import stop_gradient
from systoflow.ops.gathering import check_indices
from systoflow.ops.rules import (
    FLOATS,
    INTEGERS,
    either,
    element_type,
    replace_axis,
    required,
    static_integer,
)


def _dense_spec(logits: Spec, labels: Spec, *, axis: int) -> Spec:
    shape = broadcast_shapes(logits.shape, labels.shape)
    return Spec(element_type(FLOATS, logits, labels), replace_axis(shape, axis))


def _dense(logits: Array, labels: Array, *, axis: int) -> Array:
    losses: Array = np.add.reduce(labels * -LOG_SOFTMAX.cpu(logits, axis=axis), axis)
    return losses


def _dense_gradient(op: Operation, dy: Tensor) -> list[Tensor]:
    logits, labels = op.inputs
    axis = op.attrs["axis"]
    dy = shapes.expand_dims(dy, axis)
    # As in TensorFlow, this takes each row of labels to sum to 1.
    to_logits = dy * (softmax(logits, axis) - labels)
    to_labels = dy * -log_softmax(logits, axis)
    return [unbroadcast(to_logits, logits, labels), unbroadcast(to_labels, labels, logits)]


def _sparse_spec(logits: Spec, labels: Spec) -> Spec:
    element_type(INTEGERS, labels)
    try:
        shape = merge_shapes(replace_axis(logits.shape, -1), labels.shape)
    except ValueError:
        raise ValueError(_mismatch(logits, labels)) from None
    return Spec(element_type(FLOATS, logits), shape)


def _mismatch(logits: Spec | Array, labels: Spec | Array) -> str:
    return f"logits of shape {logits.shape} need one class number a row, got shape {labels.shape}"


def _label_positions(logits: Array, labels: Array) -> Array:
    """Where each row's class lies among the flattened logits."""
    if not logits.ndim or logits.shape[:-1] != labels.shape:
        raise ValueError(_mismatch(logits, labels))
    rows, classes = labels.size, logits.shape[-1]
    try:
        positions = np.ravel_multi_index((np.arange(rows), labels.ravel()), (rows, classes))
    except ValueError:
        check_indices(labels, classes)  # Names the label that is out of range.
        raise
    return np.asarray(positions).reshape(labels.shape)


def _sparse(logits: Array, labels: Array) -> Array:
    positions = _label_positions(logits, labels)
    losses: Array = 0 - LOG_SOFTMAX.cpu(logits, axis=-1).take(positions)  # Never -0.0.
    return losses


def _sparse_gradient(op: Operation, dy: Tensor) -> list[Tensor | None]:
    logits, labels = op.inputs
    return [shapes.expand_dims(dy, -1) * SUBTRACT_ONE_HOT(softmax(logits), labels), None]


def _subtract_one_hot(scores: Array, labels: Array) -> Array:
    """`scores`, less 1 at each row's class. It checks the labels even if the loss is not run."""
    errors = scores.flatten()
    errors[_label_positions(scores, labels)] -= 1
    return errors.reshape(scores.shape)


SOFTMAX_CROSS_ENTROPY = define_op(
    "SoftmaxCrossEntropyWithLogits", infer=_dense_spec, cpu=_dense, gradient=_dense_gradient
)
SPARSE_SOFTMAX_CROSS_ENTROPY = define_op(
    "SparseSoftmaxCrossEntropyWithLogits",
    infer=_sparse_spec,
    cpu=_sparse,
    gradient=_sparse_gradient,
)
SUBTRACT_ONE_HOT = define_op(
    "SubtractOneHot",
    infer=lambda scores, labels: Spec(scores.dtype, scores.shape),
    cpu=_subtract_one_hot,
    gradient=lambda op, dy: [dy, None],
)


def softmax_cross_entropy_with_logits_v2(
    labels: TensorInput,
    logits: TensorInput,
    axis: TensorInput | None = None,
    name: str | None = None,
    dim: TensorInput | None = None,
) -> Tensor:
    """The loss of each row of logits against a distribution over the classes."""
    logits = convert_to_tensor(logits)
    labels = cast(convert_to_tensor(labels, dtype_hint=logits.dtype), logits.dtype)
    axis = static_integer(either(axis, dim, -1), "axis")
    return SOFTMAX_CROSS_ENTROPY(logits, labels, axis=axis, name=name)


def softmax_cross_entropy_with_logits(
    labels: TensorInput,
    logits: TensorInput,
    dim: TensorInput | None = None,
    name: str | None = None,
    axis: TensorInput | None = None,
) -> Tensor:
    """The cross-entropy of `labels` and the softmax of `logits`. No gradient reaches the labels."""
    return softmax_cross_entropy_with_logits_v2(stop_gradient(labels), logits, axis, name, dim)


def sparse_softmax_cross_entropy_with_logits(
    labels: TensorInput, logits: TensorInput, name: str | None = None
) -> Tensor:
    """The loss of each row of logits against a class number, which must be in range."""
    return SPARSE_SOFTMAX_CROSS_ENTROPY(logits, labels, name=name)


def weighted_cross_entropy_with_logits(
    labels: TensorInput | None = None,
    logits: TensorInput | None = None,
    pos_weight: ScalarInput | None = None,
    name: str | None = None,
    targets: TensorInput | None = None,
) -> Tensor:
    """The loss of each logit as a yes or no, with a yes counting `pos_weight` times."""
    logits, labels = convert_alike(
        required(logits, "logits"), required(either(labels, targets), "labels")
    )
    logits.shape.assert_is_compatible_with(labels.shape)
    yes, no = labels * softplus(-logits), (1 - labels) * softplus(logits)
    return add(required(pos_weight, "pos_weight") * yes, no, name or "logistic_loss")


def sigmoid_cross_entropy_with_logits(
    labels: TensorInput, logits: TensorInput, name: str | None = None
) -> Tensor:
    """The loss of each logit as a yes or no."""
    return weighted_cross_entropy_with_logits(labels, logits, 1, name)
