"""Signatures: the names under which a saved model's users know its inputs and outputs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from types import SimpleNamespace

from systoflow.framework import DType, Graph, Tensor, TensorLike, TensorShape, get_default_graph

__all__ = [
    "build_signature_def",
    "build_tensor_info",
    "classification_signature_def",
    "get_tensor_from_tensor_info",
    "predict_signature_def",
    "regression_signature_def",
]


class tag_constants:
    """The usual tags, which tell a saved model's graphs apart."""

    SERVING = "serve"
    TRAINING = "train"


class signature_constants:
    """The usual names of signatures, of their methods, and of their inputs and outputs."""

    DEFAULT_SERVING_SIGNATURE_DEF_KEY = "serving_default"
    PREDICT_METHOD_NAME = "tensorflow/serving/predict"
    CLASSIFY_METHOD_NAME = "tensorflow/serving/classify"
    REGRESS_METHOD_NAME = "tensorflow/serving/regress"
    PREDICT_INPUTS = CLASSIFY_INPUTS = REGRESS_INPUTS = "inputs"
    PREDICT_OUTPUTS = REGRESS_OUTPUTS = "outputs"
    CLASSIFY_OUTPUT_CLASSES = "classes"
    CLASSIFY_OUTPUT_SCORES = "scores"


class StoredShape(TensorShape):
    """A shape that can also be read as TensorFlow's message is."""

    @property
    def dim(self) -> list[SimpleNamespace]:
        """An object for each axis, whose `size` is -1 if it is unknown."""
        return [SimpleNamespace(size=-1 if size is None else size) for size in self.sizes or ()]


@dataclass(frozen=True)
class TensorInfo:
    """A tensor of a saved graph. `name` can be fed and fetched once the graph is loaded."""

    name: str
    dtype: DType
    tensor_shape: StoredShape


@dataclass(frozen=True)
class SignatureDef:
    """One way to call a saved model."""

    inputs: Mapping[str, TensorInfo]
    outputs: Mapping[str, TensorInfo]
    method_name: str


def build_tensor_info(tensor: TensorLike) -> TensorInfo:
    """The name, type and shape of a tensor or a variable."""
    if not isinstance(tensor, TensorLike):
        raise TypeError(f"a signature holds tensors, got {tensor!r:.80}")
    value = tensor.as_tensor()
    return TensorInfo(value.name, value.dtype, StoredShape(value.shape))


def get_tensor_from_tensor_info(
    tensor_info: TensorInfo, graph: Graph | None = None, import_scope: str | None = None
) -> Tensor:
    """The tensor that `tensor_info` describes, in `graph` or the default one."""
    name = f"{import_scope}/{tensor_info.name}" if import_scope else tensor_info.name
    return (graph or get_default_graph()).get_tensor_by_name(name)


def build_signature_def(
    inputs: Mapping[str, TensorInfo] | None = None,
    outputs: Mapping[str, TensorInfo] | None = None,
    method_name: str | None = None,
) -> SignatureDef:
    """A signature, from the results of `build_tensor_info` by name."""
    inputs, outputs = dict(inputs or {}), dict(outputs or {})
    for key, info in (*inputs.items(), *outputs.items()):
        if not (isinstance(key, str) and isinstance(info, TensorInfo)):
            raise TypeError(
                f"a signature needs names and results of build_tensor_info, got {key!r}: {info!r}"
            )
    return SignatureDef(inputs, outputs, method_name or "")


def predict_signature_def(
    inputs: Mapping[str, TensorLike], outputs: Mapping[str, TensorLike]
) -> SignatureDef:
    """A signature, from tensors by name."""
    return _signature(inputs, outputs, signature_constants.PREDICT_METHOD_NAME)


def classification_signature_def(
    examples: TensorLike, classes: TensorLike | None, scores: TensorLike | None
) -> SignatureDef:
    """A signature from "inputs" to "classes" and "scores", one of which may be None."""
    given = {"classes": classes, "scores": scores}
    outputs = {key: tensor for key, tensor in given.items() if tensor is not None}
    return _signature({"inputs": examples}, outputs, signature_constants.CLASSIFY_METHOD_NAME)


def regression_signature_def(examples: TensorLike, predictions: TensorLike) -> SignatureDef:
    """A signature from "inputs" to "outputs"."""
    method = signature_constants.REGRESS_METHOD_NAME
    return _signature({"inputs": examples}, {"outputs": predictions}, method)


def _signature(
    inputs: Mapping[str, TensorLike], outputs: Mapping[str, TensorLike], method: str
) -> SignatureDef:
    def described(tensors: Mapping[str, TensorLike], side: str) -> dict[str, TensorInfo]:
        if not (isinstance(tensors, Mapping) and tensors):
            raise ValueError(f"a signature's {side} are a dict of tensors, got {tensors!r:.80}")
        return {key: build_tensor_info(tensor) for key, tensor in tensors.items()}

    return build_signature_def(described(inputs, "inputs"), described(outputs, "outputs"), method)
