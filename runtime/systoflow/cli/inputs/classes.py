"""Reads the names of classes (`--labels`) and each sample's right class (`--truth`)."""

from __future__ import annotations

import codecs
import json
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from systoflow.cli.errors import bad_input
from systoflow.cli.inputs.arrays import read_npy

_NUMBERED = re.compile(r"(\d+)[\s:,]+(.+)")


def _text(path: Path) -> str:
    raw = path.read_bytes()
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return raw.decode("utf-16")
    if b"\0" in raw:
        raise ValueError("it is not a text file. Save it as UTF-8, with one entry a line.")
    try:
        return raw.decode("utf-8-sig")
    except UnicodeDecodeError:
        return raw.decode("cp1252", errors="replace")


def _lines(path: Path) -> dict[int, str]:
    """The lines that are not blank, by their numbers."""
    lines = enumerate(re.split(r"\r\n?|\n", _text(path).rstrip("\x1a")), start=1)
    return {number: line.strip() for number, line in lines if line.strip()}


def read_labels(path: Path) -> list[str]:
    """Class names: one a line, perhaps after its index, or a JSON list or object."""
    with bad_input(path):
        names = _json_labels(path) if path.suffix.lower() == ".json" else [*_lines(path).values()]
        if not names:
            raise ValueError("it holds no labels. Give one name a line.")
    numbered = [match for name in names if (match := _NUMBERED.fullmatch(name))]
    if [int(match[1]) for match in numbered] == list(range(len(names))):
        return [match[2] for match in numbered]
    return names


def _json_labels(path: Path) -> list[str]:
    names = json.loads(_text(path))
    if isinstance(names, dict):
        names = names.get("id2label", names)  # As in a Hugging Face config.json.
    if isinstance(names, dict) and set(names) == set(map(str, range(len(names)))):
        names = [names[str(index)] for index in range(len(names))]
    if not isinstance(names, list):
        raise ValueError('expected a list of names, or an object such as {"0": "cat", "1": "dog"}')
    return [str(name[-1] if isinstance(name, list) and name else name) for name in names]


def read_truth(path: Path, labels: Sequence[str] = ()) -> NDArray[np.int64]:
    """Each sample's class: a .npy of indices or one-hot rows, or an index or a label a line."""
    with bad_input(path):
        if path.suffix.lower() != ".npy":
            classes = [_class(number, line, labels) for number, line in _lines(path).items()]
            return np.array(classes, np.int64)
        truth = read_npy(path)
        is_in_range = truth.dtype.kind in "biuf" and np.all((truth >= 0) & (truth < 1e9))
        if not is_in_range or np.any(truth % 1):
            raise ValueError("expected the classes' indices, which are whole numbers from 0")
        if truth.ndim == 2 and truth.shape[1] > 1 and np.all(truth.sum(axis=1) == 1):
            truth = truth.argmax(axis=1)
        return truth.astype(np.int64).reshape(-1)


def _class(number: int, line: str, labels: Sequence[str]) -> int:
    if line in labels:
        return labels.index(line)
    if index := re.fullmatch(r"(\d{1,9})(\.0*)?", line):
        return int(index[1])
    known = "one of the labels" if labels else "a name, which needs --labels"
    raise ValueError(f"line {number} is {line[:40]!r}; expected a class's index, or {known}")
