"""The runtime's share of the names that `import systoflow as tf` offers."""

from systoflow.control_flow.constructs import case, cond, while_loop
from systoflow.control_flow.functional import foldl, foldr, map_fn, scan
from systoflow.control_flow.tensor_array import TensorArray
from systoflow.eager.function import TensorSpec, function
from systoflow.eager.mode import disable_eager_execution, eager_mode, enable_eager_execution
from systoflow.eager.mode import disable_eager_execution as disable_v2_behavior
from systoflow.eager.tape import GradientTape
from systoflow.execution.options import ConfigProto, GPUOptions, RunMetadata, RunOptions
from systoflow.execution.session import InteractiveSession, Session
from systoflow.framework.basic_ops import (
    constant,
    group,
    identity,
    no_op,
    placeholder,
    placeholder_with_default,
)
from systoflow.framework.conveniences import convert_to_tensor, is_tensor, tuple
from systoflow.framework.current import (
    GraphKeys,
    add_to_collection,
    add_to_collections,
    colocate_with,
    control_dependencies,
    device,
    executing_eagerly,
    get_collection,
    get_collection_ref,
    init_scope,
    name_scope,
    reset_default_graph,
)
from systoflow.framework.defaults import get_default_session
from systoflow.framework.device_spec import DeviceSpec
from systoflow.framework.dtypes import (
    DType,
    as_dtype,
    bool,
    double,
    float16,
    float32,
    float64,
    half,
    int8,
    int16,
    int32,
    int64,
    string,
    uint8,
    uint16,
    uint32,
    uint64,
)
from systoflow.framework.graph import Graph, get_default_graph
from systoflow.framework.ir import GraphDef
from systoflow.framework.shapes import TensorShape
from systoflow.framework.tensor import Operation, Tensor
from systoflow.storage.graph_file import load_graph, save_graph
from systoflow.storage.importing import import_graph_def

__all__ = [
    "ConfigProto",
    "DType",
    "DeviceSpec",
    "GPUOptions",
    "GradientTape",
    "Graph",
    "GraphDef",
    "GraphKeys",
    "InteractiveSession",
    "Operation",
    "RunMetadata",
    "RunOptions",
    "Session",
    "Tensor",
    "TensorArray",
    "TensorShape",
    "TensorSpec",
    "add_to_collection",
    "add_to_collections",
    "as_dtype",
    "bool",
    "case",
    "colocate_with",
    "cond",
    "constant",
    "control_dependencies",
    "convert_to_tensor",
    "device",
    "disable_eager_execution",
    "disable_v2_behavior",
    "double",
    "eager_mode",
    "enable_eager_execution",
    "executing_eagerly",
    "float16",
    "float32",
    "float64",
    "foldl",
    "foldr",
    "function",
    "get_collection",
    "get_collection_ref",
    "get_default_graph",
    "get_default_session",
    "group",
    "half",
    "identity",
    "import_graph_def",
    "init_scope",
    "int8",
    "int16",
    "int32",
    "int64",
    "is_tensor",
    "load_graph",
    "map_fn",
    "name_scope",
    "no_op",
    "placeholder",
    "placeholder_with_default",
    "reset_default_graph",
    "save_graph",
    "scan",
    "string",
    "tuple",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "while_loop",
]
