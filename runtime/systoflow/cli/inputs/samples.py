"""Turns the files named on a command line into feeds, one for each run of a model."""

from __future__ import annotations

import functools
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from systoflow.cli.errors import BadInput, bad_input
from systoflow.cli.inputs import arrays
from systoflow.cli.inputs.convert import Array, Conversion, Converter, shape_text, takes_reals
from systoflow.importers import model_files
from systoflow.importers.model import Model, Port, check_size

if TYPE_CHECKING:
    from systoflow.framework import Tensor

_PICTURES = (".png", ".jpg", ".jpeg", ".bmp", ".webp")
_RAW = (".bin", ".raw")
_SUFFIXES = (".npy", ".npz", ".pb", *_RAW, *_PICTURES)
_USUAL_SIDE, _USUAL_LENGTH = 224, 16  # Stand in for the open sizes of images and of sequences.
_FORMATS = ".npy, .npz, .pb, .bin, .png or .jpg"


@dataclass(frozen=True)
class Piece:
    """One input's value for one run. Pictures stay 8-bit until then, at a quarter of the size."""

    source: str
    value: Callable[[], Array]
    shape: tuple[int, ...]

    @classmethod
    def holding(cls, source: str, value: Array) -> Piece:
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
        # The first axis is a batch if the first input and the first output have it in common.
        ends = [port.shape or () for port in (*self.model.inputs[:1], *self.model.outputs[:1])]
        if len(ends) < 2 or len(ends[0]) < 2 or ends[0][:1] != ends[1][:1]:
            return 1
        return self.pieces[self.model.inputs[0].name][run].shape[0]


def read_samples(model: Model, groups: Sequence[Sequence[str]], flags: Conversion) -> Samples:
    """Read the files that follow each `--input`. Any of them may start with `NAME=`."""
    if (flags.mean or flags.std) and not any(map(takes_reals, model.inputs)):
        raise BadInput(
            f"--mean and --std cannot apply: {model.path.name} takes only integers with no scale. "
            "Leave them out."
        )
    reader = _Reader(model, flags)
    named = [each for group in groups for each in _by_input(model, group)]
    unnamed = [port for port in model.inputs if port not in [port for port, _ in named]]
    # Without names, as many groups as there are inputs go to them in order.
    by_order = iter(unnamed if len(unnamed) == sum(port is None for port, _ in named) else ())
    for port, names in named:
        in_order = next(by_order, None) if port is None else None
        fallback = unnamed[0] if len(unnamed) == 1 else in_order
        for path in (path for name in names for path in reader.files(Path(name))):
            with bad_input(path):
                reader.read(path, port, fallback)
    return reader.finish()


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


def _by_input(model: Model, words: Sequence[str]) -> list[tuple[Port | None, list[str]]]:
    """The files in `words`, each with the input that was last named before it, if any."""
    longest_first = sorted(model.inputs, key=lambda port: -len(port.name))
    groups: list[tuple[Port | None, list[str]]] = []
    for word in words:
        if port := next((p for p in longest_first if word.startswith(f"{p.name}=")), None):
            groups.append((port, [str(Path(word.removeprefix(f"{port.name}=")).expanduser())]))
            continue
        if "=" in word and not Path(word).exists():
            with bad_input():
                model.input(word.partition("=")[0])
        groups = groups or [(None, [])]
        groups[-1][1].append(word)
    return groups


def _natural_order(path: Path) -> list[tuple[str, int]]:
    """Sorts 2.png before 10.png."""
    return [(text, int(digits or -1)) for text, digits in re.findall(r"(\D*)(\d*)", str(path))]


