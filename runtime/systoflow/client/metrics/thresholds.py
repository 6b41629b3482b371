"""The metrics that count right and wrong answers at each of several thresholds."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Unpack

import numpy as np

from systoflow import ops
from systoflow.client.metrics.confusion import OUTCOMES, count_of, share
from systoflow.client.metrics.totals import (
    Metric,
    Options,
    metric_scope,
    paired,
    running,
    weights_for,
)
from systoflow.framework import (
    Array,
    Tensor,
    TensorInput,
    control_dependencies,
    dtypes,
    identity,
)

_TINY = 1e-7


def auc(
    labels: TensorInput,
    predictions: TensorInput,
    weights: TensorInput | None = None,
    num_thresholds: int = 200,
    *,
    curve: str = "ROC",
    summation_method: str = "trapezoidal",
    **options: Unpack[Options],
) -> Metric:
    """The area under the "ROC" or the "PR" curve. Predictions lie in [0, 1].

    Trapezoids overrate a "PR" curve; "careful_interpolation" follows it between the thresholds.
    """
    if summation_method not in (methods := ("trapezoidal", "careful_interpolation")):
        raise ValueError(f"summation_method must be one of {methods}, got {summation_method!r}")
    if curve not in ("ROC", "PR"):
        raise ValueError(f'curve must be "ROC" or "PR", got {curve!r}')

    def area(hits: Tensor, misses: Tensor, rejections: Tensor, alarms: Tensor) -> Tensor:
        if curve == "PR" and summation_method == "careful_interpolation":
            return _interpolated_area(hits, misses, hits + alarms)
        tiny = 10 * _TINY
        found = (hits + tiny) / (hits + misses + tiny)
        if curve == "ROC":
            x, y = alarms / (alarms + rejections + tiny), found
        else:
            x, y = found, (hits + tiny) / (hits + alarms + tiny)
        return ops.reduce_sum((x[:-1] - x[1:]) * (y[:-1] + y[1:]) / 2)

    return _of_curve("auc", area, num_thresholds, labels, predictions, weights, options)


def _of_curve(
    name: str,
    formula: Callable[..., Tensor],
    count: int,
    labels: TensorInput,
    predictions: TensorInput,
    weights: TensorInput | None,
    options: Options,
) -> Metric:
    """`formula` of the four outcomes at `count` thresholds, from just under 0 to just over 1."""
    thresholds = np.linspace(0, 1, count, dtype=np.float32)[:, None]
    thresholds[[0, -1]] += [[-_TINY], [_TINY]]
    with metric_scope(name, options, labels, predictions, weights):
        counts = _counts_above(thresholds, labels, predictions, weights, *OUTCOMES)
        return running(formula, counts, options)


def sensitivity_at_specificity(
    labels: TensorInput,
    predictions: TensorInput,
    specificity: float,
    weights: TensorInput | None = None,
    num_thresholds: int = 200,
    **options: Unpack[Options],
) -> Metric:
    """The recall at the first threshold whose share of true negatives is nearest `specificity`."""
    _check_share(specificity)

    def formula(hits: Tensor, misses: Tensor, rejections: Tensor, alarms: Tensor) -> Tensor:
        nearest = ops.argmin(ops.abs(_rate(rejections, alarms) - specificity))
        return _rate(hits, misses)[nearest]

    return _of_curve(
        "sensitivity_at_specificity", formula, num_thresholds, labels, predictions, weights, options
    )


def specificity_at_sensitivity(
    labels: TensorInput,
    predictions: TensorInput,
    sensitivity: float,
    weights: TensorInput | None = None,
    num_thresholds: int = 200,
    **options: Unpack[Options],
) -> Metric:
    """The share of true negatives at the last threshold whose recall is nearest `sensitivity`."""
    _check_share(sensitivity)

    def formula(hits: Tensor, misses: Tensor, rejections: Tensor, alarms: Tensor) -> Tensor:
        nearest = ops.argmin(ops.abs(_rate(hits, misses) - sensitivity)[::-1])
        return _rate(rejections, alarms)[::-1][nearest]

    return _of_curve(
        "specificity_at_sensitivity", formula, num_thresholds, labels, predictions, weights, options
    )


def _rate(right: Tensor, wrong: Tensor) -> Tensor:
    return right / (right + wrong + _TINY)


def _check_share(share: float) -> None:
    if not 0 <= share <= 1:
        raise ValueError(f"a sensitivity or a specificity is from 0 to 1, got {share}")


def _interpolated_area(hits: Tensor, misses: Tensor, answers: Tensor) -> Tensor:
    """The integral of precision, if hits are linear in the true answers between thresholds."""
    gained = hits[:-1] - hits[1:]
    slope = ops.div_no_nan(gained, answers[:-1] - answers[1:])
    growth = ops.where_v2(answers[1:] > 0, ops.div_no_nan(answers[:-1], answers[1:]), 1.0)
    pieces = slope * (gained + (hits[1:] - slope * answers[1:]) * ops.log(growth))
    return ops.reduce_sum(ops.div_no_nan(pieces, hits[1:] + misses[1:]))


def _counts_above(
    thresholds: Array,
    labels: TensorInput,
    predictions: TensorInput,
    weights: TensorInput | None,
    *outcomes: str,
) -> dict[str, Tensor]:
    """A count for each of a column of thresholds, above which a prediction means true."""
    labels, predictions = paired(labels, predictions)
    chances = ops.cast(predictions, dtypes.float32)
    is_valid = ops.reduce_all((chances >= 0) & (chances <= 1))
    with control_dependencies([ops.Assert(is_valid, ["predictions must be in [0, 1]"])]):
        answers = ops.reshape(chances, [1, -1]) > thresholds
    truths = ops.reshape(ops.cast(labels, dtypes.bool), [1, -1])
    weights = ops.reshape(weights_for(chances, weights), [1, -1])
    return {key: count_of(key, truths, answers, weights, 1) for key in outcomes}


def _at_thresholds(
    name: str, formula: Callable[..., Tensor], *outcomes: str
) -> Callable[..., Metric]:
    def metric(
        labels: TensorInput,
        predictions: TensorInput,
        thresholds: Sequence[float],
        weights: TensorInput | None = None,
        **options: Unpack[Options],
    ) -> Metric:
        column = np.array(thresholds, np.float32)[:, None]
        with metric_scope(f"{name}_at_thresholds", options, labels, predictions, weights):
            counts = _counts_above(column, labels, predictions, weights, *outcomes)
            return running(formula, counts, options)

    metric.__doc__ = f"`{name}` at each threshold, above which a prediction in [0, 1] is true."
    return metric


precision_at_thresholds = _at_thresholds("precision", share, "true_positives", "false_positives")
recall_at_thresholds = _at_thresholds("recall", share, "true_positives", "false_negatives")
(
    true_positives_at_thresholds,
    false_negatives_at_thresholds,
    true_negatives_at_thresholds,
    false_positives_at_thresholds,
) = (_at_thresholds(key, identity, key) for key in OUTCOMES)
