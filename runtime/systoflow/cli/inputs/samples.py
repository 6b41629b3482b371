"""A model's samples: a value for each of its inputs in each of its runs."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from systoflow.cli.inputs.conversion import Preprocessing
from systoflow.cli.terminal import shape_text
from systoflow.framework import Array, Tensor
from systoflow.importers import model_files
from systoflow.importers.model import Model, Port, check_size

_USUAL_SIDE, _USUAL_LENGTH = 224, 16  # Stand in for the open sizes of images and of sequences.


@dataclass(frozen=True)
class Piece:
    """One input's value for one run. Pictures stay 8-bit until then, at a quarter of the size."""

    source: str
    value: Callable[[], Array]
    shape: tuple[int, ...]

    @classmethod
    def holding(cls, source: str, value: Array) -> Piece:
        """The piece whose value is at hand."""
        return cls(source, value.view, value.shape)


@dataclass(frozen=True)
class Samples:
    """The runs of a model. Every file has been read and checked."""

    model: Model
    pieces: dict[str, list[Piece]]
    """By the name of the input, with one piece a run."""
    notes: tuple[str, ...] = ()
    """What was converted, for the user to see."""
    files: tuple[Path, ...] = ()
    doubts: tuple[str, ...] = ()
    """Why the model's answers to them would mean nothing: NaN, or values on another scale."""
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    """What the flags did to them."""

    @classmethod
    def of(cls, model: Model, source: str, values: Mapping[str, Iterable[Array]]) -> Samples:
        """Samples that are at hand: for each input's name, its value in each run."""
        pieces = {name: [Piece.holding(source, x) for x in runs] for name, runs in values.items()}
        return cls(model, pieces)

    def __len__(self) -> int:
        return max(map(len, self.pieces.values()), default=1)

    def values(self, run: int) -> dict[str, Array]:
        """A run's values, by the names of the inputs."""
        return {name: pieces[run].value() for name, pieces in self.pieces.items()}

    def feed(self, run: int) -> dict[Tensor, Array]:
        """A run's `feed_dict`."""
        return {self.model.input(name).tensor: value for name, value in self.values(run).items()}

    def shapes(self) -> dict[tuple[tuple[int, ...], ...], int]:
        """Each combination of the inputs' shapes, with a run that has it."""
        pieces = [self.pieces[port.name] for port in self.model.inputs]
        return {tuple(each[run].shape for each in pieces): run for run in range(len(self))}

    def source(self, run: int) -> str:
        """Where a run's first input came from."""
        return next((pieces[run].source for pieces in self.pieces.values()), "no input")

    @property
    def count(self) -> int:
        """One a run; or, where the model leaves the batch open, one a row."""
        is_open = any(port.shape and port.shape[0] is None for port in self.model.inputs[:1])
        return len(self.sources()) if is_open else len(self)

    def sources(self) -> list[str]:
        """A name for each row of the batches, such as `cat.jpg` or `inputs.npy[3]`."""
        files = [self.source(run) for run in range(len(self)) for _ in range(self._rows(run))]
        totals, seen = Counter(files), defaultdict[str, Iterator[int]](itertools.count)
        return [f"{file}[{next(seen[file])}]" if totals[file] > 1 else file for file in files]

    def files_read(self) -> Iterator[Path]:
        """The samples' files and the model's."""
        return itertools.chain(self.files, model_files(self.model.path))

    def _rows(self, run: int) -> int:
        """A run's batch: its first axis, if the first input and the first output share that."""
        ends = [port.shape or () for port in (*self.model.inputs[:1], *self.model.outputs[:1])]
        if len(ends) < 2 or len(ends[0]) < 2 or ends[0][:1] != ends[1][:1]:
            return 1
        return self.pieces[self.model.inputs[0].name][run].shape[0]


def stand_in_samples(model: Model, count: int = 1) -> Samples:
    """Seeded random samples, for commands that can do without real ones."""
    random = np.random.default_rng(0)
    notes = {}

    def piece(port: Port) -> Piece:
        sizes = port.shape or ()
        usual = _USUAL_SIDE if len(sizes) >= 4 else _USUAL_LENGTH
        shape = [(usual if axis else 1) if n is None else n for axis, n in enumerate(sizes)]
        check_size(f"input {port.name!r}", shape, port.dtype)
        if None in sizes[1:] or port.shape is None:
            notes[port] = f"{port.name}: taken as {shape_text(shape)}; --input gives its real size"
        if port.dtype.kind == "f":
            value = random.standard_normal(shape, np.float32)
        elif port.dtype.name in ("int8", "uint8"):
            value = random.integers(256, size=shape, dtype=np.uint8).view(port.dtype)
        else:  # Indices and masks, for which one is nearly always valid.
            value = np.ones(shape, port.dtype)
        return Piece.holding("a random input", np.asarray(value, port.dtype))

    pieces = {port.name: [piece(port) for _ in range(count)] for port in model.inputs}
    return Samples(model, pieces, tuple(notes.values()))
