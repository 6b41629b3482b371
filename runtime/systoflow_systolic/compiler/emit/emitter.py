"""Walks a plan, band by band and tile by tile, and writes a job for each tile."""

import itertools
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from systoflow_hw.isa import Operation, Reduction, Rounding, Store
from systoflow_systolic.compiler.emit import weights
from systoflow_systolic.compiler.emit.chip import Chip
from systoflow_systolic.compiler.emit.jobs import Job, Segments, Term, Word
from systoflow_systolic.compiler.emit.sweeps import matrix_step
from systoflow_systolic.compiler.emit.transfers import room_for, transfer
from systoflow_systolic.compiler.emit.vectors import vector_steps
from systoflow_systolic.compiler.ir import Length, Stage, Sweep, Tensor
from systoflow_systolic.compiler.ir.tensor import empty
from systoflow_systolic.compiler.plan.forms import form_of, pitches_of
from systoflow_systolic.compiler.plan.residency import Group, Plan
from systoflow_systolic.compiler.plan.target import Target
from systoflow_systolic.compiler.plan.tiling import Tile, Tiler
from systoflow_systolic.compiler.plan.uses import Uses, data, parameters

_INT32, _INT64 = np.dtype("int32"), np.dtype("int64")


class Emitter:
    """Writes all of a plan's jobs as it is made.

    Attributes:
        jobs: in an order that is right, though not yet the fastest.
        notes: how each layer was cut, in words.
    """

    def __init__(self, uses: Uses, plan: Plan, segments: Segments, target: Target) -> None:
        self.jobs: list[Job] = []
        self.notes: dict[str, str] = {}
        self._plan, self._segments, self._target = plan, segments, target
        self._config = target.config
        self._chip = Chip(uses, segments, target.config)
        self._tiles: dict[Hashable, Tile] = {}
        self._words: dict[Term, Word] = {}
        self._whole: set[Tensor] = set()  # The tensors of the present stage, before it is cut.
        for buffer in plan.resident:
            self._chip.hold(buffer, range(buffer.size))
        for group in plan.groups:
            self._group(group)

    def _group(self, group: Group) -> None:
        """Write a group's bands. A buffer's window moves on when the band first uses it."""
        for region in group.regions:
            self._chip.adopt(Tensor.whole(region, [region.size]))
        for number, band in enumerate(group.bands):
            waiting = dict(group.windows)
            for stage in band:
                for buffer in dict.fromkeys(x.buffer for x in (stage.result, *stage.reads)):
                    spans = waiting.pop(buffer, None)
                    if spans and (halo := self._chip.hold(buffer, spans[number])):
                        self._finish(
                            [self._job(Stage(layer=stage.layer, a=halo[0], result=halo[1]))]
                        )
                self._stage(stage, group)
            self._chip.forget(kept=group.kept)
        self._chip.forget()
        for buffer in group.windows:
            self._chip.release(buffer)

    def _stage(self, stage: Stage, group: Group) -> None:
        """Write one band of a stage: load its parameters, and add a job for each of its tiles."""
        room, loaded = group.room, {}
        for view in parameters(stage):
            if self._chip.place(view) is None and (
                view.nbytes <= room // 4 or view in stage.tables.values()
            ):
                loaded[view] = self._chip.fetch(view)
                room -= view.nbytes
        stage = stage.viewed(lambda x: x if x is stage.result else loaded.get(x, x))
        tiler = Tiler(stage, self._chip.place, self._target)
        tile, self._whole = self._best_tile(tiler, room), set(data(stage))
        if stage.sweep or stage.layer not in self.notes:
            self.notes[stage.layer] = _describe(tiler, tile, len(stage.shape), group)
        kept = [axis for axis in range(len(stage.shape)) if axis not in tiler.summed]
        for box in itertools.product(*(tiler.cuts(tile, axis) for axis in kept)):
            part = stage
            for axis, cut in zip(kept, box, strict=True):
                part = part.part(axis, *cut)
            pieces = list(itertools.product(*(tiler.cuts(tile, axis) for axis in tiler.summed)))
            if stage.sweep:
                self._finish(list(self._product(part, stage.sweep, box, pieces)))
            elif len(pieces) > 1:
                self._long_reduction(part, pieces)
            else:
                self._finish([self._job(part)])
        self._chip.forget_slots()

    def _best_tile(self, tiler: Tiler, room: int) -> Tile:
        """The tiler's choice, remembered, since bands and repeated blocks ask for it again."""
        if (key := (tiler.problem, room)) not in self._tiles:
            self._tiles[key] = tiler.best(room)
        return self._tiles[key]

    def _product(
        self, stage: Stage, whole: Sweep, box: tuple[tuple[int, int], ...], pieces: list[Any]
    ) -> Iterator[Job]:
        """The jobs of one tile on the array: one for each piece of its sum, and the last drains it.

        `box` is where the tile lies in the `whole` sweep, whose weights are packed for all its
        outputs.
        """
        assert stage.sweep
        for axis, cut in enumerate(box[:-3]):
            whole = whole.part(axis, *cut)
        for number, piece in enumerate(pieces):
            sweep, every_output = stage.sweep, whole
            for axis, cut in enumerate(piece if len(pieces) > 1 else ()):
                sweep, every_output = sweep.piece(axis, *cut), every_output.piece(axis, *cut)
            parameter_loads, config = self._chip.take_loads(), self._config
            near = self._fetch_sweep(sweep, stage.length)
            self._chip.loads += parameter_loads  # The array does not wait for those.
            form, is_last = form_of(near, pitches_of(near, config), config), piece is pieces[-1]
            if near.weights is None:
                steps = []
            elif near.is_streamed:
                packed = weights.packed_weights(every_output, form, self._segments, config)
                blocks = packed[box[-1][0] // config.cols : -(-box[-1][1] // config.cols)]
                steps = weights.stream(blocks, stage.length, self._segments)
            else:
                steps = weights.send(near, stage.length, self._segments, config)
            flags = {"clear": int(number == 0), "finish": int(is_last)}
            run = weights.terms_run(near, config)
            steps.append(
                matrix_step(near, form, run, stage.length, self._segments, config, **flags)
            )
            job = self._job(stage) if is_last else Job(stage.layer, self._chip.take_loads())
            job.before += steps
            job.is_product, job.is_unfinished = True, not is_last
            yield job

    def _fetch_sweep(self, sweep: Sweep, width: Length | None) -> Sweep:
        """The sweep with its image, and any weights that are not streamed, brought to the chip."""
        near: dict[str, Any] = {"image": self._fetch("image", sweep.image, reader=sweep)}
        if sweep.weights and not sweep.is_streamed:
            near["weights"] = self._fetch(
                "weights", sweep.weights, live={-2: sweep.depth, -1: width}
            )
            if isinstance(sweep.weight_zero, Tensor):
                near["weight_zero"] = self._fetch("weight_zero", sweep.weight_zero)
        return replace(sweep, **near)

    def _long_reduction(self, stage: Stage, pieces: list[Any]) -> None:
        """Reduces each piece by itself, and merges that into a running total."""
        result, total = stage.result.distinct, None
        merge = Operation.MAXIMUM if stage.reduction == Reduction.MAX else Operation.ADD
        for piece in pieces:
            part = stage
            for axis, cut in zip(stage.reduced, piece, strict=True):
                part = part.part(axis, *cut)
            partial = self._chip.adopt(empty(result.shape, _INT64))
            self._finish([self._job(replace(part, result=partial.broadcast_to(part.shape)))])
            if total:
                target = result if piece is pieces[-1] else total
                merged = Stage(
                    layer=stage.layer, a=total, b=partial, operation=merge, result=target
                )
                self._finish([self._job(merged)])
            total = total or partial

    def _job(self, stage: Stage) -> Job:
        """The vector engine's work on one tile, with the loads so far and its own."""
        operands: dict[str, Any] = {
            name: self._fetch(name, x) for name, x in stage.operands.items()
        }
        tables = {
            slot: (x, self._segments.address(self._chip.fetch(x)))
            for slot, x in stage.tables.items()
        }
        far, near, stores = stage.result, self._chip.place(stage.result), []
        if near is None or far.buffer in self._plan.stored:
            near = near or self._chip.adopt(room_for(far))
            stores = transfer(Store, far.distinct, near.distinct, self._segments)
            self._chip.forget(written=far.buffer)
        vector = vector_steps(replace(stage, result=near, **operands), self._segments, self._config)
        return Job(stage.layer, self._chip.take_loads(), vector, stores, tables)

    def _fetch(
        self,
        name: str,
        view: Tensor,
        reader: Sweep | None = None,
        live: Mapping[int, Length | None] | None = None,
    ) -> Tensor:
        """Bring an operand to the chip. A tile replaces the last; a whole one may serve again."""
        return self._chip.fetch(view, None if view in self._whole else name, reader, live)

    def _finish(self, jobs: list[Job]) -> None:
        """Add jobs that nothing may come between, after any that make their run-time values."""
        for job in jobs:
            for step in (*job.before, *job.vector, *job.after):
                job.words |= {term: self._word(term, job.layer) for term in step.terms.values()}
            job.find_touches(self._config)
        self.jobs += jobs

    def _word(self, term: Term, layer: str) -> Word:
        """The word of memory that holds a run-time term. Its first use adds jobs to fill it."""
        if term not in self._words:
            units, word = self._chip.adopt(empty([1], _INT32)), empty([1], _INT32)
            rounded = Stage(
                layer=layer,
                result=units,
                a=term.scalar.tensor,
                b=term.unit - 1 - term.skipped,
                shift=term.unit.bit_length() - 1,
                rounding=Rounding.FLOOR,
                clamp=(term.least, term.most),
            )
            scaled = Stage(layer=layer, result=word, a=units, multiplier=term.times)
            self._finish([self._job(rounded), self._job(scaled)])
            least, most = sorted((term.least * term.times, term.most * term.times))
            self._words[term] = Word(self._segments.address(word), (least, most))
        return self._words[term]


def _describe(tiler: Tiler, tile: Tile, rank: int, group: Group) -> str:
    """How a stage was cut, as `inspect --program` prints it."""
    sizes = " x ".join(map(str, [size for size in tile[:rank] if size > 1] or [1]))
    count, kind = len(group.bands), "strips" if group.by_channel else "bands"
    words = [f"{count} fused {kind}"] * (count > 1) + [f"tiles of {sizes}"]
    return ", ".join(
        words + ["sums in pieces"] * any(tile[n] < tiler.sizes[n] for n in tiler.summed)
    )
