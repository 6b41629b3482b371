"""`tf.sparse`: the sparse tensors that parsers give."""

from systoflow.ops.sparse_tensor import SparseTensor
from systoflow.ops.sparse_tensor import sparse_placeholder as placeholder
from systoflow.ops.sparse_tensor import sparse_tensor_to_dense as to_dense

__all__ = ["SparseTensor", "placeholder", "to_dense"]
