"""Pictures to and from the bytes of their files, through Pillow."""

from __future__ import annotations

import io
from typing import TYPE_CHECKING

import numpy as np

from systoflow.framework import (
    Array,
    DType,
    DTypeLike,
    Spec,
    Tensor,
    TensorInput,
    as_dtype,
    define_op,
    dtypes,
    errors,
)
from systoflow.ops import ensure_shape
from systoflow.ops.image.colours import convert_image_dtype
from systoflow.ops.rules import with_rank
from systoflow.ops.strings import require_strings, shown

if TYPE_CHECKING:
    from PIL.Image import Image as Picture

_FORMATS = ("JPEG", "PNG", "GIF", "BMP")
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_PNG_DEPTH_AT = 24  # The byte of a PNG file that gives its bits a sample.


def _decode_spec(contents: Spec, *, channels: int, dtype: DType, animated: bool) -> Spec:
    require_strings(contents)
    with_rank(contents, 0, "a picture's contents")
    if channels not in range(5) or dtype not in (dtypes.uint8, dtypes.uint16):
        raise ValueError(f"expected 0 to 4 channels of uint8 or uint16, got {channels} of {dtype}")
    return Spec(dtype, None if animated else (None, None, channels or None))


def _decode(contents: Array, *, channels: int, dtype: DType, animated: bool) -> Array:
    from PIL import Image, ImageSequence, UnidentifiedImageError  # Slow to import.

    data = contents.item()
    try:
        with Image.open(io.BytesIO(data), formats=_FORMATS) as picture:
            is_deep = picture.format == "PNG" and data[_PNG_DEPTH_AT] == 16
            if is_deep and dtype is dtypes.uint16 and picture.mode != "I;16":
                raise errors.UnimplementedError("Pillow keeps all 16 bits only of a grey PNG")
            if picture.format == "GIF" and animated:
                frames = ImageSequence.Iterator(picture)
                return np.stack([_pixels(frame, channels or 3, dtype) for frame in frames])
            return _pixels(picture, channels, dtype)
    except UnidentifiedImageError:
        raise ValueError(f"expected a JPEG, PNG, GIF or BMP file, got {shown(data[:16])}") from None
    except (Image.DecompressionBombError, OSError, SyntaxError) as error:
        raise ValueError(f"cannot decode the picture: {error}") from None


def _pixels(picture: Picture, channels: int, dtype: DType) -> Array:
    is_grey = picture.mode in ("1", "L", "LA", "I;16")
    channels = channels or (1 if is_grey else 3) + picture.has_transparency_data
    if picture.mode == "I;16":  # Pillow would clip these to a byte.
        grey = np.asarray(picture) >> (16 - 8 * dtype.size)
        planes = [grey] * (1 if channels < 3 else 3)
        alpha = [np.full_like(grey, dtype.max)] * (channels - len(planes))
        return np.stack(planes + alpha, -1).astype(dtype.numpy)
    if channels == 1:
        picture.draft("L", None)  # A JPEG holds the brightness itself.
    if picture.mode == "P":
        picture = picture.convert("RGBA")
    pixels = np.atleast_3d(np.asarray(picture.convert(_MODES[channels]), dtype.numpy))
    return pixels * np.uint16(257) if dtype is dtypes.uint16 else pixels


def _encode_spec(image: Spec, *, format: str, **_: object) -> Spec:
    if image.dtype is not dtypes.uint8:
        raise TypeError(f"a picture to encode holds uint8, got {image.dtype}")
    allowed = (1, 3) if format == "JPEG" else tuple(_MODES)
    if (channels := with_rank(image, 3, "a picture")[2]) not in (None, *allowed):
        raise ValueError(f"a {format} picture's channels are one of {allowed}, got {channels}")
    return Spec(dtypes.string, ())


def encoded(image: Array, *, format: str, **options: object) -> Array:
    """The file that holds an array of (height, width, channels) bytes."""
    from PIL import Image

    _encode_spec(Spec(dtypes.uint8, image.shape), format=format)
    file = io.BytesIO()
    Image.fromarray(image[..., 0] if image.shape[2] == 1 else image).save(file, format, **options)
    return np.array(file.getvalue(), object)


DECODE_IMAGE = define_op("DecodeImage", infer=_decode_spec, cpu=_decode)
ENCODE_IMAGE = define_op("EncodeImage", infer=_encode_spec, cpu=encoded)
"""A picture as the bytes of a file.

Attributes: `format`, and Pillow's option for it, `compress_level` or `quality`.
"""


def decode_png(
    contents: TensorInput,
    channels: int = 0,
    dtype: DTypeLike = dtypes.uint8,
    name: str | None = None,
) -> Tensor:
    """A file's pixels, as (height, width, channels). With 0 channels, it has those of the file.

    As in TensorFlow, each decoder takes JPEG, PNG, GIF and BMP alike.
    """
    attrs = {"channels": channels or 0, "dtype": as_dtype(dtype)}
    return DECODE_IMAGE(contents, animated=False, name=name, **attrs)


def decode_jpeg(
    contents: TensorInput,
    channels: int = 0,
    *,
    fancy_upscaling: bool = True,
    try_recover_truncated: bool = False,
    acceptable_fraction: float = 1,
    dct_method: str = "",
    name: str | None = None,
) -> Tensor:
    """Read a JPEG as `decode_png` reads a PNG. The other arguments change nothing.

    A file that is cut short is an error, and the arithmetic is that of "INTEGER_ACCURATE".
    """
    return decode_png(contents, channels, name=name)


def decode_bmp(contents: TensorInput, channels: int = 0, name: str | None = None) -> Tensor:
    """Read a BMP as `decode_png` reads a PNG."""
    return decode_png(contents, channels, name=name)


def decode_image(
    contents: TensorInput,
    channels: int | None = None,
    dtype: DTypeLike = dtypes.uint8,
    name: str | None = None,
    expand_animations: bool = True,
) -> Tensor:
    """Read a picture of any format. A GIF gives a batch of frames, so the rank is not known."""
    stored = dtypes.uint16 if as_dtype(dtype) is dtypes.uint16 else dtypes.uint8
    attrs = {"channels": channels or 0, "animated": bool(expand_animations)}
    return convert_image_dtype(DECODE_IMAGE(contents, dtype=stored, name=name, **attrs), dtype)


def encode_png(image: TensorInput, compression: int = -1, name: str | None = None) -> Tensor:
    """A PNG file of a picture of uint8."""
    return ENCODE_IMAGE(image, format="PNG", compress_level=compression, name=name)


def encode_jpeg(
    image: TensorInput, format: str = "", quality: int = 95, *, name: str | None = None
) -> Tensor:
    """A JPEG file of a picture of uint8. A `format`, "grayscale" or "rgb", is checked."""
    if format not in (channels := {"": None, "grayscale": 1, "rgb": 3}):
        raise ValueError(f"format must be one of {list(channels)}, got {format!r}")
    image = ensure_shape(image, [None, None, channels[format]])
    return ENCODE_IMAGE(image, format="JPEG", quality=quality, name=name)
