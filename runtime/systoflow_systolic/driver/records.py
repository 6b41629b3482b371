"""What the device adds to `RunMetadata.device_records`: one `ProgramRecord` each time one runs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from itertools import pairwise
from typing import cast

import numpy as np
from numpy.typing import NDArray

from systoflow.extend import Layer
from systoflow_hw.config import Config
from systoflow_hw.registers import Register

DEVICE_TYPE = "SYSTOLIC"


@dataclass(frozen=True, kw_only=True)
class Counters:
    """The core's counters over some stretch of time, under the names of their registers."""

    cycles: int = 0
    scratchpad_reads: int = 0
    scratchpad_writes: int = 0
    load_busy: int = 0
    load_stalled: int = 0
    weights_busy: int = 0
    weights_stalled: int = 0
    matrix_busy: int = 0
    matrix_stalled: int = 0
    vector_busy: int = 0
    vector_stalled: int = 0
    store_busy: int = 0
    store_stalled: int = 0
    wait_input: int = 0
    wait_weights: int = 0
    wait_vector: int = 0
    wait_code: int = 0
    bank_conflicts: int = 0
    read_beats: int = 0
    write_beats: int = 0
    weight_vectors: int = 0
    accumulations: int = 0
    sum_vectors: int = 0
    vector_steps: int = 0

    def __add__(self, other: "Counters") -> "Counters":
        return Counters(**{name: count + vars(other)[name] for name, count in vars(self).items()})

    @classmethod
    def between(cls, before: Mapping[Register, int], after: Mapping[Register, int]) -> "Counters":
        """The growth from one reading of the registers to another. Each wraps at 32 bits."""
        registers = {field.name: Register[field.name.upper()] for field in fields(cls)}
        growth = {n: (after.get(r, 0) - before.get(r, 0)) % 2**32 for n, r in registers.items()}
        return cls(**growth)


def split_by_layer(records: Sequence[Mapping[Register, int]]) -> list[Counters]:
    """The growth up to each layer's end, from the running totals there."""
    return [Counters.between(*pair) for pair in pairwise([{}, *records])]


@dataclass(frozen=True, kw_only=True)
class LayerRecord:
    """One layer's share of a run, with that of any activation or bias that was merged into it."""

    node: str
    op: str
    layer: Layer | None
    """The layer of a model file that the node came from."""
    macs: int
    own_read_beats: int
    """Read for it, perhaps far ahead. The counters' `read_beats` are those read while it ran."""
    counted: Counters | None
    """By the RTL. The `fast` back end counts nothing."""
    estimated: Counters
    """By the compiler's cycle model."""

    @property
    def origin(self) -> Layer:
        """The name and op that the user knows it by."""
        return self.layer or Layer(self.node, self.op)

    @property
    def best_known(self) -> Counters:
        return self.counted or self.estimated


@dataclass(frozen=True, kw_only=True)
class ProgramRecord:
    """One run of one program: where it ran, and the counters of each of its layers."""

    device: str
    backend: str
    config: Config
    bandwidth: float
    """Of the memory, in beats a cycle."""
    layers: tuple[LayerRecord, ...]
    """In the order in which they ended."""
    stretches: tuple[Counters, ...]
    """The counters' growth from one layer's end to the next's. On `fast` they are estimates."""
    bytes_sent: int
    times: tuple[float, float, float, float]
    """By `time.perf_counter`: when it began to be sent, started, ended, and had been read."""
    activity: NDArray[np.uint32] | None = None
    """In a traced step on the RTL, the core's `activity` output in each cycle."""

    @property
    def cycles(self) -> int | None:
        """As counted by the RTL, from start to done."""
        if self.backend == "fast":
            return None
        return sum(layer.counted.cycles for layer in self.layers if layer.counted)

    @property
    def estimated_cycles(self) -> int:
        return sum(layer.estimated.cycles for layer in self.layers)

    @property
    def seconds(self) -> float:
        """How long the host waited for the core, or for its simulation."""
        return self.times[2] - self.times[1]


def array_records(records: Iterable[object]) -> list[ProgramRecord]:
    """Those of a step's `device_records` that are the array's. Other devices add their own."""
    # By name, since a record from another task of a cluster arrives as a plain namespace.
    mark = f"/device:{DEVICE_TYPE}:"
    return [cast(ProgramRecord, x) for x in records if mark in str(getattr(x, "device", ""))]
