"""Writes a model as a standard ONNX file.

A layer that came from an ONNX file, and has not changed, is written as it came (`originals`).
Every other node is translated (`elementwise`, `tensors`, `layers`).
"""

from __future__ import annotations

import onnx
from onnx import helper

from systoflow.framework import Node, dtypes
from systoflow.importers.model import Model, ModelError, OnnxSource, Port
from systoflow.importers.native import as_function
from systoflow.importers.onnx.export import elementwise, layers, tensors
from systoflow.importers.onnx.export.originals import find_originals, opset_for
from systoflow.importers.onnx.export.writer import Translator, Writer

_MOST_BYTES = 2**31 - 2**24  # What one protocol buffer holds, less room for the nodes.
_TRANSLATORS: dict[str, Translator] = {
    **elementwise.TRANSLATORS,
    **tensors.TRANSLATORS,
    **layers.TRANSLATORS,
}


def to_onnx(model: Model) -> onnx.ModelProto:
    """The model in ONNX. Raises `ModelError`, naming the node, if that cannot express it."""
    source = model._source or OnnxSource({}, {})
    graph = as_function(model)
    for node in graph.node:
        if any(spec.dtype is dtypes.string for spec in node.outputs):
            raise ModelError(f"{node.describe()} cannot be written in ONNX: it gives text")
    opset = opset_for(graph, source.operators)
    writer = Writer(graph, [x.name for x in model.inputs], [y.name for y in model.outputs])
    originals = find_originals(graph, source.operators, opset)
    for node in graph.node:
        if writer.needs(node):
            with writer.writing(node):
                if original := originals.get(node.name):
                    original.write(node, writer)
                else:
                    _translate(node, writer)
    # A file that came quantised may have scales by axis with no attribute to show it.
    converts_already = any("uantizeLinear" in each.proto.op_type for each in originals.values())
    nodes, initializers = writer.finish(adapted=not converts_already)
    if (size := sum(len(each.raw_data) for each in initializers)) > _MOST_BYTES:
        raise ModelError(f"the weights take {size:,} bytes, and one ONNX file holds 2 GiB")
    inputs, outputs = (
        [_declared(port, source) for port in side] for side in (model.inputs, model.outputs)
    )
    standard = helper.make_opsetid("", opset)
    others = [helper.make_opsetid(domain, 1) for domain in sorted({n.domain for n in nodes} - {""})]
    proto = helper.make_model(
        helper.make_graph(nodes, model.path.stem or "model", inputs, outputs, initializers),
        opset_imports=[standard, *others],
        ir_version=helper.find_min_ir_version_for([standard]),
        producer_name="systoflow",
    )
    helper.set_model_props(proto, dict(model.metadata))
    if not source.operators:  # Our own ops take more types than ONNX's do.
        try:
            onnx.shape_inference.infer_shapes(proto, check_type=True, strict_mode=True)
        except onnx.shape_inference.InferenceError as error:
            raise ModelError(f"the model cannot be written in ONNX: {error}") from error
    return proto


def _translate(node: Node, writer: Writer) -> None:
    try:
        if node.op not in _TRANSLATORS:
            raise NotImplementedError("there is no translation of this op")
        results = _TRANSLATORS[node.op](node, writer)
    except NotImplementedError as error:
        raise ModelError(f"{node.describe()} cannot be written in ONNX: {error}") from error
    writer.define(node, results)


def _declared(port: Port, source: OnnxSource) -> onnx.ValueInfoProto:
    declared: onnx.ValueInfoProto = onnx.ValueInfoProto.FromString(source.ports.get(port.name, b""))
    if declared.type.tensor_type.HasField("shape"):
        return declared
    spec = port.tensor.spec
    element = helper.np_dtype_to_tensor_dtype(spec.dtype.numpy)
    return helper.make_tensor_value_info(port.name, element, spec.shape)
