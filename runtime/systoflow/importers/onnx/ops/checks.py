"""Checks that the ops' shape rules and kernels share."""

from __future__ import annotations

from collections.abc import Iterable

from systoflow.framework import Array, Shape, Spec
from systoflow.importers.model import check_size


def positive_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is out of range for {rank} dimensions")
    return axis % rank


def positive_axes(axes: Iterable[int], rank: int) -> list[int]:
    result = [positive_axis(axis, rank) for axis in axes]
    if len(set(result)) < len(result):
        raise ValueError(f"the axes {result} name one axis twice")
    return result


def integers(array: Array) -> list[int]:
    return list(array.reshape(-1).tolist())


def require_index_vectors(**specs: Spec) -> None:
    for name, spec in specs.items():
        if not spec.dtype.is_integer or (spec.rank or 0) > 1:
            raise TypeError(f"{name} must be a vector of integers, got {spec}")


def require_floats(**specs: Spec) -> None:
    for name, spec in specs.items():
        if not spec.dtype.is_floating:
            raise TypeError(f"{name} must hold floats, got {spec}")


def unknown_sizes(x: Spec) -> Spec:
    """A tensor of the type and rank of `x`."""
    return Spec(x.dtype, None if x.shape is None else (None,) * len(x.shape))


def grown(x: Spec, shape: Shape) -> Spec:
    """A result that may be far larger than `x`. Fed sizes can take it past the limit."""
    check_size("the result", shape or (), x.dtype.numpy)
    return Spec(x.dtype, shape)
