"""Random crops of varied size and shape that keep enough of an object, for training."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from systoflow import ops
from systoflow.framework import Array, Spec, Tensor, TensorInput, define_op, dtypes, name_scope


def _sample(
    shape: Array,
    objects: Array,
    draws: Array,
    least_covered: Array,
    *,
    aspects: tuple[float, float],
    areas: tuple[float, float],
    may_be_empty: bool,
) -> Array:
    """The top, left, height and width of the first attempt that will do, or of the picture."""
    if not objects.size and not may_be_empty:
        raise ValueError("there are no bounding boxes: set use_image_if_no_bounding_boxes")
    whole = shape[:2]
    corners = (objects.reshape(-1, 2, 2) if objects.size else np.array([[[0], [1]]])) * whole
    pixels = np.prod(corners[:, 1] - corners[:, 0], -1)
    for for_aspect, for_height, *for_corner in draws:
        aspect = aspects[0] + for_aspect * (aspects[1] - aspects[0])
        least, most = np.sqrt(np.multiply(areas, whole.prod() / aspect))
        least, most = np.ceil(least), np.floor(min(most, whole[0], whole[1] / aspect))
        height = np.floor(least + for_height * (most - least + 1))
        size = np.array([height, np.rint(height * aspect)])
        corner = np.floor(for_corner * (whole - size + 1))
        shared = np.minimum(corners[:, 1], corner + size) - np.maximum(corners[:, 0], corner)
        if (
            least <= most
            and size.all()
            and (shared.clip(0).prod(-1) >= least_covered * pixels).any()
        ):
            return np.array([*corner, *size], np.int32)
    return np.array([0, 0, *whole], np.int32)


SAMPLE_BOX = define_op("SampleBox", infer=lambda *_, **__: Spec(dtypes.int32, (4,)), cpu=_sample)


def sample_distorted_bounding_box(
    image_size: TensorInput,
    bounding_boxes: TensorInput,
    seed: int | None = None,
    seed2: int | None = None,
    min_object_covered: TensorInput = 0.1,
    aspect_ratio_range: Sequence[float] | None = None,
    area_range: Sequence[float] | None = None,
    max_attempts: int | None = None,
    use_image_if_no_bounding_boxes: bool | None = None,
    name: str | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """A random crop: its `begin` and `size` for `tf.slice`, and its corners from 0 to 1.

    It holds `min_object_covered` of one of the boxes, or is the whole picture if no attempt does.
    """
    aspects = tuple(map(float, aspect_ratio_range or (0.75, 1.33)))
    areas = tuple(map(float, area_range or (0.05, 1)))
    if not (0 < aspects[0] <= aspects[1] and 0 < areas[0] <= areas[1] <= 1):
        raise ValueError(
            f"expected rising ranges above 0, and areas up to 1, got {aspects} and {areas}"
        )
    with name_scope(name, "sample_distorted_bounding_box", [image_size, bounding_boxes]):
        shape = ops.cast(image_size, dtypes.int32)
        draws = ops.random_uniform([max_attempts or 100, 4], seed=seed or seed2 or None)
        box = SAMPLE_BOX(
            shape,
            ops.cast(bounding_boxes, dtypes.float32),
            draws,
            ops.cast(min_object_covered, dtypes.float32),
            aspects=aspects,
            areas=areas,
            may_be_empty=bool(use_image_if_no_bounding_boxes),
        )
        corners = ops.stack([box[:2], box[:2] + box[2:]]) / shape[:2]
        return (
            ops.concat([box[:2], [0]], 0),
            ops.concat([box[2:], [-1]], 0),
            ops.reshape(ops.cast(corners, dtypes.float32), [1, 1, 4]),
        )
