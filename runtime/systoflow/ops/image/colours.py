"""Changes to each pixel's values. Integers span their type's range, and floats span 0 to 1."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from systoflow import ops
from systoflow.framework import (
    Array,
    DTypeLike,
    Spec,
    Tensor,
    TensorInput,
    as_dtype,
    convert_to_tensor,
    define_op,
    dtypes,
    name_scope,
)
from systoflow.ops.rules import FLOATS, element_type

_LUMINANCE = 0.2989, 0.5870, 0.1140
PICTURE_AXES = -3, -2, -1


def _colour_spec(x: Spec) -> Spec:
    if x.shape is not None and x.shape[-1:] not in ((3,), (None,)):
        raise ValueError(f"a picture in colour has 3 channels, got the shape {x.shape}")
    return Spec(element_type(FLOATS, x), x.shape)


def _to_hsv(rgb: Array) -> Array:
    # Matplotlib's would refuse values outside 0 to 1, which random_brightness gives.
    red, green, blue = np.moveaxis(rgb, -1, 0)
    value, spread = rgb.max(-1), np.ptp(rgb, -1)
    sixths = np.select(
        [spread == 0, value == red, value == green],
        [0, (green - blue) / spread, (blue - red) / spread + 2],
        (red - green) / spread + 4,
    )
    return np.stack([sixths / 6 % 1, np.where(value > 0, spread / value, 0), value], -1)


def _to_rgb(hsv: Array) -> Array:
    hue, saturation, value = np.moveaxis(hsv[..., None], -2, 0)
    away = np.abs((6 * hue + np.array([0, 4, 2], hsv.dtype)) % 6 - 3)
    rgb: Array = value * (1 - saturation + saturation * np.clip(away - 1, 0, 1))
    return rgb


RGB_TO_HSV = define_op("RGBToHSV", infer=_colour_spec, cpu=_to_hsv)
HSV_TO_RGB = define_op("HSVToRGB", infer=_colour_spec, cpu=_to_rgb)


def rgb_to_hsv(images: TensorInput, name: str | None = None) -> Tensor:
    """Hue, saturation and value, each from 0 to 1, in place of red, green and blue."""
    return RGB_TO_HSV(images, name=name)


def hsv_to_rgb(images: TensorInput, name: str | None = None) -> Tensor:
    """The reverse of `rgb_to_hsv`."""
    return HSV_TO_RGB(images, name=name)


def convert_image_dtype(
    image: TensorInput, dtype: DTypeLike, saturate: bool = False, name: str | None = None
) -> Tensor:
    """A picture in another type, scaled to that type's range."""
    with name_scope(name, "convert_image", [image]):
        image, dtype = convert_to_tensor(image), as_dtype(dtype)
        old = image.dtype
        if old.is_integer and dtype.is_integer and old.max > dtype.max:
            image = image // ((int(old.max) + 1) // (int(dtype.max) + 1))
        elif old.is_integer and dtype.is_integer:
            return ops.cast(image, dtype) * ((int(dtype.max) + 1) // (int(old.max) + 1))
        elif old.is_integer:
            return ops.cast(image, dtype) * (1 / int(old.max))
        elif dtype.is_integer:
            image = image * (int(dtype.max) + 0.5)
        if saturate and dtype.is_integer:
            image = ops.clip_by_value(ops.cast(image, dtypes.float64), dtype.min, dtype.max)
        return ops.cast(image, dtype)


def _as_floats(image: TensorInput, change: Callable[[Tensor], Tensor], name: str) -> Tensor:
    """Apply `change` to a picture's floats, and give the result in the picture's own type."""
    with name_scope(name, values=[image]):
        image = convert_to_tensor(image)
        floats = image if image.dtype.is_floating else convert_image_dtype(image, dtypes.float32)
        return convert_image_dtype(change(floats), image.dtype, saturate=True)


def adjust_brightness(image: TensorInput, delta: TensorInput) -> Tensor:
    """Add `delta` to every value."""
    return _as_floats(image, lambda x: x + ops.cast(delta, x.dtype), "adjust_brightness")


def adjust_gamma(image: TensorInput, gamma: float = 1, gain: float = 1) -> Tensor:
    """Darken or lighten the middle tones: `gain * image ** gamma`, on values from 0 to 1."""
    return _as_floats(image, lambda x: gain * x**gamma, "adjust_gamma")


def adjust_contrast(images: TensorInput, contrast_factor: TensorInput) -> Tensor:
    """Scale each value's distance from the mean of its channel."""

    def change(x: Tensor) -> Tensor:
        mean = ops.reduce_mean(x, PICTURE_AXES[:2], keepdims=True)
        return (x - mean) * ops.cast(contrast_factor, x.dtype) + mean

    return _as_floats(images, change, "adjust_contrast")


def adjust_saturation(
    image: TensorInput, saturation_factor: TensorInput, name: str | None = None
) -> Tensor:
    """Scale the saturation, up to 1."""

    def change(x: Tensor) -> Tensor:
        hue, saturation, value = ops.unstack(rgb_to_hsv(x), 3, -1)
        scaled = ops.clip_by_value(saturation * ops.cast(saturation_factor, x.dtype), 0, 1)
        return hsv_to_rgb(ops.stack([hue, scaled, value], -1))

    return _as_floats(image, change, name or "adjust_saturation")


def adjust_hue(image: TensorInput, delta: TensorInput, name: str | None = None) -> Tensor:
    """Turn the hue by `delta`, of which 1 is a whole turn."""

    def change(x: Tensor) -> Tensor:
        least = ops.reduce_min(x, -1, keepdims=True)  # A value below zero has no saturation.
        return hsv_to_rgb(rgb_to_hsv(x - least) + ops.cast(delta, x.dtype) * [1, 0, 0]) + least

    return _as_floats(image, change, name or "adjust_hue")


def _between(low: float, high: float, seed: int | None, least: float = -np.inf) -> Tensor:
    if not least <= low <= high:
        raise ValueError(f"cannot draw a change from between {low} and {high}")
    return ops.random_uniform([], low, high, seed=seed)


def random_brightness(image: TensorInput, max_delta: float, seed: int | None = None) -> Tensor:
    """`adjust_brightness` by up to `max_delta` either way."""
    return adjust_brightness(image, _between(-max_delta, max_delta, seed))


def random_contrast(
    image: TensorInput, lower: float, upper: float, seed: int | None = None
) -> Tensor:
    """`adjust_contrast` by a factor between `lower` and `upper`."""
    return adjust_contrast(image, _between(lower, upper, seed, least=0))


def random_saturation(
    image: TensorInput, lower: float, upper: float, seed: int | None = None
) -> Tensor:
    """`adjust_saturation` by a factor between `lower` and `upper`."""
    return adjust_saturation(image, _between(lower, upper, seed, least=0))


def random_hue(image: TensorInput, max_delta: float, seed: int | None = None) -> Tensor:
    """`adjust_hue` by up to `max_delta` either way, which is at most 0.5."""
    return adjust_hue(image, _between(-max_delta, max_delta, seed, least=-0.5))


def rgb_to_grayscale(images: TensorInput, name: str | None = None) -> Tensor:
    """One channel of brightness in place of three of colour."""

    def change(x: Tensor) -> Tensor:
        _colour_spec(x.spec)
        return ops.reduce_sum(x * _LUMINANCE, -1, keepdims=True)

    return _as_floats(images, change, name or "rgb_to_grayscale")


def grayscale_to_rgb(images: TensorInput, name: str | None = None) -> Tensor:
    """Three equal channels in place of one."""
    return ops.stack([ops.squeeze(images, -1)] * 3, -1, name or "grayscale_to_rgb")


def per_image_standardization(image: TensorInput) -> Tensor:
    """Each picture as float32, moved and scaled to a mean of 0 and a deviation of 1."""
    with name_scope("per_image_standardization", values=[image]):
        x = ops.cast(image, dtypes.float32)
        centred = x - ops.reduce_mean(x, PICTURE_AXES, keepdims=True)
        deviation = ops.sqrt(ops.reduce_mean(centred * centred, PICTURE_AXES, keepdims=True))
        count = ops.cast(ops.reduce_prod(ops.shape(x)[-3:]), dtypes.float32)
        return centred / ops.maximum(deviation, ops.rsqrt(count))  # A flat picture has none.
