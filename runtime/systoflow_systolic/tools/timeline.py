"""What the five engines did in each stretch of one program's run."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from systoflow_hw.registers import EVENTS
from systoflow_systolic.driver.records import ProgramRecord

ENGINES = ("load", "weights", "matrix", "vector", "store")
_EVENT_NAMES = [event.name.lower() for event in EVENTS]


class Timeline(NamedTuple):
    """A run cut into stretches of cycles, with what the core did in each."""

    edges: NDArray[np.int64]
    """The cycle at which each stretch starts, and then the end of the last."""
    counts: dict[str, NDArray[np.int64]]
    """By the name of a counter: how much it grew in each stretch."""


def layer_edges(record: ProgramRecord) -> NDArray[np.int64]:
    """Cycle 0, and then the cycle at which each layer ends."""
    return np.cumsum([0, *(stretch.cycles for stretch in record.stretches)])


def timeline(record: ProgramRecord, stretches: int) -> Timeline:
    """At most so many equal stretches if the run was sampled, and otherwise one for each layer."""
    if record.activity is None:
        counters = list(map(vars, record.stretches))
        counts = {name: np.array([c[name] for c in counters]) for name in _EVENT_NAMES}
        return Timeline(layer_edges(record), counts)
    cycles = len(record.activity)
    starts = np.arange(0, cycles, math.ceil(cycles / stretches))
    # `activity` has a word for each cycle, with a bit for each event.
    counts = {
        name: np.add.reduceat(record.activity >> bit & 1, starts, dtype=np.int64)
        for bit, name in enumerate(_EVENT_NAMES)
    }
    return Timeline(np.append(starts, cycles), counts)


def joined_timeline(records: Sequence[ProgramRecord], stretches: int) -> Timeline:
    """Several programs end to end, each with its share of the stretches."""
    lengths = [int(layer_edges(record)[-1]) for record in records]
    total = max(sum(lengths), 1)
    lines = [timeline(r, 1 + stretches * n // total) for r, n in zip(records, lengths, strict=True)]
    edges = np.cumsum(np.concatenate([[0], *(np.diff(line.edges) for line in lines)]))
    counts = {name: np.concatenate([line.counts[name] for line in lines]) for name in _EVENT_NAMES}
    return Timeline(edges, counts)
