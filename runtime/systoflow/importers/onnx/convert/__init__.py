"""For each supported operator, the function that builds it from graph ops."""

from systoflow.importers.onnx.convert import (
    elementwise,
    networks,
    quantized,
    recurrent,
    reductions,
    tensors,
    windows,
)
from systoflow.importers.onnx.convert.table import CONVERTERS, Converter

__all__ = [
    "CONVERTERS",
    "Converter",
    "elementwise",
    "networks",
    "quantized",
    "recurrent",
    "reductions",
    "tensors",
    "windows",
]
