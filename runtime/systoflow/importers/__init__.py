"""Model files as graphs."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from systoflow.framework.paths import is_url
from systoflow.importers.model import Model, ModelError, Port

__all__ = ["Model", "ModelError", "Port", "load_model"]

_HEAD_BYTES = 64
_EXPORT = "Export the model to ONNX or TFLite."
_OTHER_FORMATS = {
    b"version https://git-lfs": "a Git LFS pointer, not the model. Fetch it with `git lfs pull`.",
    b"PK\x03\x04": f"a zip archive, such as a PyTorch or Keras checkpoint. {_EXPORT}",
    b"\x89HDF": f"an HDF5 file, such as a Keras model. {_EXPORT}",
    b"\x80\x02": f"a pickle, such as an old PyTorch checkpoint. {_EXPORT}",
    b"GGUF": "a GGUF file. Look for an ONNX or TFLite file of the same model.",
    b"\x1f\x8b": "compressed with gzip. Unpack it first.",
    b"\x93NUMPY": "a NumPy array, not a model. Inputs go after --input.",
    b"<!doctype": "a web page, not a model. Download the raw file.",
    b"<html": "a web page, not a model. Download the raw file.",
}


def load_model(path: str | bytes | os.PathLike[str]) -> Model:
    """Read a TFLite or ONNX file, a saved model, a graph file that holds no variables, or a
    file of a plug-in's format, such as a compiled program.

    `path` may be a URL. Raises `ModelError`, naming the file, if it cannot be used.
    """
    if is_url(name := os.fsdecode(path)):
        from systoflow.importers.fetching import load_from_url

        return load_from_url(name, load_model, model_format)
    path = Path(name)
    try:
        if (kind := model_format(path)) in ("saved model", "graph"):
            from systoflow.importers.native import import_graph_file, import_saved_model

            return import_graph_file(path) if kind == "graph" else import_saved_model(path)
        if kind == "tflite":
            from systoflow.importers.tflite import import_tflite

            return import_tflite(path)
        if kind != "onnx":
            return _plugged_formats()[kind].load(path)
        from systoflow.importers.onnx import import_onnx

        return import_onnx(path)
    except ModelError as error:
        if path.name in str(error):
            raise
        raise ModelError(f"{path}: {error}") from error


def model_files(path: Path) -> Iterator[Path]:
    """The file of a model that loads, and then those of its external data."""
    yield path
    if model_format(path) == "onnx":
        from systoflow.importers.onnx.file import data_files

        yield from data_files(path)
    elif path.is_dir():
        from systoflow.importers.native import saved_model_files

        yield from saved_model_files(path)


def model_format(path: Path) -> str:
    """`"tflite"`, `"onnx"`, `"graph"`, `"saved model"` or a plug-in's, going by contents first."""
    try:
        if path.is_dir():
            return "saved model"
        if path.is_fifo():  # It is read more than once.
            raise ModelError(f"{path} is a pipe. Save the model in a file.")
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
    except OSError as error:
        raise ModelError(f"{path}: {error.strerror}. Give a model's file or folder.") from error
    if head[4:8] == b"TFL3":
        return "tflite"
    if head[30:39] == b"graph.npy":  # The name of a zip archive's first member.
        return "graph"
    if b'"systoflow-saved-model"' in head:
        return "saved model"
    if not head:
        raise ModelError(f"{path} is empty")
    for magic, what in _OTHER_FORMATS.items():
        if head.lstrip().lower().startswith(magic.lower()):
            raise ModelError(f"{path} is {what}")
    if path.name == "saved_model.pb" or (path.suffix.lower() == ".pb" and head[0] == 0x0A):
        raise ModelError(f"{path} is in TensorFlow's own format. {_EXPORT}")
    if path.suffix.lower() != ".onnx" or head[0] != 0x08:
        for name, other in _plugged_formats().items():
            if other.recognises(path, head):
                return name
    # ONNX has no signature, but its writers all begin with the field that holds the IR version.
    if head[0] == 0x08 or path.suffix.lower() == ".onnx":
        return "onnx"
    raise ModelError(f"{path} is neither a TFLite nor an ONNX model: it starts with {head[:8]!r}")


class _Format(Protocol):
    """A module that the entry points `systoflow.formats` name."""

    def recognises(self, path: Path, head: bytes) -> bool: ...
    def load(self, path: Path) -> Model: ...


@functools.cache
def _plugged_formats() -> dict[str, _Format]:
    from importlib.metadata import entry_points

    return {entry.name: entry.load() for entry in entry_points(group="systoflow.formats")}
