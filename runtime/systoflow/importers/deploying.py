"""From a trained graph to the accelerator: `quantize_model` and `export_onnx`."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from systoflow.client.session import Session
from systoflow.client.storage.freezing import variables_of
from systoflow.framework import Array, Tensor, TensorLike, are_compatible, format_shape, nest
from systoflow.framework.atomic import write_atomically
from systoflow.framework.dtypes import to_array
from systoflow.importers.model import Model, ModelError, Port
from systoflow.importers.selection import select_layers
from systoflow.passes.extract import extract

Tensors: TypeAlias = TensorLike | Iterable[TensorLike] | Mapping[str, TensorLike]
Batch: TypeAlias = ArrayLike | Mapping[str, ArrayLike] | Mapping[Tensor, ArrayLike]


def quantize_model(
    model: Model | Session,
    calibration: Batch | Iterable[Batch],
    *,
    inputs: Tensors | None = None,
    outputs: Tensors | None = None,
    keep_float: str | Iterable[str] = (),
    force: bool = False,
) -> Model:
    """An int8 copy of a float model, made as `systoflow quantize` makes it.

    `model` is what `load_model` gave, or a session with the `inputs` and `outputs` of a graph that
    it has trained. `calibration` is an array of typical samples, a dict of such arrays by input,
    or any iterable of either. `keep_float` names layers to leave out, by name, pattern or op.

    Raises `ModelError` if quantising ruins an output, unless `force` is set.
    """
    from systoflow.importers.quantizer import Quantized

    model = _as_model(model, inputs, outputs)
    if model.is_quantized:
        raise ModelError("the model is quantised already. Give the float one that it came from.")
    kept = select_layers(model, nest.as_list(keep_float))
    is_one = isinstance(calibration, Mapping) or hasattr(calibration, "__array__")
    batches = [calibration] if is_one or not isinstance(calibration, Iterable) else calibration
    result = Quantized(model, (feed for each in batches for feed in _feeds(model, each)), kept)
    if moved := result.ruined or [name for name, x in result.changes.items() if x.is_large]:
        layers = ", ".join(repr(layer.name) for layer in result.costliest_layers())
        message = (
            f"quantising {'ruins' if result.ruined else 'moves'} the output {moved[0]!r}, with an "
            f"error of {result.changes[moved[0]].error or 0:.0%}. Check that the calibration data "
            f"is scaled as the model expects, or keep_float the layers that cost most: {layers}."
        )
        if result.ruined and not force:
            raise ModelError(f"{message} force=True gives the model as it is.")
        warnings.warn(message, stacklevel=2)
    return result.model


def export_onnx(
    model: Model | Session,
    path: str | os.PathLike[str],
    *,
    inputs: Tensors | None = None,
    outputs: Tensors | None = None,
) -> None:
    """Write a float or a quantised model as a standard ONNX file, atomically. It may be a URL.

    `model` is given as for `quantize_model`. Raises `ModelError`, naming the node, for an op that
    cannot be written.
    """
    from systoflow.importers.onnx.export import to_onnx

    proto = to_onnx(_as_model(model, inputs, outputs))
    write_atomically(path, proto.SerializeToString())


def _as_model(model: Model | Session, inputs: Tensors | None, outputs: Tensors | None) -> Model:
    from systoflow.importers.native import frozen_model

    if isinstance(model, Model) and inputs is None and outputs is None:
        return model
    if not isinstance(model, Session) or inputs is None or outputs is None:
        raise TypeError("give a model from load_model, or a session with inputs= and outputs=")
    feeds, results = _by_name(inputs), _by_name(outputs)
    names = variables_of(extract(list(feeds.values()), list(results.values()), []))
    values = model.run({name: f"{name}:0" for name in names})
    return frozen_model(feeds, results, values, Path("model"))


def _by_name(tensors: Tensors) -> dict[str, Tensor]:
    if isinstance(tensors, Mapping):
        return {name: x.as_tensor() for name, x in tensors.items()}
    listed = [x.as_tensor() for x in nest.as_list(tensors)]
    return {x.name if x.value_index else x.op.name: x for x in listed}


def _feeds(model: Model, batch: object) -> Iterator[list[Array]]:
    """One batch of the calibration data, as runs of the size that the model takes."""
    if not isinstance(batch, Mapping):
        if len(model.inputs) != 1:
            raise ValueError(f"the model has {len(model.inputs)} inputs: calibrate it with dicts")
        batch = {model.inputs[0].name: batch}
    given = {model.input(getattr(key, "name", key)).name: value for key, value in batch.items()}
    if missing := [port.name for port in model.inputs if port.name not in given]:
        raise ValueError(f"the calibration data has no values for the input {missing[0]!r}")
    columns = [_runs(port, given[port.name]) for port in model.inputs]
    count = max(map(len, columns))
    if {len(column) for column in columns} - {1, count}:
        raise ValueError("the calibration data has different numbers of samples for its inputs")
    for run in range(count):
        yield [column[run % len(column)] for column in columns]


def _runs(port: Port, values: object) -> list[Array]:
    """Cut an input's calibration data into arrays of the shape that the input takes."""
    array, shape = to_array(values, port.tensor.dtype), port.shape
    if shape is None or are_compatible(array.shape, shape):
        return [array]
    if shape and shape[0] in (1, None) and are_compatible(array.shape, shape[1:]):
        return [array[None]]
    if are_compatible(array.shape[1:], shape):
        return list(array)
    if shape and (size := shape[0]) and are_compatible(array.shape[1:], shape[1:]) and len(array):
        # A last batch that is short is filled up with samples that have been seen.
        starts = range(0, len(array), size)
        return [
            np.resize(array[start : start + size], (size, *array.shape[1:])) for start in starts
        ]
    raise ValueError(
        f"the input {port.name!r} has shape {format_shape(shape)}, but its calibration data has "
        f"shape {array.shape}"
    )
