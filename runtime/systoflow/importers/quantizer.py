"""Drives onnxruntime's static quantiser, with the settings that suit the array."""

from __future__ import annotations

import contextlib
import io
import logging
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import onnx
import onnx.version_converter
import onnxruntime
from numpy.typing import NDArray
from onnxruntime import quantization

from systoflow.importers.onnx.file import by_layer_name, inline_functions

_FIRST_PER_CHANNEL_OPSET = 13

# What the array runs, and what may stand between such layers. Softmax and normalisation would
# lose accuracy for nothing, since they stay on the CPU.
_QUANTIZED_OPS = (
    *("Conv", "Gemm", "MatMul", "Add", "Sub", "Mul"),
    *("MaxPool", "AveragePool", "GlobalAveragePool", "ReduceMean"),
    *("Relu", "Clip", "LeakyRelu", "Sigmoid", "Tanh", "HardSigmoid", "HardSwish"),
    *("Concat", "Flatten", "Pad", "Reshape", "Squeeze", "Transpose", "Unsqueeze"),
)


class _Feeds:
    """The quantiser takes any object with `get_next`."""

    def __init__(self, feeds: Iterator[Mapping[str, NDArray[Any]]]) -> None:
        self._feeds = feeds

    def get_next(self) -> Mapping[str, NDArray[Any]] | None:
        return next(self._feeds, None)


def quantize_onnx(
    path: Path,
    feeds: Iterator[Mapping[str, NDArray[Any]]],
    keep_float: Collection[str],
    folder: Path,
) -> Path:
    """Calibrate the float model at `path` on `feeds`, and write it into `folder` as QDQ."""
    simplified, result = folder / "float.onnx", folder / "quantized.onnx"
    model = inline_functions(onnx.load(path))
    layers = by_layer_name(model.graph.node)
    for name, node in layers.items():
        node.name = name
    with _quietly():
        _simplify(_per_channel_capable(model), simplified)
        quantization.quantize_static(
            simplified,
            result,
            _Feeds(feeds),
            quant_format=quantization.QuantFormat.QDQ,
            op_types_to_quantize=list(_QUANTIZED_OPS),
            per_channel=True,
            activation_type=quantization.QuantType.QInt8,
            weight_type=quantization.QuantType.QInt8,
            nodes_to_exclude=_heirs(keep_float, layers, simplified),
        )
    return result


def _heirs(kept: Collection[str], layers: Mapping[str, onnx.NodeProto], path: Path) -> list[str]:
    """The nodes at `path` that do the work of the `kept` layers, which may have been fused.

    A fused node has the result of the last layer in it, and the name of the first, or more.
    """
    if not kept:
        return []
    results = {result for name in kept for result in layers[name].output if result}
    stems = tuple(f"{name}/" for name in kept)
    return [
        node.name
        for node in onnx.load(path).graph.node
        if node.name in kept
        or (node.name not in layers and node.name.startswith(stems))
        or not results.isdisjoint(node.output)
    ]


def _per_channel_capable(model: onnx.ModelProto) -> onnx.ModelProto:
    opset = max(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
    if opset >= _FIRST_PER_CHANNEL_OPSET:
        return model
    return onnx.version_converter.convert_version(model, _FIRST_PER_CHANNEL_OPSET)


def _simplify(model: onnx.ModelProto, path: Path) -> None:
    """Fold constants, and batch normalisation into convolutions. This level adds no custom ops."""
    # Old exporters list the weights as inputs too, and then nothing can be folded into them.
    weights = {initializer.name for initializer in model.graph.initializer}
    for value in [value for value in model.graph.input if value.name in weights]:
        model.graph.input.remove(value)
    model.ir_version = max(model.ir_version, 7)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(path)
    onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Hold back the quantiser's advice, which is about using it by hand."""
    onnxruntime.set_default_logger_severity(3)
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            yield
    finally:
        logging.disable(before)