class _Reader:
    def __init__(self, model: Model, flags: Conversion) -> None:
        self._model, self._flags = model, flags
        self._pieces: dict[str, list[Piece]] = {port.name: [] for port in model.inputs}
        self._notes: dict[str, dict[Path, None]] = defaultdict(dict)
        self._read: list[Path] = []

    def files(self, path: Path) -> Iterator[Path]:
        """A file itself, or the files in and under a folder."""
        if not path.is_dir():
            yield path
            return
        found = False
        for file in sorted(path.rglob("*"), key=_natural_order):
            if file.is_dir() or any(part[0] == "." for part in file.relative_to(path).parts):
                continue
            # ONNX's test data keeps the expected outputs beside the inputs.
            if file.suffix.lower() not in _SUFFIXES or file.match("output_*.pb"):
                self._note(file, "skipped, as not an input")
                continue
            found = True
            yield file
        if not found:
            raise BadInput(f"{path} holds no {_FORMATS} file")

    def read(self, path: Path, port: Port | None, fallback: Port | None) -> None:
        """Read one file, for `port` if given, else for the inputs it names, else for `fallback`."""
        self._read.append(path)
        suffix = path.suffix.lower()
        with path.open("rb") as file:
            head = file.read(32)
        if not head:
            raise ValueError("the file is empty")
        if head.startswith(b"version https://git-lfs"):
            raise ValueError("it is a Git LFS pointer, not the data. Fetch it with `git lfs pull`.")
        if suffix == ".npz":
            self._read_npz(path, port, fallback)
        elif suffix == ".pb":
            name, array = arrays.read_pb(path)
            named = self._model.input(name) if name in self._pieces else None
            self._add(path, self._chosen(port or named or fallback), array)
        elif suffix == ".npy":
            self._add(path, self._chosen(port or fallback), arrays.read_npy(path))
        elif suffix in _RAW:
            self._read_raw(path, self._chosen(port or fallback))
        elif suffix in _PICTURES:
            self._read_picture(path, self._chosen(port or fallback))
        else:
            raise ValueError(f"its name does not tell its format. Give a {_FORMATS} file.")

    def finish(self) -> Samples:
        for port in (ports := self._model.inputs):
            if not self._pieces[port.name]:
                name = f"{port.name}=" if len(self._pieces) > 1 else ""
                raise BadInput(
                    f"nothing was given for input {port.name!r}, which takes {port.dtype} "
                    f"{shape_text(port.shape)}. Add --input {name}FILE."
                )
        counts = {name: len(pieces) for name, pieces in self._pieces.items()}
        if len(set(counts.values())) > 1:
            listed = ", ".join(f"{count} for {name!r}" for name, count in counts.items())
            raise BadInput(f"every input needs the same number of samples, but there are {listed}")
        notes = []
        for text, (first, *others) in self._notes.items():
            notes.append(f"{first}{f' and {len(others)} more' if others else ''}: {text}")
        if self._flags.batch and all(p.shape is None or p.shape[:1] != (None,) for p in ports):
            notes.append("--batch changes nothing: the model does not leave its batch open")
        return Samples(self._model, self._pieces, tuple(notes), tuple(self._read))

    def _note(self, path: Path, text: str) -> None:
        self._notes[text][path] = None

    def _converter(self, path: Path, port: Port) -> Converter:
        return Converter(port, self._flags, functools.partial(self._note, path))

    def _chosen(self, port: Port | None) -> Port:
        if port is None:
            names = ", ".join(map(repr, self._pieces)) or "none"
            raise ValueError(f"say which input it is for, as --input NAME=FILE. They are: {names}")
        return port

    def _add(self, path: Path, port: Port, array: Array) -> None:
        for value in self._converter(path, port).feeds(array):
            self._pieces[port.name].append(Piece.holding(path.name, value))

    def _read_npz(self, path: Path, port: Port | None, fallback: Port | None) -> None:
        names = arrays.npz_names(path)
        wanted = [port] if port else self._model.inputs
        chosen = {each.name: each for each in wanted if each.name in names}
        if not chosen and len(names) == 1:
            chosen = {names[0]: self._chosen(port or fallback)}
        if not chosen:
            raise ValueError(
                f"it holds the arrays {names}, and none is named as an input of the model: "
                f"{[each.name for each in wanted]}. Save them under the inputs' names."
            )
        for name, each in chosen.items():
            self._add(path, each, arrays.read_npz(path, name))
        if port is None and (unused := [name for name in names if name not in chosen]):
            self._note(path, f"left out the arrays {unused}, which name no input")

    def _read_raw(self, path: Path, port: Port) -> None:
        dtype = np.dtype(self._flags.raw_type or port.dtype)
        array = arrays.read_raw(path, dtype, self._converter(path, port).raw_shape())
        if self._flags.raw_type is None:
            if self._flags.integers == "shifted" and dtype.itemsize == 1:
                raise ValueError("--integers shifted needs --raw-type, the type that it holds")
            self._note(path, f"read as the input's own type, {dtype}; --raw-type gives another")
        self._add(path, port, array)

    def _read_picture(self, path: Path, port: Port) -> None:
        from systoflow.cli.inputs.pictures import read_picture

        converter = self._converter(path, port)
        pixels = read_picture(path, *converter.picture_shape(), self._flags.resize, converter.note)
        shape = converter.picture_feed(pixels).shape
        if port.shape and port.shape[0] not in (None, shape[0]):
            raise ValueError(f"the model takes {port.shape[0]} pictures at once. Use a .npy file.")
        if (self._flags.batch or 1) > 1:
            converter.note("is a run of its own, since --batch only splits arrays")
        value = functools.partial(converter.picture_feed, pixels)
        self._pieces[port.name].append(Piece(path.name, value, shape))
