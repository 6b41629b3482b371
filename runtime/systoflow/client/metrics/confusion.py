"""The metrics that follow from counts of right and wrong answers."""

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
from systoflow.framework import (
    DTypeLike,
    Tensor,
    TensorInput,
    dtypes,
    identity,
)

OUTCOMES = {  # The label, and the prediction.
    "true_positives": (True, True),
    "false_negatives": (True, False),
    "true_negatives": (False, False),
    "false_positives": (False, True),
}


def count_of(
    outcome: str, truths: Tensor, answers: Tensor, weights: Tensor, axis: int | None
) -> Tensor:
    """The weights of the answers with this outcome, summed along `axis` or over all."""
    truth, answer = OUTCOMES[outcome]
    matches = ops.equal(truths, truth) & ops.equal(answers, answer)
    return ops.reduce_sum(ops.cast(matches, dtypes.float32) * weights, axis)


def _of_counts(
    name: str, doc: str, formula: Callable[..., Tensor], *outcomes: str
) -> Callable[..., Metric]:
    def metric(
        labels: TensorInput,
        predictions: TensorInput,
        weights: TensorInput | None = None,
        **options: Unpack[Options],
    ) -> Metric:
        with metric_scope(name, options, labels, predictions, weights):
            truths, answers = (ops.cast(x, dtypes.bool) for x in paired(labels, predictions))
            weights = weights_for(answers, weights)
            counts = {
                "count" if key == name else f"{key}/count": count_of(
                    key, truths, answers, weights, None
                )
                for key in outcomes
            }
            return running(formula, counts, options)

    metric.__doc__ = f"{doc} Both are taken as booleans."
    return metric


def share(right: Tensor, wrong: Tensor) -> Tensor:
    """The share that is right, or 0 if there are none."""
    return ops.div_no_nan(right, right + wrong)


true_positives, false_negatives, true_negatives, false_positives = (
    _of_counts(key, f"How often a label is {truth} and its prediction {answer}.", identity, key)
    for key, (truth, answer) in OUTCOMES.items()
)
precision = _of_counts(
    "precision",
    "The share of the true predictions whose labels are true.",
    share,
    "true_positives",
    "false_positives",
)
recall = _of_counts(
    "recall",
    "The share of the true labels whose predictions are true.",
    share,
    "true_positives",
    "false_negatives",
)


def _matrix(
    labels: TensorInput,
    predictions: TensorInput,
    classes: int,
    weights: TensorInput | None,
    dtype: DTypeLike,
) -> Tensor:
    labels, predictions = paired(labels, predictions)
    return ops.confusion_matrix(
        labels, predictions, classes, dtype, None, weights_for(labels, weights)
    )


def mean_iou(
    labels: TensorInput,
    predictions: TensorInput,
    num_classes: int,
    weights: TensorInput | None = None,
    **options: Unpack[Options],
) -> Metric:
    """Intersection over union, averaged over the classes that occur. The update gives counts."""

    def formula(matrix: Tensor) -> Tensor:
        both = ops.diag_part(matrix)
        either = ops.reduce_sum(matrix, 0) + ops.reduce_sum(matrix, 1) - both
        classes = ops.count_nonzero(either, dtype=dtypes.float64)
        result = ops.div_no_nan(ops.reduce_sum(ops.div_no_nan(both, either)), classes)
        return ops.cast(result, dtypes.float32)

    with metric_scope("mean_iou", options, labels, predictions, weights):
        matrix = _matrix(labels, predictions, num_classes, weights, dtypes.float64)
        return running(formula, {"total_confusion_matrix": matrix}, options, identity)


def mean_per_class_accuracy(
    labels: TensorInput,
    predictions: TensorInput,
    num_classes: int,
    weights: TensorInput | None = None,
    **options: Unpack[Options],
) -> Metric:
    """The mean of the classes' accuracies. The update gives each class's."""
    with metric_scope("mean_accuracy", options, labels, predictions, weights):
        matrix = _matrix(labels, predictions, num_classes, weights, dtypes.float32)
        sums = {"total": ops.reduce_sum(matrix, 1), "count": ops.diag_part(matrix)}

        def each(total: Tensor, right: Tensor) -> Tensor:
            return ops.div_no_nan(right, total)

        return running(lambda *totals: ops.reduce_mean(each(*totals)), sums, options, each)
