"""How a sweep goes through the array, and the strides that its image wants for that."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from systoflow_hw.config import BANKS, Config
from systoflow_hw.isa import Mode
from systoflow_hw.isa.effects import ceil_div
from systoflow_systolic.compiler.ir import Sweep

_MOST_DWELL = 7
_MOST_COUNT = 2**16 - 1


class Pitches(NamedTuple):
    """An image's strides on the chip, and the place of its first element, in elements."""

    line: int
    pixel: int
    offset: int = 0


class Form(NamedTuple):
    """What one tile of weights covers: `lines` by `taps` pixels, with outputs `dwell` slots apart.

    If it is `joined`, a tile covers the next bytes of a kernel's row, whatever pixels they are of.
    """

    lines: int = 1
    taps: int = 1
    dwell: int = 1
    joined: bool = False

    def tiles(self, terms: tuple[int, ...], config: Config) -> int:
        """The tiles of weights that one block of outputs takes, for a sum of these `terms`."""
        high, wide, channels = terms
        if self.joined:
            return high * ceil_div(wide * channels, config.rows)
        places = ceil_div(high, self.lines) * ceil_div(wide, self.taps)
        return places * ceil_div(channels, config.rows)


def form_of(sweep: Sweep, pitches: Pitches, config: Config) -> Form:
    """The form with the fewest cycles that the image's strides allow."""
    high, wide, channels = sweep.terms
    if sweep.mode == Mode.DENSE:
        has_no_gaps = pitches.pixel == channels
        return Form(joined=sweep.is_matmul or (has_no_gaps and _gains_by_joining(sweep, config)))
    if sweep.mode == Mode.MAX or sweep.image.dtype.itemsize > 1:
        return Form()
    # Packed weights can be 0 for the taps past a kernel's end. Without those, passes must fit it.
    must_fit = sweep.weights is None or not sweep.is_streamed
    lines = _taps_a_pass(high, config.filter_lines, exact=must_fit)
    taps = _taps_a_pass(wide, config.filter_taps, exact=must_fit)
    if not (sweep.is_streamed and _has_lines_in_other_banks(sweep, pitches, config)):
        lines = 1
    # To weigh several taps at once, the sweep visits every pixel, and dwells on each output for a
    # stride. That pays only if it takes fewer slots than a pass for each tap.
    x = sweep.x
    dwell, rest = divmod(x.stride if x.outputs > 1 else x.dilation, x.dilation)
    if rest or dwell > _MOST_DWELL or ceil_div(wide, taps) * dwell >= wide:
        return Form(lines)
    return Form(lines, taps, dwell)


def _has_lines_in_other_banks(sweep: Sweep, pitches: Pitches, config: Config) -> bool:
    """Whether the image's vectors are aligned, and its lines an odd number of words apart."""
    is_aligned = not any(pitch % config.cols for pitch in pitches)
    line_step = sweep.y.dilation * pitches.line
    return is_aligned and line_step % (2 * config.word_bytes) == config.word_bytes


def wanted_pitches(sweep: Sweep, shape: Sequence[int], config: Config) -> Pitches:
    """The strides that a sweep reads fastest, for an image of a shape (..., width, channels)."""
    width, channels = shape[-2:]
    word = max(config.word_bytes // sweep.image.dtype.itemsize, 1)
    has_lines = wants_lines(sweep, config)
    pixel = ceil_div(channels, config.cols) * config.cols if has_lines else channels
    # A sweep that steps by all the banks would keep one of them from every other reader. One that
    # reads three at once leaves each of them free in turn only if it steps by an odd number.
    step = 1 if sweep.mode == Mode.DEPTHWISE else sweep.x.stride
    banks = 2 if has_lines else BANKS
    keeps_a_bank = width > 1 and pixel * step % (banks * word) == 0
    if keeps_a_bank and step % banks and not _gains_by_joining(sweep, config):
        pixel += word
    line = width * pixel
    steps_by_lines = width == 1 and sweep.y.outputs > 1
    if has_lines or (steps_by_lines and line % (BANKS * word) == 0):
        line = (ceil_div(line, word) | 1) * word  # An odd number of words.
    return Pitches(line, pixel)


def wants_lines(sweep: Sweep, config: Config) -> bool:
    """Whether a sweep could weigh several lines at once, given aligned pixels and odd lines."""
    ideal = Pitches(config.word_bytes, config.cols)
    return sweep.mode != Mode.DENSE and form_of(sweep, ideal, config).lines > 1


def pitches_of(sweep: Sweep, config: Config) -> Pitches:
    """The strides of a sweep's image as it is. Along an axis of size 1, any will do."""
    channels, (line, pixel, _) = sweep.image.shape[-1], sweep.image.strides[-3:]
    if not pixel:
        pixel = channels if sweep.mode == Mode.DENSE else channels + -channels % config.cols
    return Pitches(line or config.word_bytes, pixel, sweep.image.offset)


def _gains_by_joining(sweep: Sweep, config: Config) -> bool:
    """Whether reading a kernel's row as one run of bytes would take fewer tiles."""
    if sweep.mode != Mode.DENSE or sweep.x.dilation > 1 or not sweep.is_streamed:
        return False
    joined, apart = (Form(joined=x).tiles(sweep.terms, config) for x in (True, False))
    return joined < apart and math.prod(sweep.terms[1:]) <= _MOST_COUNT


def _taps_a_pass(size: int, most: int, *, exact: bool) -> int:
    """How many of `size` taps each pass takes. If `exact`, every pass must be full."""
    if exact:
        return max(n for n in range(1, most + 1) if size % n == 0)
    return ceil_div(size, ceil_div(size, most))
