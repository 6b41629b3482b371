"""The metrics of the k classes that score best."""

from __future__ import annotations

from collections.abc import Callable
from typing import Unpack

import numpy as np

from systoflow import ops
from systoflow.client.metrics.totals import Metric, Options, metric_scope, running, weights_for
from systoflow.framework import Tensor, TensorInput, convert_to_tensor, dtypes
from systoflow.ops.sorting import top_k


def _at_k(name: str, doc: str) -> Callable[..., Metric]:
    def metric(
        labels: TensorInput,
        predictions: TensorInput,
        k: int,
        *,
        weights: TensorInput | None = None,
        **options: Unpack[Options],
    ) -> Metric:
        with metric_scope(f"{name}_at_{k}", options, labels, predictions, weights):
            truths, is_right = _ranked(labels, predictions, k)
            hits = _count(is_right)
            asked = k if name == "precision" else _distinct(truths)
            each = ops.cast(weights_for(hits, weights), dtypes.float64)
            counts = {"hits": ops.reduce_sum(hits * each), "count": ops.reduce_sum(asked * each)}
            return running(ops.divide, counts, options)

    metric.__doc__ = f"{doc} An example has one label, or a row of them."
    return metric


def average_precision_at_k(
    labels: TensorInput,
    predictions: TensorInput,
    k: int,
    weights: TensorInput | None = None,
    **options: Unpack[Options],
) -> Metric:
    """The precision down to each label among the `k` best classes, averaged over the labels."""
    with metric_scope(f"average_precision_at_{k}", options, labels, predictions, weights):
        truths, is_right = _ranked(labels, predictions, k)
        hits = ops.cast(is_right, dtypes.float64)
        precisions = ops.reduce_sum(hits * ops.cumsum(hits, -1) / np.arange(1.0, k + 1), -1)
        classes = ops.shape(predictions, out_type=dtypes.int64)[-1]
        possible = ops.minimum(_count((truths >= 0) & (truths < classes)), k)
        averages = ops.div_no_nan(precisions, possible)
        each = ops.cast(weights_for(averages, weights), dtypes.float64)
        sums = {"total": ops.reduce_sum(averages * each), "max": ops.reduce_sum(each)}
        return running(ops.div_no_nan, sums, options)


def _ranked(labels: TensorInput, predictions: TensorInput, k: int) -> tuple[Tensor, Tensor]:
    """A row of labels for each example, and whether each of its `k` best classes is among them."""
    best = ops.cast(top_k(predictions, k)[1], dtypes.int64)
    truths = ops.cast(labels, dtypes.int64)
    if truths.spec.rank != convert_to_tensor(predictions).spec.rank:
        truths = truths[..., None]
    return truths, ops.reduce_any(ops.equal(best[..., None], truths[..., None, :]), -1)


def _count(flags: Tensor) -> Tensor:
    return ops.reduce_sum(ops.cast(flags, dtypes.float64), -1)


def _distinct(rows: Tensor) -> Tensor:
    ordered = ops.sort(rows)
    return 1 + _count(ops.not_equal(ordered[..., 1:], ordered[..., :-1]))


precision_at_k = _at_k("precision", "The share of the `k` best classes that are labels.")
recall_at_k = _at_k("recall", "The share of the labels that are among the `k` best classes.")
