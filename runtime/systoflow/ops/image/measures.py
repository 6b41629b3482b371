"""Numbers that describe a picture, how far it is from another, or which of its boxes count."""

from __future__ import annotations

import math

import numpy as np

from systoflow import ops
from systoflow.framework import Tensor, TensorInput, convert_to_tensor, dtypes, name_scope
from systoflow.ops.boxes import NON_MAX_SUPPRESSION
from systoflow.ops.convolution import depthwise_conv2d
from systoflow.ops.image.colours import PICTURE_AXES, convert_image_dtype
from systoflow.ops.image.geometry import as_picture


def total_variation(images: TensorInput, name: str | None = None) -> Tensor:
    """For each picture, the sum of the absolute differences between neighbouring pixels."""
    with name_scope(name, "total_variation", [images]):
        x = convert_to_tensor(images)
        down, across = x[..., 1:, :, :] - x[..., :-1, :, :], x[..., 1:, :] - x[..., :-1, :]
        return ops.add_n([ops.reduce_sum(ops.abs(part), PICTURE_AXES) for part in (down, across)])


def _as_floats(a: Tensor, b: Tensor, max_val: TensorInput) -> list[Tensor]:
    """Two pictures and their greatest value, on one scale."""
    return [convert_image_dtype(x, dtypes.float32) for x in (a, b, ops.cast(max_val, a.dtype))]


def psnr(a: TensorInput, b: TensorInput, max_val: TensorInput, name: str | None = None) -> Tensor:
    """For each pair of pictures, the peak signal-to-noise ratio in decibels."""
    with name_scope(name, "PSNR", [a, b]):
        a, b = convert_to_tensor(a), convert_to_tensor(b)
        a.shape[-3:].assert_is_compatible_with(b.shape[-3:])
        a, b, peak = _as_floats(a, b, max_val)
        noise = ops.reduce_mean(ops.squared_difference(a, b), PICTURE_AXES)
        return 10 / math.log(10) * ops.log(peak * peak / noise)


def ssim(
    img1: TensorInput,
    img2: TensorInput,
    max_val: TensorInput,
    filter_size: int = 11,
    filter_sigma: float = 1.5,
    k1: float = 0.01,
    k2: float = 0.03,
) -> Tensor:
    """For each pair of pictures, their structural similarity (Wang and others, 2004)."""
    with name_scope(None, "SSIM", [img1, img2]):
        a, b = as_picture(img1), as_picture(img2)
        a.shape.assert_is_compatible_with(b.shape)
        a, b, peak = _as_floats(a, b, max_val)
        bell = np.exp(-0.5 * ((np.arange(filter_size) - (filter_size - 1) / 2) / filter_sigma) ** 2)
        window = (np.outer(bell, bell) / bell.sum() ** 2).astype(np.float32)
        filters = ops.tile(window[..., None, None], [1, 1, ops.shape(a)[-1], 1])

        def local_mean(x: Tensor) -> Tensor:
            if x.spec.rank == 3:
                return local_mean(x[None])[0]
            return depthwise_conv2d(x, filters, [1, 1, 1, 1], "VALID")

        mean_a, mean_b = local_mean(a), local_mean(b)
        cross, squares = 2 * mean_a * mean_b, mean_a * mean_a + mean_b * mean_b
        c1, c2 = ops.square(k1 * peak), ops.square(k2 * peak)
        structure = (2 * local_mean(a * b) - cross + c2) / (
            local_mean(a * a + b * b) - squares + c2
        )
        return ops.reduce_mean((cross + c1) / (squares + c1) * structure, PICTURE_AXES)


def non_max_suppression(
    boxes: TensorInput,
    scores: TensorInput,
    max_output_size: TensorInput,
    iou_threshold: TensorInput = 0.5,
    score_threshold: TensorInput = -math.inf,
    name: str | None = None,
) -> Tensor:
    """The places of the best boxes, without any that overlaps a better one by more than allowed."""
    with name_scope(name, "non_max_suppression", [boxes, scores]):
        batch = convert_to_tensor(boxes)[None], convert_to_tensor(scores)[None, None]
        kept = NON_MAX_SUPPRESSION(*batch, max_output_size, iou_threshold, score_threshold)
        return ops.cast(kept[:, 2], dtypes.int32)
