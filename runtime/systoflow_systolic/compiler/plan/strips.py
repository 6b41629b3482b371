"""Cuts a group of stages into strips: ranges of channels that pass through all of them in turn.

That suits stages which keep their channels apart, such as a depthwise layer and the mean of its
image. Unlike bands of rows, strips share no data and no weights, and they can cut a mean.
"""

from collections.abc import Sequence
from itertools import pairwise

from systoflow_hw.config import Config
from systoflow_hw.isa import Mode
from systoflow_hw.isa.effects import ceil_div
from systoflow_systolic.compiler.ir import Buffer, Stage, Tensor
from systoflow_systolic.compiler.ir.layout import Layout
from systoflow_systolic.compiler.ir.tensor import empty
from systoflow_systolic.compiler.plan.bands import Band
from systoflow_systolic.compiler.plan.padding import choose_layouts


def keeps_channels_apart(stages: Sequence[Stage]) -> bool:
    """Whether each channel of what these stages write is used only for the same channel."""
    if len({stage.shape[-1:] for stage in stages}) > 1 or not stages[0].shape:
        return False
    written = {stage.result.buffer for stage in stages}
    for stage in stages:
        cut = [stage.result, *stage.operands.values()]
        if stage.sweep and stage.sweep.mode != Mode.DENSE:
            cut.append(stage.sweep.image)
        uses = [view for view in (stage.result, *stage.reads) if view.buffer in written]
        own = [view for view in cut if view.buffer in written and _has_whole_pixels(view)]
        if len(own) < len(uses):
            return False
    return True


def _has_whole_pixels(view: Tensor) -> bool:
    """Whether the view's last axis covers its buffer's elements in aligned runs of that length."""
    channels = view.shape[-1]
    if view.strides[-1] != 1 or view.move:
        return False
    return not any(n % channels for n in (view.offset, view.buffer.size, *view.strides[:-1]))


def cut_into_strips(
    stages: Sequence[Stage], count: int, inner: set[Buffer], config: Config
) -> tuple[list[Band], list[Buffer]]:
    """Up to `count` strips of whole vectors, and the regions on the chip that they need.

    The `inner` buffers are used by no other stage, so each strip gets narrow ones of its own.
    """
    channels = stages[0].shape[-1]
    vectors = ceil_div(channels, config.cols)
    edges = {min(ceil_div(vectors * n, count) * config.cols, channels) for n in range(count + 1)}
    strips, regions = [], list[Buffer]()
    for start, stop in pairwise(sorted(edges)):
        strip = [stage.part(len(stage.shape) - 1, start, stop) for stage in stages]
        narrow = Layout(((1, 1), (channels, stop - start)))
        buffers = {x: empty([x.size // channels, stop - start], x.dtype).buffer for x in inner}
        strip = _moved(strip, {x: (narrow, new, -start) for x, new in buffers.items()})
        layouts, places = choose_layouts(strip, config), {}
        for buffer in buffers.values():
            layout = layouts.get(buffer, Layout())
            region = empty([len(layout.extent(range(buffer.size)))], buffer.dtype).buffer
            places[buffer] = layout, region, 0
            regions.append(region)
        strips.append(_moved(strip, places))
    return strips, regions


def _moved(strip: Band, places: dict[Buffer, tuple[Layout, Buffer, int]]) -> Band:
    """The stages, with some buffers' elements in others: each by a layout, and from an offset."""

    def move(view: Tensor) -> Tensor:
        if view.buffer not in places:
            return view
        layout, buffer, offset = places[view.buffer]
        return layout.moved(view, buffer, offset)

    return [stage.mapped(move) for stage in strip]
