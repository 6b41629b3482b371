"""The compiler's steps, in order: from sources to a listing that the linker makes a program of."""

import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from systoflow_hw.config import Config
from systoflow_hw.isa import Space
from systoflow_hw.memory_timing import MemoryTiming
from systoflow_systolic.compiler.emit.allocation import allocate, lives_in, sizes_in
from systoflow_systolic.compiler.emit.emitter import Emitter
from systoflow_systolic.compiler.emit.jobs import SEGMENT_BITS, Segments
from systoflow_systolic.compiler.emit.lines import lines_of
from systoflow_systolic.compiler.emit.memory import Memory
from systoflow_systolic.compiler.emit.schedule import Schedule, schedule
from systoflow_systolic.compiler.ir import Role, Source, Tensor, spell
from systoflow_systolic.compiler.listing import Listing, Routine
from systoflow_systolic.compiler.passes.copies import fuse_copies, remove_unused
from systoflow_systolic.compiler.passes.heads import project_by_head
from systoflow_systolic.compiler.passes.narrow_images import interleave_lines
from systoflow_systolic.compiler.passes.pools import pool_on_lanes
from systoflow_systolic.compiler.passes.ports import port_of, rearrange_on_host
from systoflow_systolic.compiler.passes.sweeps import legalize_sweeps
from systoflow_systolic.compiler.passes.transposes import use_transposer
from systoflow_systolic.compiler.plan.fusion import choose_runs
from systoflow_systolic.compiler.plan.padding import pad_images
from systoflow_systolic.compiler.plan.residency import place_buffers
from systoflow_systolic.compiler.plan.target import Target
from systoflow_systolic.compiler.plan.uses import Uses
from systoflow_systolic.compiler.sharing import merged
from systoflow_systolic.program.compiled import Section, State
from systoflow_systolic.program.ports import Port

PRINT_VARIABLE = "SYSTOFLOW_PRINT_IR"
"""If this environment variable is set, the IR goes to standard error after each pass."""

_SHARES = 0.97, 0.88, 0.75, 0.6, 0.45, 0.3, 0.15  # Of the scratchpad, to plan for until all fits.
_OVERTAKING = 0.9, 0.75, 0.6, 0.0  # Likewise, up to which tasks may overtake others.


class _OnChip(NamedTuple):
    """An entry point's steps in order, each region's address, and how each layer was cut."""

    order: Schedule
    bases: dict[int, int]
    notes: dict[str, str]


def compile_sources(
    sources: Mapping[str, Source],
    config: Config,
    memory: MemoryTiming | None = None,
    *,
    plain_ports: bool = False,
    exact_ones: bool = True,
) -> Listing:
    """A routine for each source, tuned for `memory`. They share their state and their constants.

    With `plain_ports` every input is in row-major order, and the device does any rearranging.
    Without `exact_ones`, a product with 1 may be wrong, so the array does no pools or transposes.
    """
    target = Target(config, memory or MemoryTiming(), exact_ones)
    listings = [_compile(name, source, target, plain_ports) for name, source in sources.items()]
    return listings[0] if len(listings) == 1 else merged(listings)


def _compile(name: str, source: Source, target: Target, plain_ports: bool) -> Listing:
    source, inputs = _rewrite(source, target, plain_ports)
    source, layouts = pad_images(source, target.config)
    _show("pad_images", source)
    segments = Segments()
    on_chip = _fit_to_chip(Uses(source, layouts), segments, target)

    window = Memory(segments, target.config)
    state = _place_for_good(source, on_chip.order, segments, window)
    bases = (
        window.bases | on_chip.bases | window.place_spills(lives_in(Space.MEMORY, on_chip.order))
    )

    notes = on_chip.notes
    sections = {layer: index for index, layer in enumerate(notes)}
    ports = zip(inputs, source.inputs, strict=True)
    routine = Routine(
        lines=list(lines_of(on_chip.order.steps, bases, sections)),
        inputs=[replace(port, address=window.place(x.buffer)) for port, x in ports],
        outputs=[replace(port_of(x), address=window.place(x.buffer)) for x in source.outputs],
        sections=[Section(x, source.macs.get(x, 0), note) for x, note in notes.items()],
    )
    return Listing(
        routines={name: routine}, memory_bytes=window.size, constants=window.constants, state=state
    )


