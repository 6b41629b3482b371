"""Quantised ops on elements of any width: rescales, arithmetic on two tensors, and sums."""

from __future__ import annotations

import enum
from typing import Any, NamedTuple

import numpy as np

from systoflow.framework import Array, Spec, broadcast_shapes, define_op
from systoflow.framework.dtypes import DType, int8, int16, int32, int64
from systoflow.ops.reductions import SUM
from systoflow.quant.derive import round_away
from systoflow.quant.ops import check_dtype, check_zero_points
from systoflow.quant.rescale import Rescale, Rounding


def _requantize_spec(x: Spec, *, input_zero_point: int = 0, **attrs: Any) -> Spec:
    check_dtype("the input", x, int8, int16, int32, int64)
    check_zero_points(input_zero_point, int16)
    return Spec(Rescale.from_attrs(attrs).dtype, x.shape)


def _requantize(x: Array, *, input_zero_point: int = 0, **attrs: Any) -> Array:
    return Rescale.from_attrs(attrs)(x, -input_zero_point)


REQUANTIZE = define_op(
    "Requantize", infer=_requantize_spec, cpu=_requantize, offload=True, quantized=True
)
"""(x): `x - input_zero_point`, through the rescale in its attributes.

Attributes: `input_zero_point` and a rescale.
"""


def _real_rescale_spec(sums: Spec, bias: Spec, *, dtype: DType = int8, **attrs: object) -> Spec:
    check_dtype("the sums", sums, int32, int64)
    check_dtype("the bias", bias, int32, int64)
    return Spec(dtype, sums.shape)


def _real_rescale(
    sums: Array,
    bias: Array,
    *,
    scales: Array,
    output_zero_point: int,
    low: int,
    high: int,
    dtype: DType = int8,
) -> Array:
    steps = round_away((sums.astype(np.float64) + bias) * scales)
    return np.asarray(np.clip(steps + output_zero_point, low, high), dtype.numpy)


REAL_RESCALE = define_op(
    "RealRescale", infer=_real_rescale_spec, cpu=_real_rescale, offload=True, quantized=True
)
"""(sums, bias): a rescale in double precision, for scales that no 31-bit multiplier matches."""


class Operation(enum.StrEnum):
    """What a QuantizedArithmetic makes of its two terms."""

    ADD = "add"
    SUBTRACT = "subtract"
    MULTIPLY = "multiply"
    SQUARED_DIFFERENCE = "squared_difference"


_FUNCTIONS: dict[str, np.ufunc] = {Operation.ADD: np.add, Operation.MULTIPLY: np.multiply}


class Term(NamedTuple):
    """Brings an operand to the scale that it shares with another.

    That is `(x - zero_point) * headroom * multiplier / 2**shift`, rounded twice.
    """

    zero_point: int
    headroom: int = 1
    multiplier: int = 1
    shift: int = 0

    @classmethod
    def nearest(cls, zero_point: int, factor: float, headroom: int = 1) -> Term:
        """The term that multiplies by `headroom`, and then by the real `factor`."""
        if factor == 1:
            return cls(zero_point, headroom)
        rescale = Rescale.nearest(factor, Rounding.TWICE)
        return cls(zero_point, headroom, rescale.multipliers.item(), rescale.shifts.item())

    def __call__(self, x: Array) -> Array:
        """The term of each integer, as int64."""
        steps = (np.atleast_1d(x).astype(np.int64) - self.zero_point) * self.headroom
        if not self.shift:
            return np.reshape(steps * self.multiplier, np.shape(x))
        rescale = Rescale(np.array(self.multiplier), np.array(self.shift), Rounding.TWICE)
        return rescale.unclamped(steps).reshape(np.shape(x))


def _arithmetic_spec(a: Spec, b: Spec, **attrs: Any) -> Spec:
    Operation(attrs["operation"])
    for role, operand in (("a", a), ("b", b)):
        check_dtype(role, operand, int8, int16, int32)
        check_zero_points(Term(*attrs[f"{role}_term"]).zero_point, int16)
    return Spec(Rescale.from_attrs(attrs).dtype, broadcast_shapes(a.shape, b.shape))


def _arithmetic(a: Array, b: Array, *, operation: str, **attrs: Any) -> Array:
    a, b = Term(*attrs["a_term"])(a), Term(*attrs["b_term"])(b)
    x = _FUNCTIONS.get(operation, np.subtract)(a, b)
    return Rescale.from_attrs(attrs)(x * x if operation == Operation.SQUARED_DIFFERENCE else x)


QUANTIZED_ARITHMETIC = define_op(
    "QuantizedArithmetic", infer=_arithmetic_spec, cpu=_arithmetic, offload=True, quantized=True
)
"""(a, b): the rescale of `operation(a_term(a), b_term(b))`. The operands broadcast.

Attributes: `operation`, `a_term`, `b_term` and a rescale.
"""


def _sum_spec(x: Spec, *, axes: tuple[int, ...], keepdims: bool, **attrs: Any) -> Spec:
    check_dtype("the input", x, int8, int16, int32)
    check_zero_points(attrs["input_zero_point"], int16)
    [sums] = SUM.output_specs([x], {"axes": axes, "keepdims": keepdims})
    return Spec(Rescale.from_attrs(attrs).dtype, sums.shape)


def _sum(x: Array, *, axes: tuple[int, ...], keepdims: bool, **attrs: Any) -> Array:
    steps = x.astype(np.int64) - attrs["input_zero_point"]
    return Rescale.from_attrs(attrs)(steps.sum(axes, keepdims=keepdims))


QUANTIZED_SUM = define_op("QuantizedSum", infer=_sum_spec, cpu=_sum, offload=True, quantized=True)
"""(x): the rescale of the sum of `x - input_zero_point` along `axes`.

Attributes: `input_zero_point`, `axes`, `keepdims` and a rescale.
"""
