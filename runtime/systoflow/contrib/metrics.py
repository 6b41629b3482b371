"""`tf.contrib.metrics`: `tf.metrics` under its first names, which take the predictions first."""

from collections.abc import Callable

from systoflow.client.metrics import confusion, means, thresholds
from systoflow.client.metrics.totals import Metric
from systoflow.framework import TensorInput


def _streaming(metric: Callable[..., Metric]) -> Callable[..., Metric]:
    def swapped(
        predictions: TensorInput, labels: TensorInput, *more: object, **options: object
    ) -> Metric:
        return metric(labels, predictions, *more, **options)

    swapped.__doc__ = metric.__doc__
    return swapped


streaming_mean = means.mean
streaming_accuracy = _streaming(means.accuracy)
streaming_auc = _streaming(thresholds.auc)
streaming_mean_squared_error = _streaming(means.mean_squared_error)
streaming_precision = _streaming(confusion.precision)
streaming_recall = _streaming(confusion.recall)

__all__ = [name for name in dir() if name.startswith("streaming_")]
