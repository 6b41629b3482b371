"""Embeddings of bags of words: one vector for any number of ids."""

from __future__ import annotations

from systoflow import ops
from systoflow.framework import Tensor, TensorInput, identity, name_scope
from systoflow.ops.network import embedding_lookup
from systoflow.ops.sparse_tensor import SparseTensor, sparse_tensor_to_dense


def combined_rows(
    table: TensorInput, ids: Tensor, weights: Tensor | None, combiner: str, max_norm: float | None
) -> Tensor:
    """For each row of `ids`, the weighted rows of `table` as one. A negative id stands for none."""
    if combiner not in ("mean", "sqrtn", "sum"):
        raise ValueError(f'combiner must be "mean", "sqrtn" or "sum", got {combiner!r}')
    # A gap reads a row that its example has anyway, so that an optimiser moves no other.
    used = ops.where_v2(ids >= 0, ids, ops.maximum(ops.reduce_max(ids, 1, keepdims=True), 0))
    rows = embedding_lookup(table, used, max_norm=max_norm)
    shares = ops.cast(ids >= 0 if weights is None else weights, rows.dtype)[..., None]
    total = ops.reduce_sum(rows * shares, 1)
    if combiner == "sum":
        return total
    if combiner == "mean":
        return ops.div_no_nan(total, ops.reduce_sum(shares, 1))
    return ops.div_no_nan(total, ops.sqrt(ops.reduce_sum(shares * shares, 1)))


def embedding_lookup_sparse(
    params: TensorInput,
    sp_ids: SparseTensor,
    sp_weights: SparseTensor | None,
    partition_strategy: str = "mod",
    name: str | None = None,
    combiner: str | None = None,
    max_norm: float | None = None,
) -> Tensor:
    """For each row of `sp_ids`, its rows of the matrix `params` as one: by default their mean."""
    with name_scope(name, "embedding_lookup_sparse", [params]) as scope:
        ids = sparse_tensor_to_dense(sp_ids, -1)
        weights = None if sp_weights is None else sparse_tensor_to_dense(sp_weights)
        return identity(combined_rows(params, ids, weights, combiner or "mean", max_norm), scope)
