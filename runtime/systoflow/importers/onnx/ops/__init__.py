"""The graph ops that ONNX needs and TensorFlow lacks. Importing this defines and lowers them."""

from systoflow.importers.onnx import lowering
from systoflow.importers.onnx.ops import layers, quantization, recurrent, resize, shapes, slicing

__all__ = ["layers", "lowering", "quantization", "recurrent", "resize", "shapes", "slicing"]
