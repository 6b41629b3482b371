"""The metrics that are weighted means."""

from __future__ import annotations

from collections.abc import Callable
from typing import Unpack

from systoflow import ops
from systoflow.client.metrics.totals import (
    Metric,
    Options,
    metric_scope,
    paired,
    running,
    weights_for,
)
from systoflow.framework import Tensor, TensorInput, dtypes


def _mean(
    values: TensorInput,
    weights: TensorInput | None,
    options: Options,
    formula: Callable[..., Tensor] = ops.div_no_nan,
) -> Metric:
    values = ops.cast(values, dtypes.float32)
    weights = weights_for(values, weights)
    sums = {"total": ops.reduce_sum(values * weights), "count": ops.reduce_sum(weights)}
    return running(formula, sums, options)


def _errors(labels: TensorInput, predictions: TensorInput) -> Tensor:
    labels, predictions = paired(labels, predictions)
    dtype = predictions.dtype if predictions.dtype.is_floating else dtypes.float64
    return ops.cast(predictions, dtype) - ops.cast(labels, dtype)


def mean(
    values: TensorInput, weights: TensorInput | None = None, **options: Unpack[Options]
) -> Metric:
    """The mean of all the values so far."""
    with metric_scope("mean", options, values, weights):
        return _mean(values, weights, options)


def mean_tensor(
    values: TensorInput, weights: TensorInput | None = None, **options: Unpack[Options]
) -> Metric:
    """The mean of each element, over the steps so far."""
    with metric_scope("mean", options, values, weights):
        values = ops.cast(values, dtypes.float32)
        weights = weights_for(values, weights)
        sums = {"total_tensor": values * weights, "count_tensor": weights}
        return running(ops.div_no_nan, sums, options)


def accuracy(
    labels: TensorInput,
    predictions: TensorInput,
    weights: TensorInput | None = None,
    **options: Unpack[Options],
) -> Metric:
    """The share of the predictions that equal their labels."""
    with metric_scope("accuracy", options, labels, predictions, weights):
        labels, predictions = paired(labels, predictions)
        return _mean(ops.equal(ops.cast(predictions, labels.dtype), labels), weights, options)


def mean_absolute_error(
    labels: TensorInput,
    predictions: TensorInput,
    weights: TensorInput | None = None,
    **options: Unpack[Options],
) -> Metric:
    """The mean of |predictions - labels|."""
    with metric_scope("mean_absolute_error", options, labels, predictions, weights):
        return _mean(ops.abs(_errors(labels, predictions)), weights, options)


def mean_squared_error(
    labels: TensorInput,
    predictions: TensorInput,
    weights: TensorInput | None = None,
    **options: Unpack[Options],
) -> Metric:
    """The mean of (predictions - labels)²."""
    with metric_scope("mean_squared_error", options, labels, predictions, weights):
        return _mean(ops.square(_errors(labels, predictions)), weights, options)


def root_mean_squared_error(
    labels: TensorInput,
    predictions: TensorInput,
    weights: TensorInput | None = None,
    **options: Unpack[Options],
) -> Metric:
    """The square root of `mean_squared_error`."""
    with metric_scope("root_mean_squared_error", options, labels, predictions, weights):
        squares = ops.square(_errors(labels, predictions))
        return _mean(squares, weights, options, lambda *sums: ops.sqrt(ops.div_no_nan(*sums)))


def mean_relative_error(
    labels: TensorInput,
    predictions: TensorInput,
    normalizer: TensorInput,
    weights: TensorInput | None = None,
    **options: Unpack[Options],
) -> Metric:
    """The mean of |predictions - labels| / normalizer, which is 0 where the normalizer is."""
    with metric_scope("mean_relative_error", options, labels, predictions, weights):
        sizes, errors = paired(normalizer, ops.abs(_errors(labels, predictions)))
        return _mean(ops.div_no_nan(errors, ops.cast(sizes, errors.dtype)), weights, options)


def mean_cosine_distance(
    labels: TensorInput,
    predictions: TensorInput,
    dim: int,
    weights: TensorInput | None = None,
    **options: Unpack[Options],
) -> Metric:
    """The mean of 1 - labels · predictions, for vectors along `dim` that have a length of 1."""
    with metric_scope("mean_cosine_distance", options, labels, predictions, weights):
        cosines = ops.reduce_sum(ops.multiply(*paired(labels, predictions)), dim, keepdims=True)
        return _mean(cosines, weights, options, lambda *sums: 1 - ops.div_no_nan(*sums))


def percentage_below(
    values: TensorInput,
    threshold: float,
    weights: TensorInput | None = None,
    **options: Unpack[Options],
) -> Metric:
    """The share, from 0 to 1, of the values that are less than `threshold`."""
    with metric_scope("percentage_below_threshold", options, values, weights):
        return _mean(ops.less(values, threshold), weights, options)
