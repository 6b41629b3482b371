"""The ops through which a user's own graph reaches the accelerator."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from systoflow.framework import Array, DType, Tensor, as_dtype, convert_to_tensor
from systoflow.framework.dtypes import float32, int8, int32
from systoflow.ops.shapes import expand_dims
from systoflow.quant.conversions import DEQUANTIZE, QUANTIZE, fixed_parameters
from systoflow.quant.derive import Quantization, activation_range
from systoflow.quant.layers import Product, convolution
from systoflow.quant.ops import MATMUL_INTEGER
from systoflow.quant.rescale import Rescale, Rounding

__all__ = ["dequantize", "matmul_integer", "quantize", "quantized_conv2d"]

_ACTIVATIONS = {None: (-np.inf, np.inf), "relu": (0, np.inf), "relu6": (0, 6)}


def quantize(
    x: Any,
    scale: ArrayLike,
    zero_point: ArrayLike = 0,
    dtype: Any = int8,
    name: str | None = None,
    *,
    fuse: bool = False,
) -> Tensor:
    """Turn floats into integers of 8 or 16 bits: `round(x / scale) + zero_point`, saturated.

    Ties go to even. `scale` and `zero_point` are numbers, or one for each channel of the last axis.
    With `fuse` here and on the `dequantize` calls before it, the float layer between them becomes
    an integer one, as in an ONNX file. That is within a step of the floats' result.
    """
    x = convert_to_tensor(x, dtype_hint=None if hasattr(x, "dtype") else float32)
    numbers = _scales("scale", scale), _zero_points("zero_point", zero_point)
    parameters = fixed_parameters(x, *numbers, as_dtype(dtype))
    return QUANTIZE(x, *parameters, rounding=Rounding.EVEN.value, fuse=fuse, name=name)


def dequantize(
    x: Any,
    scale: ArrayLike,
    zero_point: ArrayLike = 0,
    name: str | None = None,
    *,
    fuse: bool = False,
) -> Tensor:
    """Turn integers of 8 or 16 bits, or int32 sums, into float32: `(x - zero_point) * scale`.

    With `fuse`, the layers that read the result may work on `x` itself. See `quantize`.
    """
    x = convert_to_tensor(x)
    numbers = _scales("scale", scale), _zero_points("zero_point", zero_point)
    return DEQUANTIZE(x, *fixed_parameters(x, *numbers), fuse=fuse, name=name)


def matmul_integer(
    a: Any, b: Any, a_zero_point: Any = 0, b_zero_point: Any = 0, name: str | None = None
) -> Tensor:
    """The exact int32 product `(a - a_zero_point) @ (b - b_zero_point)` of int8 or uint8 matrices.

    Leading axes broadcast. The zero points may be tensors. As in ONNX, a vector has an entry for
    each row of `a` or for each column of `b`. A sum beyond int32 fails the step.
    """
    a, b = _eight_bit(a), _eight_bit(b)
    a_zero, b_zero = _exactly(a_zero_point, a.dtype), _exactly(b_zero_point, b.dtype)
    if a_zero.spec.rank == 1 and a_zero.spec.shape != (1,):
        a_zero = expand_dims(a_zero, 1)
    return MATMUL_INTEGER(a, b, a_zero, b_zero, name=name)


def quantized_conv2d(
    input: Any,
    filter: Any,
    bias: Any = None,
    *,
    input_scale: float,
    filter_scale: ArrayLike,
    output_scale: float,
    input_zero_point: int = 0,
    filter_zero_point: ArrayLike = 0,
    output_zero_point: int = 0,
    strides: int | Sequence[int] = 1,
    padding: str | Sequence[Sequence[int]] = "SAME",
    dilations: int | Sequence[int] = 1,
    activation: str | None = None,
    name: str | None = None,
) -> Tensor:
    """Convolve int8 NHWC images with an int8 filter, and rescale to int8 with ties to even.

    Args:
        filter: (height, width, depth, outputs). A depth below the input's channels makes groups;
            a depth of 1 is a depthwise convolution.
        bias: int32, in steps of `input_scale * filter_scale`.
        filter_scale, filter_zero_point: one for all outputs, or one for each.
        strides, dilations: a number, (rows, columns), or four numbers as in `nn.conv2d`.
        padding: "SAME", "VALID", or ((top, bottom), (left, right)). It holds the real value zero.
        activation: None, "relu" or "relu6".
    """
    if activation not in _ACTIVATIONS:
        raise ValueError(f"activation must be one of {list(_ACTIVATIONS)}, got {activation!r}")
    for role, number in {
        "input_scale": input_scale,
        "input_zero_point": input_zero_point,
        "output_scale": output_scale,
        "output_zero_point": output_zero_point,
    }.items():
        if np.size(number) != 1:
            raise ValueError(f"{role} must be one number for all channels, got {number!r}")
    input, filter = _eight_bit(input), _eight_bit(filter)
    if bias is None:
        if not filter.spec.shape or filter.spec.shape[-1] is None:
            raise ValueError("without a bias, the filter's number of outputs must be known")
        bias = np.zeros(filter.spec.shape[-1], np.int32)
    output = Quantization(
        _scales("output_scale", output_scale).item(),
        _zero_points("output_zero_point", output_zero_point).item(),
    )
    products = _scales("input_scale", input_scale).item() * _scales("filter_scale", filter_scale)
    clamp = activation_range(output, *_ACTIVATIONS[activation])
    rescale = Rescale.nearest(products / output.scale, Rounding.EVEN, output.zero_point, *clamp)
    if not isinstance(padding, str):
        padding = tuple(_integers("padding", sizes) for sizes in padding)
    product = Product(
        filter,
        _zero_points("filter_zero_point", filter_zero_point).reshape(-1),
        _exactly(bias, int32),
        _zero_points("input_zero_point", input_zero_point).item(),
        rescale,
    )
    steps = {"strides": _pair("strides", strides), "dilations": _pair("dilations", dilations)}
    return convolution(input, product, {**steps, "padding": padding}, name)


def _eight_bit(operand: Any) -> Tensor:
    """Python's integers become int8. Arrays and tensors keep their type, for the op to judge."""
    return convert_to_tensor(operand, None if hasattr(operand, "dtype") else int8)


def _exactly(values: Any, dtype: DType) -> Tensor:
    if isinstance(values, np.ndarray | np.generic):
        values = values.tolist()  # So that a value which does not fit is an error.
    return convert_to_tensor(values, dtype)


def _scales(role: str, values: ArrayLike) -> Array:
    scales = np.array(values, np.float64)
    if not np.all(np.isfinite(scales) & (scales > 0)):
        raise ValueError(f"{role} must be positive and finite, got {values!r}")
    return scales


def _zero_points(role: str, values: ArrayLike) -> Array:
    return np.reshape(_integers(role, values), np.shape(values))


def _integers(role: str, values: ArrayLike) -> tuple[int, ...]:
    if np.asarray(values).dtype.kind not in "iu":
        raise TypeError(f"{role} must be an integer or integers, got {values!r}")
    return tuple(np.ravel(values).tolist())


def _pair(role: str, steps: int | Sequence[int]) -> tuple[int, int]:
    match _integers(role, steps):
        case [step]:
            return step, step
        case [rows, columns] | [1, rows, columns, 1]:
            return rows, columns
    raise ValueError(f"{role} must be a number, (rows, columns) or (1, rows, columns, 1): {steps}")
