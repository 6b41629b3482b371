"""Checks an operator against the standard's own description of it."""

from __future__ import annotations

import functools

import onnx
from onnx import AttributeProto
from onnx.defs import OpSchema

from systoflow.importers.onnx.file import Operator

OLDEST_OPSET = 7  # Earlier ones have other rules for broadcasting.


@functools.lru_cache(maxsize=1024)
def _schema(op: str, opset: int) -> OpSchema:
    newest = onnx.defs.onnx_opset_version()
    if not OLDEST_OPSET <= opset <= newest:
        raise ValueError(
            f"the model uses opset {opset}, and those from {OLDEST_OPSET} to {newest} are "
            "supported; export it with one of them"
        )
    if not onnx.defs.has(op, opset):
        raise ValueError(f"opset {opset} has no such operator; export the model again")
    return onnx.defs.get_schema(op, opset)


def check_operator(operator: Operator) -> None:
    """Raise ValueError for inputs, outputs or attributes that the operator's opset rules out."""
    if operator.domain:
        return
    schema = _schema(operator.op, operator.opset)
    for role, count, fewest, most in (
        ("inputs", len(operator.inputs), schema.min_input, schema.max_input),
        ("outputs", len(operator.outputs), schema.min_output, schema.max_output),
    ):
        if not fewest <= count <= most:
            limit = f"at least {fewest}" if count < fewest else f"at most {most}"
            raise ValueError(f"it has {count} {role}, and opset {operator.opset} allows {limit}")
    known = schema.attributes
    given = {attribute.name: attribute.type for attribute in operator.proto.attribute}
    for name, kind in given.items():
        if name not in known:
            raise ValueError(f"opset {operator.opset} gives it no attribute {name!r}")
        if kind != (wanted := int(known[name].type)):  # type: ignore[call-overload]
            names = map(AttributeProto.AttributeType.Name, (wanted, kind))
            raise ValueError(f"its attribute {name!r} must be {', got '.join(names)}")
    for name, attribute in known.items():
        if attribute.required and name not in given:
            raise ValueError(f"it lacks the attribute {name!r}")
