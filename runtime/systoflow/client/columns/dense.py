"""The columns that give a row of floats for each example, and the layer that joins them."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from operator import attrgetter

import numpy as np
from numpy.typing import ArrayLike

from systoflow import ops
from systoflow.client.columns.categories import CategoricalColumn, Features, feature_of
from systoflow.client.state.initializers import InitializerLike, truncated_normal_initializer
from systoflow.client.state.scopes import get_variable, variable_scope
from systoflow.framework import DTypeLike, Tensor, as_dtype, dtypes, nest
from systoflow.ops.bags import combined_rows
from systoflow.ops.examples import Feature, FixedLenFeature
from systoflow.ops.sparse_tensor import SparseTensor


@dataclass(frozen=True, eq=False)
class DenseColumn:
    """What `input_layer` takes."""

    name: str
    parse_example_spec: Mapping[str, Feature]
    rows: Callable[[Features, bool], Tensor]
    """A matrix of float32, from the features and whether its variables may be trained."""


@dataclass(frozen=True, eq=False)
class NumericColumn(DenseColumn):
    """A feature of numbers."""

    key: str
    shape: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class BucketizedColumn(DenseColumn, CategoricalColumn):
    """A feature of numbers, of which only the ranges count."""


def numeric_column(
    key: str,
    shape: int | Sequence[int] = (1,),
    default_value: ArrayLike | None = None,
    dtype: DTypeLike = dtypes.float32,
    normalizer_fn: Callable[[Tensor], Tensor] | None = None,
) -> NumericColumn:
    """A feature that has numbers of one shape for each example. `default_value` is for parsing."""
    sizes = tuple(map(int, nest.as_list(shape)))
    if not ((kind := as_dtype(dtype)).is_floating or kind.is_integer):
        raise ValueError(f"the column {key!r} must hold numbers, got {kind}")
    default = None if default_value is None else np.full(sizes, default_value, kind.numpy)

    def rows(features: Features, trainable: bool) -> Tensor:
        if isinstance(x := feature_of(features, key), SparseTensor) or x.dtype is dtypes.string:
            raise ValueError(
                f"the feature {key!r} must be a dense tensor of numbers, got {x!r:.80}"
            )
        x = x[:, None] if x.spec.rank == 1 else x
        x = ops.cast(normalizer_fn(x) if normalizer_fn else x, dtypes.float32)
        if (count := x.shape[1:].num_elements()) not in (None, math.prod(sizes)):
            raise ValueError(
                f"the feature {key!r} has {count} numbers an example, but its column "
                f"has the shape {sizes}"
            )
        return ops.reshape(x, [ops.shape(x)[0] if count is None else -1, math.prod(sizes)])

    return NumericColumn(key, {key: FixedLenFeature(sizes, kind, default)}, rows, key, sizes)


def bucketized_column(
    source_column: NumericColumn, boundaries: Iterable[float]
) -> BucketizedColumn:
    """Which range each number is in. A range includes its lower boundary."""
    if not isinstance(source_column, NumericColumn):
        raise ValueError(f"expected a numeric_column, got {source_column!r:.80}")
    edges = np.array(list(boundaries), np.float32)
    if not len(edges) or any(low >= high for low, high in pairwise(edges)):
        raise ValueError(f"the boundaries must rise, got {edges.tolist()}")
    ranges = len(edges) + 1
    count = ranges * math.prod(source_column.shape)

    def ids(features: Features) -> Tensor:
        above = ops.count_nonzero(source_column.rows(features, False)[..., None] < edges, -1)
        return ops.subtract(np.arange(ranges - 1, count, ranges), above)

    return BucketizedColumn(
        name=f"{source_column.name}_bucketized",
        parse_example_spec=source_column.parse_example_spec,
        num_buckets=count,
        ids=ids,
        rows=lambda features, _: _counts(ids(features), count),
    )


def _counts(ids: Tensor, count: int) -> Tensor:
    return ops.reduce_sum(ops.one_hot(ids, count), 1)


def _categorical(column: object) -> CategoricalColumn:
    if not isinstance(column, CategoricalColumn):
        raise ValueError(f"expected a categorical column, got {column!r:.80}")
    return column


def indicator_column(categorical_column: CategoricalColumn) -> DenseColumn:
    """How often each category occurs in each example."""
    source = _categorical(categorical_column)
    return DenseColumn(
        f"{source.name}_indicator",
        source.parse_example_spec,
        lambda features, _: _counts(source.ids(features), source.num_buckets),
    )


def embedding_column(
    categorical_column: CategoricalColumn,
    dimension: int,
    combiner: str = "mean",
    initializer: InitializerLike | None = None,
    *,
    max_norm: float | None = None,
    trainable: bool = True,
) -> DenseColumn:
    """A learned vector for each category. An example's several are combined, and none gives 0."""
    source = _categorical(categorical_column)
    if dimension < 1:
        raise ValueError(f"dimension must be 1 or more, got {dimension}")
    start = initializer or truncated_normal_initializer(stddev=dimension**-0.5)

    def rows(features: Features, may_train: bool) -> Tensor:
        shape, trains = (source.num_buckets, dimension), trainable and may_train
        table = get_variable("embedding_weights", shape, dtypes.float32, start, trainable=trains)
        return combined_rows(table, source.ids(features), None, combiner, max_norm)

    return DenseColumn(f"{source.name}_embedding", source.parse_example_spec, rows)


def input_layer(
    features: Features,
    feature_columns: DenseColumn | Iterable[DenseColumn],
    *,
    trainable: bool = True,
) -> Tensor:
    """A row for each example: those of the columns side by side, in the order of their names."""
    if not (columns := nest.as_list(feature_columns)):
        raise ValueError("there are no feature_columns")
    for column in columns:
        if not isinstance(column, DenseColumn):
            raise ValueError(
                f"expected a dense column, got {getattr(column, 'name', column)!r}: put a "
                "categorical one in an indicator_column or an embedding_column"
            )
    if len(set(names := [column.name for column in columns])) < len(names):
        raise ValueError(f"each column needs a name of its own, got {sorted(names)}")
    parts = []
    with variable_scope(None, "input_layer"):
        for column in sorted(columns, key=attrgetter("name")):
            # A feature's name may hold any text, and a scope's may not.
            with variable_scope(None, re.sub(r"[^-\w.]", "_", column.name, flags=re.ASCII)):
                parts.append(column.rows(features, trainable))
        return ops.concat(parts, 1)


def make_parse_example_spec(
    feature_columns: Iterable[DenseColumn | CategoricalColumn],
) -> dict[str, Feature]:
    """The features to ask `parse_example` for, so that it gives what the columns need."""
    found: dict[str, Feature] = {}
    for column in feature_columns:
        for key, feature in column.parse_example_spec.items():
            if repr(found.setdefault(key, feature)) != repr(feature):
                raise ValueError(f"one column needs {key!r} as {found[key]}, and one as {feature}")
    return found