def passes(
    config: Config, *, plain_ports: bool, exact_ones: bool = True
) -> dict[str, Callable[[Source], Source]]:
    """The rewrites that leave a source's inputs as they are, in order."""
    return {
        "remove_unused": remove_unused,
        "pool_on_lanes": partial(pool_on_lanes, config=config, always=not exact_ones),
        "fuse_copies": fuse_copies,
        "interleave_lines": partial(interleave_lines, config=config, host_helps=not plain_ports),
        "legalize_sweeps": partial(legalize_sweeps, config=config),
        "project_by_head": partial(project_by_head, config=config),
    }


def _rewrite(source: Source, target: Target, plain_ports: bool) -> tuple[Source, list[Port]]:
    """The stages in forms that the core can run, and how the host is to write each input."""
    _show("translate", source)
    rewrites = passes(target.config, plain_ports=plain_ports, exact_ones=target.exact_ones)
    for name, rewrite in rewrites.items():
        source = rewrite(source)
        _show(name, source)
    inputs = list(map(port_of, source.inputs))
    if not plain_ports:
        source, inputs = rearrange_on_host(source)
        _show("rearrange_on_host", source)
    if target.exact_ones:
        source = use_transposer(source, target.config)
        _show("use_transposer", source)
    return source, inputs


def _fit_to_chip(uses: Uses, segments: Segments, target: Target) -> _OnChip:
    """Plan, emit and schedule, for less and less room, until every region finds a place."""
    capacity = target.config.scratchpad_bytes
    for share in _SHARES:
        room = int(share * capacity)
        plan = place_buffers(uses, choose_runs(uses, target, room), target, room)
        emitter = Emitter(uses, plan, segments, target)
        sizes = sizes_in(Space.SCRATCHPAD, emitter.jobs)
        for overtaking in _OVERTAKING:
            order = schedule(emitter.jobs, sizes, int(overtaking * capacity), target)
            bases = allocate(lives_in(Space.SCRATCHPAD, order), capacity, target.config.word_bytes)
            if bases is not None:
                return _OnChip(order, bases, emitter.notes)
    raise ValueError(
        f"a scratchpad of {capacity} bytes is too small for this program: "
        "a row that is reduced over a run-time length has to fit in it"
    )


def _place_for_good(
    source: Source, order: Schedule, segments: Segments, window: Memory
) -> list[State]:
    """Place the constants, the state, the ports and the run-time values. Gives the state."""
    spaces = {touch.number: touch.space for job in order.times for touch in job.touches}
    buffers = [segments.buffers[n] for n, space in spaces.items() if space is Space.MEMORY]
    for buffer in buffers:
        if buffer.role is Role.CONSTANT:
            window.place(buffer)
    shapes, state = {tensor.buffer.name: tensor.shape for tensor in source.state}, []
    for buffer in buffers:
        if buffer.role is Role.STATE:
            port = port_of(Tensor.whole(buffer, shapes[buffer.name]))
            port = replace(port, address=window.place(buffer))
            state.append(State(port, port.pack(np.asarray(buffer.value))))
    for tensor in (*source.inputs, *source.outputs):
        window.place(tensor.buffer)
    # The checker knows a run-time value by its address, so none shares one.
    for word in (word for job in order.times for word in job.words.values()):
        window.place(segments.buffers[word.address >> SEGMENT_BITS])
    return state


def _show(step: str, source: Source) -> None:
    if os.environ.get(PRINT_VARIABLE):
        print(f"# after {step}", spell(source), sep="\n", file=sys.stderr)
