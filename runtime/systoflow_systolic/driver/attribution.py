"""Shares a run's counters out among its layers, whose work may be interleaved.

The core stores its counters as each layer ends, and a stretch between two such marks can hold work
of many layers: all the bands of a fused group, for one. But each queue runs in order, so the count
of an engine's work at a mark tells just which of its instructions have run by then.
"""

import math
from collections.abc import Sequence
from dataclasses import fields

import numpy as np
from numpy.typing import NDArray

from systoflow_hw.config import Config
from systoflow_hw.isa import Instruction, Load, Matrix, Profile, Store, Vector, Weights
from systoflow_hw.isa.effects import ceil_div
from systoflow_systolic.driver.records import Counters
from systoflow_systolic.program.compiled import Entry

Shares = NDArray[np.float64]
"""(stretch, layer). Each row adds up to 1."""

_NAMES = [field.name for field in fields(Counters)]
_CLOCKS = "matrix_busy", "weight_vectors", "vector_steps", "write_beats"
_WAITS = "wait_input", "wait_weights", "wait_vector", "wait_code"


class Attribution:
    """A layer gets the cycles in which the array worked on it, and a share of those between.

    Waits for weights go by the weights that each layer took in the stretch, and the array's other
    idle cycles by each layer's steps of the vector engine. A count that no engine's order explains
    goes with the cycles.
    """

    def __init__(self, entry: Entry, config: Config) -> None:
        self._layers = len(entry.sections)
        ops = [op for queue in entry.queues().values() for op in queue] if self._layers > 1 else []
        self._owners = np.array(entry.owners[: len(ops)], int)
        self._work = np.array([_work(op, config) for op in ops], float).reshape(-1, len(_CLOCKS))
        self._reads = np.array([_beats_read(op, config) for op in ops], float)
        self._may_shrink = np.array([bool(op.plus) for op in ops], bool)

    def shared(self, stretches: Sequence[Counters]) -> list[Counters]:
        """Each layer's counters, from their growth between marks. The totals stay exact."""
        if self._layers <= 1:
            return list(stretches)
        grown = {name: np.array([vars(x)[name] for x in stretches]) for name in _NAMES}
        busy, weights, steps, stores = (self._shares(n, grown[x]) for n, x in enumerate(_CLOCKS))

        def by(shares: Shares, *names: str) -> NDArray[np.float64]:
            return np.asarray(np.sum([grown[name] for name in names], axis=0)[:, None] * shares)

        other_cycles = grown["cycles"] - grown["matrix_busy"] - grown["wait_weights"]
        cycles = by(busy, "matrix_busy") + by(weights, "wait_weights")
        cycles = _normalized(cycles + other_cycles.clip(0)[:, None] * steps)
        # Reads run far ahead, so a layer gets those that its cycles had room for.
        reads = by(cycles, "read_beats", "write_beats") - by(stores, "write_beats")
        shares = dict.fromkeys(_NAMES, cycles) | dict.fromkeys((*_WAITS, "vector_steps"), steps)
        shares |= dict.fromkeys(("matrix_busy", "accumulations"), busy)
        shares |= dict.fromkeys(("weight_vectors", "wait_weights"), weights)
        shares |= {"write_beats": stores, "read_beats": _normalized(reads.clip(0))}
        columns = {name: _rounded(grown[name] @ shares[name]) for name in _NAMES}
        columns["matrix_stalled"] = np.sum([columns[name] for name in _WAITS], axis=0)
        rows = np.transpose(list(columns.values())).tolist()
        return [Counters(**dict(zip(columns, row, strict=True))) for row in rows]

    def own_reads(self, stretches: Sequence[Counters]) -> list[int]:
        """The beats read for each layer, however far ahead of it. The total stays exact.

        Those of the instructions themselves are shared in proportion.
        """
        total = sum(stretch.read_beats for stretch in stretches)
        if self._layers <= 1:
            return [total] * self._layers
        own = np.bincount(self._owners, self._done(self._reads, total), self._layers)
        shares = own / own.sum() if own.any() else np.full(self._layers, 1 / self._layers)
        return list(map(int, _rounded(total * shares)))

    def _done(self, work: NDArray[np.float64], total: int) -> NDArray[np.float64]:
        """Each instruction's work in a run. Run-time counts explain what was not done."""
        work = work.copy()
        if most := work[self._may_shrink].sum():
            work[self._may_shrink] *= max(1 - (work.sum() - total) / most, 0)
        return work

    def _shares(self, clock: int, grown: NDArray[np.int64]) -> Shares:
        """Whose work an engine did in each stretch, in which its count grew by so much."""
        marks = np.cumsum(grown)
        work = self._done(self._work[:, clock], marks[-1])
        ends, done = np.cumsum(work), np.zeros((len(grown), self._layers))
        # Between any two of these edges, one instruction ran in one stretch.
        edges = np.union1d([0, *ends], marks)
        edges = edges[edges <= min(ends[-1], marks[-1])]
        stretch, instruction = (np.searchsorted(x, edges[1:]) for x in (marks, ends))
        np.add.at(done, (stretch, self._owners[instruction]), np.diff(edges))
        return _normalized(done)


def _work(op: Instruction, config: Config) -> tuple[int, int, int, int]:
    """What an instruction adds to each of `_CLOCKS`."""
    if isinstance(op, Matrix):
        tiles = op.blocks * math.prod(op.kernel) * op.chunks
        return tiles * op.slots << op.wide, -op.cost(config).weights, 0, 0
    if isinstance(op, Vector):
        others = math.prod(n for loop, n in enumerate(op.counts) if loop != op.across)
        return 0, 0, others * ceil_div(op.counts[op.across], config.lanes), 0
    return 0, 0, 0, op.cost(config).beats if isinstance(op, Store | Profile) else 0


def _beats_read(op: Instruction, config: Config) -> int:
    return op.cost(config).beats if isinstance(op, Load | Weights) else 0


def _normalized(amounts: NDArray[np.float64]) -> Shares:
    """A stretch in which nothing was done is that of the layer which ends it."""
    totals = amounts.sum(axis=1, keepdims=True)
    return np.asarray(np.divide(amounts, totals, out=np.eye(len(amounts)), where=totals > 0))


def _rounded(amounts: NDArray[np.float64]) -> NDArray[np.int64]:
    """Whole numbers with the same sum."""
    return np.diff(np.rint(np.cumsum(amounts)), prepend=0).astype(np.int64)
