"""Operators that reduce along axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from systoflow.framework import OpDef, Tensor, constant, dtypes
from systoflow.importers.onnx.convert.table import converts, indices, rank_of
from systoflow.importers.onnx.convert.tensors import gather, shape_of, unsqueeze
from systoflow.importers.onnx.ops.layers import REDUCE, reduction_axes
from systoflow.importers.onnx.ops.slicing import SLICE
from systoflow.ops import reductions
from systoflow.ops.functions import ABS, SQRT, SQUARE

_Step = Callable[[Tensor], Tensor]

_ON_BOOLS = {reductions.MAX: reductions.ANY, reductions.MIN: reductions.ALL}


def _register_reduction(
    name: str, op: OpDef, before: _Step | None = None, after: _Step | None = None
) -> None:
    @converts(name)
    def reduce(
        x: Tensor,
        which: Tensor | None,
        *,
        axes: Sequence[int] = (),
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Tensor:
        x = before(x) if before else x
        kind = _ON_BOOLS.get(op, op) if x.dtype.is_bool else op
        keep, empty_is_none = bool(keepdims), bool(noop_with_empty_axes)
        listed = np.array(axes, np.int64) if which is None else which.spec.value
        if listed is None:
            y = REDUCE(x, which, kind=kind.type, keepdims=keep, empty_is_none=empty_is_none)
        else:
            y = kind(x, axes=reduction_axes(listed, empty_is_none), keepdims=keep)
        return after(y) if after else y


_register_reduction("ReduceL1", reductions.SUM, ABS)
_register_reduction("ReduceL2", reductions.SUM, SQUARE, SQRT)
_register_reduction("ReduceMax", reductions.MAX)
_register_reduction("ReduceMean", reductions.MEAN)
_register_reduction("ReduceMin", reductions.MIN)
_register_reduction("ReduceProd", reductions.PROD)
_register_reduction("ReduceSum", reductions.SUM)
_register_reduction("ReduceSumSquare", reductions.SUM, SQUARE)


@converts("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return reductions.MEAN(x, axes=tuple(range(2, rank_of(x, 3))), keepdims=True)


@converts("GlobalMaxPool")
def _global_max_pool(x: Tensor) -> Tensor:
    return reductions.MAX(x, axes=tuple(range(2, rank_of(x, 3))), keepdims=True)


def _register_search(name: str, search: Callable[[Tensor, int], Tensor]) -> None:
    @converts(name)
    def find(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
        if select_last_index:
            backwards = SLICE(x, *(indices([bound]) for bound in (-1, dtypes.int64.min, axis, -1)))
            size = gather(shape_of(x), constant(axis))
            found = size - 1 - search(backwards, axis)
        else:
            found = search(x, axis)
        return unsqueeze(found, axes=[axis]) if keepdims else found


_register_search("ArgMax", reductions.argmax)
_register_search("ArgMin", reductions.argmin)


@converts("CumSum")
def _cumulative_sum(x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    if axis.spec.value is None:
        raise ValueError("its axis must be a constant")
    return reductions.cumsum(x, axis.spec.value.item(), bool(exclusive), bool(reverse))
