"""`Example` and its parts: the protocol buffers that TFRecord files usually hold.

The classes are made by the protobuf library, from the field numbers of TensorFlow's schema. They
have a pool of their own, so that TensorFlow may be imported in the same program.
"""

from __future__ import annotations

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory


def _field(number: int, name: str, kind: str, repeated: bool = False) -> dict[str, object]:
    """Describe a message's field. `kind` is a scalar type in capitals, or a message's name."""
    typed = {"type": f"TYPE_{kind}"} if kind.isupper() else {"type_name": kind}
    label = "LABEL_REPEATED" if repeated else "LABEL_OPTIONAL"
    return {"number": number, "name": name, "label": label, **typed}


def _list_of(name: str, field: str, kind: str) -> dict[str, object]:
    return {"name": name, "field": [_field(1, field, kind, repeated=True)]}


def _map_of(name: str, field: str, kind: str) -> dict[str, object]:
    entry = {
        "name": f"{kind}Entry",
        "field": [_field(1, "key", "STRING"), _field(2, "value", kind)],
        "options": {"map_entry": True},
    }
    return {**_list_of(name, field, f"{kind}Entry"), "nested_type": [entry]}


_KINDS = [
    _field(1, "bytes_list", "BytesList"),
    _field(2, "float_list", "FloatList"),
    _field(3, "int64_list", "Int64List"),
]
_MESSAGES: list[Any] = [
    _list_of("BytesList", "value", "BYTES"),
    _list_of("FloatList", "value", "FLOAT"),
    _list_of("Int64List", "value", "INT64"),
    {
        "name": "Feature",
        "field": [{**kind, "oneof_index": 0} for kind in _KINDS],
        "oneof_decl": [{"name": "kind"}],
    },
    _map_of("Features", "feature", "Feature"),
    _list_of("FeatureList", "feature", "Feature"),
    _map_of("FeatureLists", "feature_list", "FeatureList"),
    {"name": "Example", "field": [_field(1, "features", "Features")]},
    {
        "name": "SequenceExample",
        "field": [_field(1, "context", "Features"), _field(2, "feature_lists", "FeatureLists")],
    },
    {"name": "Dim", "field": [_field(1, "size", "INT64")]},
    {"name": "TensorShapeProto", "field": [_field(2, "dim", "Dim", repeated=True)]},
    {
        "name": "TensorProto",
        "field": [
            _field(1, "dtype", "INT32"),
            _field(2, "tensor_shape", "TensorShapeProto"),
            _field(4, "tensor_content", "BYTES"),
            _field(8, "string_val", "BYTES", repeated=True),
        ],
    },
]

_pool = descriptor_pool.DescriptorPool()
_pool.Add(
    descriptor_pb2.FileDescriptorProto(
        name="example.proto", package="tensorflow", syntax="proto3", message_type=_MESSAGES
    )
)


def _message(name: str, doc: str) -> Any:
    made = message_factory.GetMessageClass(_pool.FindMessageTypeByName(f"tensorflow.{name}"))
    made.__module__ = __name__  # For pickle.
    made.__doc__ = doc
    return made


BytesList = _message("BytesList", "A list of strings of bytes, in `value`.")
FloatList = _message("FloatList", "A list of float32, in `value`.")
Int64List = _message("Int64List", "A list of int64, in `value`.")
Feature = _message("Feature", "One list: a `bytes_list`, a `float_list` or an `int64_list`.")
Features = _message("Features", "Each `Feature` by its name, in `feature`.")
FeatureList = _message("FeatureList", "A `Feature` for each step of a sequence, in `feature`.")
FeatureLists = _message("FeatureLists", "Each `FeatureList` by its name, in `feature_list`.")
Example = _message("Example", "One record of a data set, which holds its `features`.")
SequenceExample = _message("SequenceExample", "A record with a `context` and `feature_lists`.")
TensorProto = _message("TensorProto", "A tensor, as far as `serialize_tensor` fills it in.")
