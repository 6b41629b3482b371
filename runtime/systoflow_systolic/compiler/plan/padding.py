"""Pads the pixels and the lines of the buffers that sweeps read, for when they are on the chip."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from systoflow_hw.config import Config
from systoflow_systolic.compiler.ir import Buffer, Role, Source, Stage, Sweep, Tensor
from systoflow_systolic.compiler.ir.layout import Layout
from systoflow_systolic.compiler.passes.editor import Editor, rewritten
from systoflow_systolic.compiler.plan.forms import wanted_pitches, wants_lines

Layouts = dict[Buffer, Layout]
"""Those that are left out, and all buffers in memory, have no padding."""


def pad_images(source: Source, config: Config) -> tuple[Source, Layouts]:
    """Choose each image's padded layout. Gives the stages, with any copies added, and the layouts.

    A depthwise sweep whose image cannot be padded where it lies gets a copy that can.
    """
    layouts = choose_layouts(source.stages, config)

    def rule(editor: Editor, stage: Stage) -> None:
        sweep = stage.sweep
        if sweep and wants_lines(sweep, config) and sweep.image.buffer.role is Role.TEMPORARY:
            image, layout = sweep.image, layouts.get(sweep.image.buffer)
            if layout != _layout_for(sweep, config) or layout.place(image.offset) % config.cols:
                sweep = replace(sweep, image=editor.copy(image))
                layouts[sweep.image.buffer] = _layout_for(sweep, config)
                stage = replace(stage, a=sweep)
        editor.keep(stage)

    return rewritten(source, rule), layouts


def choose_layouts(stages: Sequence[Stage], config: Config) -> Layouts:
    """A buffer has one layout, which must suit every view of it. Depthwise sweeps choose first."""
    views: dict[Buffer, set[Tensor]] = defaultdict(set)
    for stage in stages:
        for tensor in (stage.result, *stage.reads):
            views[tensor.buffer].add(tensor)
    layouts: Layouts = {}
    sweeps = [stage.sweep for stage in stages if stage.sweep]
    for sweep in sorted(sweeps, key=lambda sweep: not wants_lines(sweep, config)):
        buffer = sweep.image.buffer
        if buffer.role is Role.TEMPORARY and buffer not in layouts:
            layout = _layout_for(sweep, config)
            if all(map(layout.suits, views[buffer])):
                layouts[buffer] = layout
    return layouts


def _layout_for(sweep: Sweep, config: Config) -> Layout:
    """The layout in which the sweep reads its image fastest; none if its strides are irregular."""
    line, pixel, _ = sweep.image.strides[-3:]
    pixel = pixel or line or sweep.image.shape[-1]
    line = line or pixel * sweep.image.shape[-2]
    if line % pixel or pixel < sweep.image.shape[-1]:
        return Layout()
    wanted = wanted_pitches(sweep, (line // pixel, pixel), config)
    steps = {1: 1} | {pixel: wanted.pixel} | {line: wanted.line}
    return Layout.of(steps.items())
