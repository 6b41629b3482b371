"""Reads PNG and JPEG pictures as 8-bit pixels of the size and channels that a model takes."""

from __future__ import annotations

import struct
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from systoflow.importers.model import check_size

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_MODE_NAMES = {"L": "grey", "RGB": "RGB", "RGBA": "RGBA"}
_EXIF_ORIENTATION = 0x0112


def read_picture(
    path: Path,
    height: int | None,
    width: int | None,
    channels: int,
    resize: str,
    note: Callable[[str], None],
) -> NDArray[np.uint8]:
    """The picture as (height, width, channels). A size that is None stays the picture's own."""
    picture = _upright(_decode(path), note)
    picture = _with_channels(picture, _MODES[channels], note)
    size = width or picture.width, height or picture.height
    if picture.size != size:
        check_size("the resized picture", [*size, channels], np.float32)
        if resize == "none":
            raise ValueError(
                f"it is {picture.width}x{picture.height} pixels and the model takes "
                f"{size[0]}x{size[1]}. Give --resize crop or --resize stretch."
            )
        if resize == "crop":
            picture = ImageOps.fit(picture, size, Image.Resampling.BILINEAR)
            note(f"scaled and cropped about the centre to {size[0]}x{size[1]}")
        else:
            picture = picture.resize(size, Image.Resampling.BILINEAR)
            note(f"stretched to {size[0]}x{size[1]}")
    return np.asarray(picture).reshape(size[1], size[0], channels)


def _decode(path: Path) -> Image.Image:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", Image.DecompressionBombWarning)
            with Image.open(path, formats=("PNG", "JPEG", "BMP", "WEBP")) as picture:
                picture.load()
                return picture.copy()
    except (Image.DecompressionBombWarning, Image.DecompressionBombError) as error:
        raise ValueError(f"it has over {Image.MAX_IMAGE_PIXELS:,} pixels, the limit") from error
    except UnidentifiedImageError as error:
        raise ValueError("it is not a PNG or JPEG picture") from error
    except (SyntaxError, EOFError) as error:
        raise ValueError(f"the picture is damaged: {error}") from error


def _upright(picture: Image.Image, note: Callable[[str], None]) -> Image.Image:
    try:
        with warnings.catch_warnings(action="ignore"):
            if picture.getexif().get(_EXIF_ORIENTATION, 1) == 1:
                return picture
            picture = ImageOps.exif_transpose(picture)
        note("turned upright, as its EXIF data says")
    except (SyntaxError, TypeError, struct.error):
        note("left as it is stored, since its EXIF data is damaged")
    return picture


def _with_channels(picture: Image.Image, mode: str, note: Callable[[str], None]) -> Image.Image:
    if picture.mode.startswith("I"):  # Pillow's own conversion would clip these, not scale them.
        picture = Image.fromarray(np.rint(np.asarray(picture) / 257).astype(np.uint8))
        note("reduced from 16 bits to 8")
    if picture.has_transparency_data and mode != "RGBA":
        white = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(white, picture.convert("RGBA")).convert("RGB")
        note("laid on white, to remove its alpha channel")
    if picture.mode != mode:
        note(f"converted from {_MODE_NAMES.get(picture.mode, picture.mode)} to {_MODE_NAMES[mode]}")
    return picture.convert(mode)
