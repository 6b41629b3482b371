"""The columns whose values are categories, which they turn into numbers from 0."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from systoflow import ops
from systoflow.framework import (
    DType,
    DTypeLike,
    Tensor,
    TensorInput,
    as_dtype,
    control_dependencies,
    convert_to_tensor,
    dtypes,
    identity,
)
from systoflow.framework.paths import PathLike
from systoflow.ops.examples import Feature, VarLenFeature
from systoflow.ops.lookup import index_table_from_tensor, read_vocabulary
from systoflow.ops.sparse_tensor import SparseTensor, sparse_tensor_to_dense
from systoflow.ops.strings import as_bytes, as_string, string_to_hash_bucket_fast

Features: TypeAlias = Mapping[str, TensorInput | SparseTensor]


@dataclass(frozen=True, eq=False)
class CategoricalColumn:
    """A feature that has, for each example, any number of `num_buckets` categories."""

    name: str
    parse_example_spec: Mapping[str, Feature]
    num_buckets: int
    ids: Callable[[Features], Tensor]
    """A row of int64 for each example, with -1 in the places that hold no category."""


def feature_of(features: Features, key: str) -> Tensor | SparseTensor:
    """The feature of this name, with an axis of examples."""
    if not isinstance(features, Mapping):
        raise TypeError(f"the features must be a dict, got {features!r:.80}")
    if key not in features:
        raise ValueError(f"there is no feature {key!r} among {sorted(features)}")
    if isinstance(value := features[key], SparseTensor):
        return value
    if (x := convert_to_tensor(value)).spec.rank == 0:
        raise ValueError(
            f"the feature {key!r} is a scalar, and needs a row for each example: batch it"
        )
    return x


def _column(
    key: str, dtype: DType, count: int, numbered: Callable[[Tensor, Tensor], Tensor]
) -> CategoricalColumn:
    """`numbered(values, is_present)` gives each value's id. "" and -1 stand for no value."""
    if count < 1:
        raise ValueError(f"the column {key!r} needs at least one category, got {count}")
    if not (dtype is dtypes.string or dtype.is_integer):
        raise ValueError(f"the column {key!r} must hold strings or integers, got {dtype}")
    gap = -1 if dtype.is_integer else b""

    def ids(features: Features) -> Tensor:
        x = feature_of(features, key)
        if x.dtype is not dtype and not (x.dtype.is_integer and dtype.is_integer):
            raise ValueError(f"the column {key!r} holds {dtype}, but its feature has {x.dtype}")
        x = sparse_tensor_to_dense(x, gap) if isinstance(x, SparseTensor) else x
        x = x if x.dtype is dtypes.string else ops.cast(x, dtypes.int64)
        x = x if x.spec.rank == 2 else ops.reshape(x, [ops.shape(x)[0], -1])
        is_present = ops.not_equal(x, gap)
        return ops.where_v2(is_present, numbered(x, is_present), -1)

    stored = dtypes.int64 if dtype.is_integer else dtype
    return CategoricalColumn(key, {key: VarLenFeature(stored)}, count, ids)


def categorical_column_with_identity(
    key: str, num_buckets: int, default_value: int | None = None
) -> CategoricalColumn:
    """A feature of integers below `num_buckets`. Others are `default_value`, or else an error."""
    if default_value is not None and not 0 <= default_value < num_buckets:
        raise ValueError(f"default_value must be from 0 to {num_buckets - 1}, got {default_value}")

    def numbered(x: Tensor, is_present: Tensor) -> Tensor:
        is_known = (x >= 0) & (x < num_buckets)
        if default_value is not None:
            return ops.where_v2(is_known, x, default_value)
        problem = f"the feature {key!r} must be from 0 to {num_buckets - 1}, got"
        with control_dependencies(
            [
                ops.Assert(
                    ops.reduce_all(is_known | ~is_present),
                    [problem, ops.boolean_mask(x, is_present & ~is_known)],
                )
            ]
        ):
            return identity(x)

    return _column(key, dtypes.int64, num_buckets, numbered)


def categorical_column_with_hash_bucket(
    key: str, hash_bucket_size: int, dtype: DTypeLike = dtypes.string
) -> CategoricalColumn:
    """A feature of strings or integers, each of which a hash puts in one of so many buckets."""

    def numbered(x: Tensor, is_present: Tensor) -> Tensor:
        return string_to_hash_bucket_fast(as_string(x), hash_bucket_size)

    return _column(key, as_dtype(dtype), hash_bucket_size, numbered)


def categorical_column_with_vocabulary_list(
    key: str,
    vocabulary_list: Iterable[str | bytes | int],
    dtype: DTypeLike | None = None,
    default_value: int = -1,
    num_oov_buckets: int = 0,
) -> CategoricalColumn:
    """A feature of the listed strings or integers.

    Any other is hashed into `num_oov_buckets` more, or is `default_value`; -1 leaves it out.
    """
    listed = [as_bytes(x) if isinstance(x, str | bytes) else x for x in vocabulary_list]
    is_text = not listed or isinstance(listed[0], bytes)
    words = np.array(listed, object) if is_text else np.array(listed)
    if repeated := [word for word, count in Counter(listed).items() if count > 1]:
        raise ValueError(f"the vocabulary of {key!r} has {repeated[0]!r} twice")
    if num_oov_buckets < 0 or (num_oov_buckets and default_value != -1):
        raise ValueError("give a default_value or a positive num_oov_buckets, not both")
    if not -1 <= default_value < len(words):
        raise ValueError(f"default_value must be from -1 to {len(words) - 1}, got {default_value}")

    def numbered(x: Tensor, is_present: Tensor) -> Tensor:
        table = index_table_from_tensor(words.astype(x.dtype.numpy), num_oov_buckets, default_value)
        found: Tensor = table.lookup(x)
        return found

    return _column(key, as_dtype(words.dtype), len(words) + num_oov_buckets, numbered)


def categorical_column_with_vocabulary_file(
    key: str,
    vocabulary_file: PathLike,
    vocabulary_size: int | None = None,
    num_oov_buckets: int = 0,
    default_value: int | None = None,
    dtype: DTypeLike = dtypes.string,
) -> CategoricalColumn:
    """`categorical_column_with_vocabulary_list` of a file's lines, which are read now."""
    lines = read_vocabulary(vocabulary_file, vocabulary_size)
    words = map(int, lines) if as_dtype(dtype).is_integer else lines
    default = -1 if default_value is None else default_value
    return categorical_column_with_vocabulary_list(key, words, dtype, default, num_oov_buckets)
