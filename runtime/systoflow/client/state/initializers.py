"""Initialisers: objects that make a variable's first value, for any shape and dtype."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from systoflow import ops
from systoflow.framework import (
    Array,
    DType,
    DTypeLike,
    ScalarInput,
    Spec,
    Tensor,
    TensorInput,
    TensorShape,
    as_dtype,
    constant,
    define_op,
    dtypes,
)

__all__ = [
    "constant_initializer",
    "glorot_normal_initializer",
    "glorot_uniform_initializer",
    "ones_initializer",
    "orthogonal_initializer",
    "random_normal_initializer",
    "random_uniform_initializer",
    "truncated_normal_initializer",
    "variance_scaling_initializer",
    "zeros_initializer",
]

_TRUNCATED_DEVIATION = 0.8796256610342398  # Of a unit normal that is cut off at -2 and 2.


class Initializer:
    """Call one with a shape, and perhaps a dtype, to get a tensor."""

    dtype: DTypeLike

    def __call__(
        self,
        shape: Sequence[int] | TensorShape,
        dtype: DTypeLike | None = None,
        partition_info: None = None,  # TensorFlow's, for variables in shards. There are none.
    ) -> Tensor:
        return self.make(shape, as_dtype(dtype or self.dtype))

    def make(self, shape: Sequence[int] | TensorShape, dtype: DType) -> Tensor:
        """A tensor of this shape and type."""
        raise NotImplementedError


InitializerLike: TypeAlias = TensorInput | Callable[..., TensorInput] | type[Initializer]
"""A first value; or a function that makes one, from a shape and a dtype or from nothing."""


@dataclass
class zeros_initializer(Initializer):
    """Zero for every element."""

    dtype: DTypeLike = dtypes.float32

    def make(self, shape: Sequence[int] | TensorShape, dtype: DType) -> Tensor:
        return ops.zeros(shape, dtype)


@dataclass
class ones_initializer(Initializer):
    """One for every element."""

    dtype: DTypeLike = dtypes.float32

    def make(self, shape: Sequence[int] | TensorShape, dtype: DType) -> Tensor:
        return ops.ones(shape, dtype)


@dataclass
class constant_initializer(Initializer):
    """One value for every element, or the elements themselves in row-major order."""

    value: TensorInput = 0
    dtype: DTypeLike = dtypes.float32

    def make(self, shape: Sequence[int] | TensorShape, dtype: DType) -> Tensor:
        if np.asarray(self.value).ndim == 0:
            return ops.fill(shape, constant(self.value, dtype))
        return constant(self.value, dtype, shape)


@dataclass
class random_uniform_initializer(Initializer):
    """Values drawn evenly from [minval, maxval). For floats, `maxval` is 1 by default."""

    minval: ScalarInput = 0
    maxval: ScalarInput | None = None
    seed: int | None = None
    dtype: DTypeLike = dtypes.float32

    def make(self, shape: Sequence[int] | TensorShape, dtype: DType) -> Tensor:
        return ops.random_uniform(shape, self.minval, self.maxval, dtype, self.seed)


@dataclass
class random_normal_initializer(Initializer):
    """Values drawn from a normal distribution."""

    mean: ScalarInput = 0.0
    stddev: ScalarInput = 1.0
    seed: int | None = None
    dtype: DTypeLike = dtypes.float32

    def make(self, shape: Sequence[int] | TensorShape, dtype: DType) -> Tensor:
        return ops.random_normal(shape, self.mean, self.stddev, dtype, self.seed)


class truncated_normal_initializer(random_normal_initializer):
    """Normal values, of which those beyond two deviations are drawn again."""

    def make(self, shape: Sequence[int] | TensorShape, dtype: DType) -> Tensor:
        return ops.truncated_normal(shape, self.mean, self.stddev, dtype, self.seed)


@dataclass
class variance_scaling_initializer(Initializer):
    """Random weights of variance `scale` / n, where n is the fan in, fan out, or their mean."""

    scale: float = 1.0
    mode: str = "fan_in"
    distribution: str = "truncated_normal"
    seed: int | None = None
    dtype: DTypeLike = dtypes.float32

    def __post_init__(self) -> None:
        modes = "fan_in", "fan_out", "fan_avg"
        distributions = "truncated_normal", "normal", "untruncated_normal", "uniform"
        if self.scale <= 0 or self.mode not in modes or self.distribution not in distributions:
            raise ValueError(
                f"expected a positive scale, a mode among {modes} and a distribution among "
                f"{distributions}, got {self.scale}, {self.mode!r} and {self.distribution!r}"
            )

    def make(self, shape: Sequence[int] | TensorShape, dtype: DType) -> Tensor:
        sizes = _sizes(shape) or [1]
        # A vector, such as a bias, counts as both the inputs and the outputs.
        *window, inputs, outputs = sizes * 2 if len(sizes) == 1 else sizes
        fan = {"fan_in": inputs, "fan_out": outputs, "fan_avg": (inputs + outputs) / 2}[self.mode]
        deviation = math.sqrt(self.scale / max(fan * math.prod(window), 1))
        if self.distribution == "uniform":
            limit = math.sqrt(3) * deviation
            return ops.random_uniform(shape, -limit, limit, dtype, self.seed)
        if self.distribution == "untruncated_normal":
            return ops.random_normal(shape, 0.0, deviation, dtype, self.seed)
        return ops.truncated_normal(shape, 0.0, deviation / _TRUNCATED_DEVIATION, dtype, self.seed)


class glorot_uniform_initializer(variance_scaling_initializer):
    """Uniform weights of variance 2 / (fan in + fan out): the default for float variables."""

    def __init__(self, seed: int | None = None, dtype: DTypeLike = dtypes.float32) -> None:
        super().__init__(1.0, "fan_avg", "uniform", seed, dtype)


class glorot_normal_initializer(variance_scaling_initializer):
    """Truncated normal weights of variance 2 / (fan in + fan out)."""

    def __init__(self, seed: int | None = None, dtype: DTypeLike = dtypes.float32) -> None:
        super().__init__(1.0, "fan_avg", "truncated_normal", seed, dtype)


def _by_fan_in(scale: float, distribution: str) -> Callable[..., Initializer]:
    def initializer(seed: int | None = None) -> Initializer:
        return variance_scaling_initializer(scale, "fan_in", distribution, seed)

    kind = distribution.replace("_", " ").capitalize()
    initializer.__doc__ = f"{kind} weights, whose variance is {scale:g} over the fan in."
    return initializer


he_normal, he_uniform = _by_fan_in(2.0, "truncated_normal"), _by_fan_in(2.0, "uniform")
lecun_normal, lecun_uniform = _by_fan_in(1.0, "truncated_normal"), _by_fan_in(1.0, "uniform")


def _orthonormal_columns(x: Array) -> Array:
    q, r = np.linalg.qr(x)
    # QR's own choice of signs would bias the result.
    return np.asarray(q * np.sign(np.diagonal(r)))


ORTHONORMALIZE = define_op(
    "Orthonormalize", infer=lambda x: Spec(x.dtype, x.shape), cpu=_orthonormal_columns
)


@dataclass
class orthogonal_initializer(Initializer):
    """A random orthogonal matrix times `gain`. All axes but the last count as its rows."""

    gain: float = 1.0
    seed: int | None = None
    dtype: DTypeLike = dtypes.float32

    def make(self, shape: Sequence[int] | TensorShape, dtype: DType) -> Tensor:
        sizes = _sizes(shape)
        if len(sizes) < 2:
            raise ValueError(f"an orthogonal value needs two axes or more, got shape {sizes}")
        rows, columns = math.prod(sizes[:-1]), sizes[-1]
        tall = [max(rows, columns), min(rows, columns)]
        q = ORTHONORMALIZE(ops.random_normal(tall, dtype=dtype, seed=self.seed))
        return self.gain * ops.reshape(q if rows >= columns else ops.transpose(q), sizes)


def _sizes(shape: Sequence[int] | TensorShape) -> list[int]:
    sizes = TensorShape(shape)
    if not sizes.is_fully_defined():
        raise ValueError(f"this initializer needs a fully known shape, got {sizes}")
    return [size or 0 for size in sizes]
