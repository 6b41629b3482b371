"""Writes the job of each tile: its loads, any product, the vector engine's part, and its stores."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from systoflow_hw.config import Config
from systoflow_hw.isa import Operation, Reduction, Rounding, Store
from systoflow_hw.isa.effects import ceil_div
from systoflow_systolic.compiler.emit import weights
from systoflow_systolic.compiler.emit.chip import Chip
from systoflow_systolic.compiler.emit.jobs import Job, Segments, Step, Term, Word
from systoflow_systolic.compiler.emit.sweeps import matrix_step
from systoflow_systolic.compiler.emit.transfers import room_for, transfer
from systoflow_systolic.compiler.emit.vectors import vector_steps
from systoflow_systolic.compiler.ir import Buffer, Length, Stage, Sweep, Tensor
from systoflow_systolic.compiler.ir.tensor import empty
from systoflow_systolic.compiler.plan.forms import Form, form_of, pitches_of
from systoflow_systolic.compiler.plan.uses import data

Box = tuple[tuple[int, int], ...]
"""Where a tile starts and stops along each of some axes."""

_INT32, _INT64 = np.dtype("int32"), np.dtype("int64")


class JobWriter:
    """Adds jobs to `jobs`. Memory gets a copy of the `stored` buffers, even from the chip."""

    def __init__(self, chip: Chip, stored: set[Buffer], segments: Segments, config: Config) -> None:
        self.jobs: list[Job] = []
        self._chip, self._stored, self._segments, self._config = chip, stored, segments, config
        self._words: dict[Term, Word] = {}
        self._uncut: set[Tensor] = set()  # The tensors of the present stage, before it is tiled.

    def add_stage(self, stage: Stage, boxes: Sequence[Box], pieces: Sequence[Box]) -> None:
        """Add a stage in tiles: `boxes` of its results, each of which is summed in `pieces`."""
        self._uncut = set(data(stage))
        kept = [axis for axis in range(len(stage.shape)) if axis not in stage.reduced]
        for box in boxes:
            tile = _within(stage, kept, box)
            if stage.sweep:
                self._add(list(self._product_jobs(tile, stage.sweep, box, pieces)))
            elif len(pieces) > 1:
                self._add_long_reduction(tile, pieces)
            else:
                self.add_pass(tile)
        self._chip.forget_tiles()

    def add_pass(self, stage: Stage) -> None:
        """Add a stage that has no sweep, as one tile."""
        self._add([self._vector_job(stage)])

    def _add_long_reduction(self, stage: Stage, pieces: Sequence[Box]) -> None:
        """Reduce each piece by itself, and merge that into a running total."""
        result, total = stage.result.distinct, None
        merge = Operation.MAXIMUM if stage.reduction == Reduction.MAX else Operation.ADD
        for piece in pieces:
            part = _within(stage, stage.reduced, piece)
            partial = self._chip.adopt(empty(result.shape, _INT64))
            self.add_pass(replace(part, result=partial.broadcast_to(part.shape)))
            if total is None:
                total = partial
            else:
                to = result if piece is pieces[-1] else total
                self.add_pass(
                    Stage(layer=stage.layer, a=total, b=partial, operation=merge, result=to)
                )

    def _product_jobs(
        self, tile: Stage, whole: Sweep, box: Box, pieces: Sequence[Box]
    ) -> Iterator[Job]:
        """The jobs of one tile on the array: one for each piece of its sum, and the last drains it.

        `box` is where the tile lies in the `whole` sweep, whose weights are packed for all its
        outputs.
        """
        assert tile.sweep
        for axis, cut in enumerate(box[:-3]):
            whole = whole.part(axis, *cut)
        for piece in pieces:
            near = self._fetch_sweep(_piece_of(tile.sweep, piece), tile.length)
            form = form_of(near, pitches_of(near, self._config), self._config)
            steps = self._weight_steps(near, form, _piece_of(whole, piece), box[-1], tile.length)
            is_first, is_last = piece is pieces[0], piece is pieces[-1]
            run = weights.terms_run(near, self._config)
            flags = {"clear": int(is_first), "finish": int(is_last)}
            matrix = matrix_step(
                near, form, run, tile.length, self._segments, self._config, **flags
            )
            job = self._vector_job(tile) if is_last else Job(tile.layer, self._chip.take_loads())
            job.before += [*steps, matrix]
            job.is_product, job.is_unfinished = True, not is_last
            yield job

    def _weight_steps(
        self, near: Sweep, form: Form, whole: Sweep, outputs: tuple[int, int], width: Length | None
    ) -> list[Step]:
        """What sends a sweep's weights to the array. They are some `outputs` of the `whole`'s."""
        if near.weights is None:
            return []
        if not near.is_streamed:
            return weights.send(near, width, self._segments, self._config)
        (start, stop), cols = outputs, self._config.cols
        packed = weights.packed_weights(whole, form, self._segments, self._config)
        return weights.stream(packed[start // cols : ceil_div(stop, cols)], width, self._segments)

    def _fetch_sweep(self, sweep: Sweep, width: Length | None) -> Sweep:
        """The sweep with its image, and any weights that are not streamed, brought to the chip."""
        parameter_loads = self._chip.take_loads()
        near: dict[str, Any] = {"image": self._fetch("image", sweep.image, reader=sweep)}
        if sweep.weights and not sweep.is_streamed:
            live = {-2: sweep.depth, -1: width}
            near["weights"] = self._fetch("weights", sweep.weights, live=live)
            if isinstance(sweep.weight_zero, Tensor):
                near["weight_zero"] = self._fetch("weight_zero", sweep.weight_zero)
        self._chip.loads += parameter_loads  # They go last, since the array does not need them.
        return replace(sweep, **near)

    def _vector_job(self, stage: Stage) -> Job:
        """The vector engine's work on one tile, with the loads so far and its own."""
        chip, segments = self._chip, self._segments
        operands: dict[str, Any] = {
            name: self._fetch(name, view) for name, view in stage.operands.items()
        }
        tables = {slot: (x, segments.address(chip.fetch(x))) for slot, x in stage.tables.items()}
        far, near, stores = stage.result, chip.place(stage.result), []
        if near is None or far.buffer in self._stored:
            near = near or chip.adopt(room_for(far))
            stores = transfer(Store, far.distinct, near.distinct, segments)
            chip.forget(far.buffer)
        vector = vector_steps(replace(stage, result=near, **operands), segments, self._config)
        return Job(stage.layer, chip.take_loads(), vector, stores, tables)

    def _fetch(
        self,
        name: str,
        view: Tensor,
        reader: Sweep | None = None,
        live: Mapping[int, Length | None] | None = None,
    ) -> Tensor:
        """Bring an operand to the chip. A tile replaces the last; a whole one may serve again."""
        return self._chip.fetch(view, None if view in self._uncut else name, reader, live)

    def _add(self, jobs: list[Job]) -> None:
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
            rounded_up = Stage(
                layer=layer,
                result=units,
                a=term.scalar.tensor,
                b=term.unit - 1 - term.skipped,
                shift=term.unit.bit_length() - 1,
                rounding=Rounding.FLOOR,
                clamp=(term.least, term.most),
            )
            scaled = Stage(layer=layer, result=word, a=units, multiplier=term.times)
            self._add([self._vector_job(rounded_up), self._vector_job(scaled)])
            least, most = sorted((term.least * term.times, term.most * term.times))
            self._words[term] = Word(self._segments.address(word), (least, most))
        return self._words[term]


def _within(stage: Stage, axes: Iterable[int], box: Box) -> Stage:
    """The part of a stage that lies in a box along these axes."""
    for axis, cut in zip(axes, box, strict=True):
        stage = stage.part(axis, *cut)
    return stage


def _piece_of(sweep: Sweep, piece: Box) -> Sweep:
    """The sweep of those terms of its sum that lie in a box."""
    for axis, cut in enumerate(piece):
        sweep = sweep.piece(axis, *cut)
    return sweep
