"""The names that input and logging have at the top level, as `tf.name`."""

from typing import Any

from systoflow.client.events import message_class
from systoflow.client.logs import get_logger
from systoflow.client.py_function import py_function
from systoflow.ops.decoding import decode_csv, decode_raw, matching_files, read_file
from systoflow.ops.examples import (
    FixedLenFeature,
    FixedLenSequenceFeature,
    VarLenFeature,
    parse_example,
    parse_single_example,
    parse_single_sequence_example,
)
from systoflow.ops.image.geometry import random_crop
from systoflow.ops.python_calls import numpy_function, py_func
from systoflow.ops.sparse_tensor import (
    SparseTensor,
    SparseTensorValue,
    sparse_placeholder,
    sparse_tensor_to_dense,
    sparse_to_dense,
)
from systoflow.ops.strings import (
    as_string,
    decode_base64,
    reduce_join,
    regex_replace,
    string_join,
    string_split,
    string_strip,
    string_to_hash_bucket_fast,
    string_to_number,
    substr,
)
from systoflow.ops.tensor_bytes import parse_tensor, serialize_tensor
from systoflow.train.data.readers import (
    FixedLengthRecordReader,
    TextLineReader,
    TFRecordReader,
    WholeFileReader,
)

Event: Any
HistogramProto: Any
Summary: Any

__all__ = [
    "Event",
    "FixedLenFeature",
    "FixedLenSequenceFeature",
    "FixedLengthRecordReader",
    "HistogramProto",
    "SparseTensor",
    "SparseTensorValue",
    "Summary",
    "TFRecordReader",
    "TextLineReader",
    "VarLenFeature",
    "WholeFileReader",
    "as_string",
    "decode_base64",
    "decode_csv",
    "decode_raw",
    "get_logger",
    "matching_files",
    "numpy_function",
    "parse_example",
    "parse_single_example",
    "parse_single_sequence_example",
    "parse_tensor",
    "py_func",
    "py_function",
    "random_crop",
    "read_file",
    "reduce_join",
    "regex_replace",
    "serialize_tensor",
    "sparse_placeholder",
    "sparse_tensor_to_dense",
    "sparse_to_dense",
    "string_join",
    "string_split",
    "string_strip",
    "string_to_hash_bucket_fast",
    "string_to_number",
    "substr",
]


def __getattr__(name: str) -> Any:
    """TensorBoard's messages, whose library is slow to import."""
    if name in __all__:
        return message_class(name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
