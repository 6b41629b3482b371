"""Sparse tensors, in which parsers and `string_split` give lists of varying length."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from systoflow.framework import (
    Array,
    DType,
    DTypeLike,
    FeedDict,
    ShapeLike,
    Spec,
    Tensor,
    TensorInput,
    TensorShape,
    as_dtype,
    convert_alike,
    convert_to_tensor,
    define_op,
    dtypes,
    name_scope,
    placeholder,
)
from systoflow.framework.defaults import RunsGraphs
from systoflow.framework.tensor import _session_or_default
from systoflow.ops import shapes
from systoflow.ops.arithmetic import cast
from systoflow.ops.broadcasting import broadcast_to
from systoflow.ops.gathering import gather_nd
from systoflow.ops.rules import ANYTHING, element_type, requested_shape, with_rank
from systoflow.ops.stacking import blank


class SparseTensorValue(NamedTuple):
    """What a session gives for a `SparseTensor`, and takes as a feed for one."""

    indices: TensorInput
    values: TensorInput
    dense_shape: TensorInput


class SparseTensor:
    """A tensor of `dense_shape` that has `values[i]` at `indices[i]`, and nothing elsewhere."""

    def __init__(self, indices: TensorInput, values: TensorInput, dense_shape: TensorInput) -> None:
        with name_scope(None, "SparseTensor", [indices, values, dense_shape]):
            self.indices = convert_to_tensor(indices, dtypes.int64)
            self.values = convert_to_tensor(values)
            self.dense_shape = convert_to_tensor(dense_shape, dtypes.int64)
        with_rank(self.indices.spec, 2, "a sparse tensor's indices")
        with_rank(self.values.spec, 1, "a sparse tensor's values")

    @property
    def dtype(self) -> DType:
        """The type of the values."""
        return self.values.dtype

    @property
    def shape(self) -> TensorShape:
        """What is known of `dense_shape`."""
        return TensorShape(self.dense_shape.spec.as_dims())

    def get_shape(self) -> TensorShape:
        """The same as `shape`."""
        return self.shape

    def fetch_structure(self) -> SparseTensorValue:
        """The three tensors, as a session fetches and feeds them."""
        return SparseTensorValue(self.indices, self.values, self.dense_shape)

    def _map_values(self, change: Callable[[Tensor], Tensor]) -> SparseTensor:
        """The same positions, with other values. `cast` uses it."""
        return SparseTensor(self.indices, change(self.values), self.dense_shape)

    def eval(
        self, feed_dict: FeedDict | None = None, session: RunsGraphs | None = None
    ) -> SparseTensorValue:
        """Compute the tensor in `session`, or in the default session."""
        value: SparseTensorValue = _session_or_default(session, self.values.name).run(
            self, feed_dict
        )
        return value


def sparse_placeholder(
    dtype: DTypeLike, shape: ShapeLike = None, name: str | None = None
) -> SparseTensor:
    """A sparse tensor that is fed a `SparseTensorValue`. Of `shape`, only the rank is kept."""
    specs = sparse_specs(as_dtype(dtype), TensorShape(shape).ndims)
    with name_scope(name, "sparse_placeholder"):
        parts = zip(specs, ("indices", "values", "shape"), strict=True)
        return SparseTensor(*(placeholder(x.dtype, x.shape, role) for x, role in parts))


def sparse_specs(dtype: DType, rank: int | None) -> list[Spec]:
    """The specs of a sparse tensor's indices, values and shape."""
    return [Spec(dtypes.int64, (None, rank)), Spec(dtype, (None,)), Spec(dtypes.int64, (rank,))]


def _to_dense(indices: Array, values: Array, shape: Array, default: Array) -> Array:
    if indices.shape != (len(values), len(shape)):
        raise ValueError(
            f"{len(values)} values in {len(shape)} dimensions need as many indices, "
            f"got the shape {list(indices.shape)}"
        )
    if (outside := ((indices < 0) | (indices >= shape)).any(axis=1)).any():
        raise ValueError(f"the index {indices[outside][0].tolist()} is outside {shape.tolist()}")
    if len(np.unique(np.ravel_multi_index(tuple(indices.T), shape.clip(1)))) < len(indices):
        raise ValueError("an index is repeated")
    dense = np.full(shape, default, values.dtype)
    dense[tuple(indices.T)] = values
    return dense


SPARSE_TO_DENSE = define_op(
    "SparseToDense",
    infer=lambda indices, values, shape, default: Spec(
        element_type(ANYTHING, values, default), requested_shape(shape)
    ),
    cpu=_to_dense,
    gradient=lambda op, dy: [None, gather_nd(dy, op.inputs[0]), None, None],
)


def sparse_to_dense(
    sparse_indices: TensorInput,
    output_shape: TensorInput,
    sparse_values: TensorInput,
    default_value: TensorInput = 0,
    validate_indices: bool = True,
    name: str | None = None,
) -> Tensor:
    """A tensor of `default_value`, with `sparse_values` (or one for all) at `sparse_indices`.

    Indices may come in any order, and are checked whatever `validate_indices` says.
    """
    with name_scope(name, "SparseToDense", [sparse_indices, output_shape, sparse_values]) as scope:
        shape = cast(output_shape, dtypes.int64)
        indices = shapes.reshape(cast(sparse_indices, dtypes.int64), [-1, shapes.size(shape)])
        values, default = convert_alike(sparse_values, default_value)
        values = broadcast_to(values, shapes.shape(indices)[:1])
        return SPARSE_TO_DENSE(indices, values, shape, default, name=scope)


def sparse_tensor_to_dense(
    sp_input: SparseTensor,
    default_value: TensorInput | None = None,
    validate_indices: bool = True,
    name: str | None = None,
) -> Tensor:
    """The ordinary tensor, with `default_value` (zero or "") in the gaps. Any order will do."""
    if not isinstance(sp_input, SparseTensor):
        raise TypeError(f"expected a SparseTensor, got {sp_input!r:.80}")
    fill = blank(sp_input.dtype.numpy) if default_value is None else default_value
    default = convert_to_tensor(fill, sp_input.dtype)
    return SPARSE_TO_DENSE(*sp_input.fetch_structure(), default, name=name)
