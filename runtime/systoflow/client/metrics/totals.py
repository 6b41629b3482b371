"""What every metric is made of: running totals, and a formula over them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TypedDict

from systoflow import ops
from systoflow.client.state.scopes import variable_scope
from systoflow.client.state.variables import Variable
from systoflow.framework import (
    GraphKeys,
    Tensor,
    TensorInput,
    control_dependencies,
    convert_to_tensor,
    dtypes,
    executing_eagerly,
    identity,
    known_shape,
)

Metric = tuple[Tensor, Tensor]
"""The value so far, and the op that adds a batch and gives the new value."""


class Options(TypedDict, total=False):
    """Every metric's scope, and the collections that get its value and its update."""

    name: str | None
    metrics_collections: Iterable[str] | None
    updates_collections: Iterable[str] | None


@contextmanager
def metric_scope(default_name: str, options: Options, *values: object) -> Iterator[None]:
    if unknown := options.keys() - Options.__optional_keys__:
        raise TypeError(f"{default_name} takes no argument {unknown.pop()!r}")
    with variable_scope(options.get("name"), default_name, values):
        if executing_eagerly():
            raise RuntimeError("tf.metrics needs a graph: its updates cannot be run again")
        yield


def running(
    formula: Callable[..., Tensor],
    increments: Mapping[str, Tensor],
    options: Options,
    update_formula: Callable[..., Tensor] | None = None,
) -> Metric:
    """A metric that keeps a total of each increment, and gives `formula(*totals)`."""
    totals = [_total(name, increment) for name, increment in increments.items()]
    # A count can follow from a shape alone, and must not grow in a step whose input has ended.
    with control_dependencies(list(increments.values())):
        added = list(map(ops.assign_add, totals, increments.values()))
    value = identity(formula(*totals), "value")
    update = identity((update_formula or formula)(*added), "update_op")
    value.graph.add_to_collections(options.get("metrics_collections") or (), value)
    value.graph.add_to_collections(options.get("updates_collections") or (), update)
    return value, update


def _total(name: str, increment: Tensor) -> Variable:
    if (shape := known_shape(increment.spec.shape)) is None:
        raise ValueError(f"a metric needs to know the shape of {name}, got {increment.shape}")
    keys = GraphKeys.LOCAL_VARIABLES, GraphKeys.METRIC_VARIABLES
    return Variable(lambda: ops.zeros(shape, increment.dtype), False, keys, name=name)


def paired(labels: TensorInput, predictions: TensorInput) -> tuple[Tensor, Tensor]:
    """Both in one shape. Either may have an extra last axis of size 1, but none is broadcast."""
    labels, predictions = convert_to_tensor(labels), convert_to_tensor(predictions)
    labels, predictions = _squeezed(labels, predictions), _squeezed(predictions, labels)
    predictions.shape.assert_is_compatible_with(labels.shape)
    return ops.reshape(labels, ops.shape(predictions)), predictions


def weights_for(values: Tensor, weights: TensorInput | None) -> Tensor:
    """A float32 for each value. `weights` is None, a scalar, or of the values' rank."""
    weights = _squeezed(ops.cast(1 if weights is None else weights, dtypes.float32), values)
    if weights.spec.rank and values.spec.rank == weights.spec.rank + 1 and values.shape[-1] == 1:
        weights = weights[..., None]
    if weights.spec.rank and values.spec.rank not in (None, weights.spec.rank):
        raise ValueError(f"weights of shape {weights.shape} do not fit shape {values.shape}")
    return ops.broadcast_to(weights, ops.shape(values))


def _squeezed(x: Tensor, like: Tensor) -> Tensor:
    has_extra_axis = like.spec.rank is not None and x.spec.rank == like.spec.rank + 1
    return ops.squeeze(x, -1) if has_extra_axis and x.shape[-1] in (1, None) else x
