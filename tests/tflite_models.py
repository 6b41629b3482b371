"""Writes small TFLite files, and runs them with LiteRT's reference kernels and with systoflow."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import systoflow as tf

SAME, VALID = schema.Padding.SAME, schema.Padding.VALID
NONE, RELU, RELU_N1_TO_1, RELU6 = range(4)


class TfliteBuilder:
    """Tensors are referred to by their indices."""

    def __init__(self):
        self.model = schema.ModelT()
        self.graph = schema.SubGraphT()
        self.model.version, self.model.subgraphs = 3, [self.graph]
        self.model.buffers, self.model.operatorCodes = [schema.BufferT()], []
        self.graph.tensors, self.graph.operators = [], []
        self.graph.inputs, self.graph.outputs = [], []

    def tensor(self, dtype="int8", scale=None, zero_point=0, *, shape=(), axis=0, name=None):
        tensor = schema.TensorT()
        tensor.name = name or f"t{len(self.graph.tensors)}"
        tensor.shape = list(shape)
        tensor.type = getattr(schema.TensorType, np.dtype(dtype).name.upper())
        if scale is not None:
            scales = np.atleast_1d(np.float32(scale))
            tensor.quantization = schema.QuantizationParametersT()
            tensor.quantization.scale = scales
            tensor.quantization.zeroPoint = np.broadcast_to(zero_point, scales.shape).tolist()
            tensor.quantization.quantizedDimension = axis
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def input(self, shape, *args, **kwargs):
        self.graph.inputs.append(self.tensor(*args, shape=shape, **kwargs))
        return self.graph.inputs[-1]

    def constant(self, value, *args, **kwargs):
        value = value if isinstance(value, np.ndarray | np.generic) else np.int32(value)
        index = self.tensor(value.dtype, *args, shape=value.shape, **kwargs)
        self.graph.tensors[index].buffer = len(self.model.buffers)
        self.model.buffers.append(schema.BufferT())
        self.model.buffers[-1].data = np.frombuffer(value.tobytes(), np.uint8)
        return index

    def op(self, name, inputs, outputs, options=None, **fields):
        """Add an operator. `options` names its table, as "Conv2D" does Conv2DOptions."""
        code = schema.OperatorCodeT()
        code.builtinCode = getattr(schema.BuiltinOperator, name)
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        code.version = 2 if name == "BROADCAST_TO" else 1
        operator = schema.OperatorT()
        operator.opcodeIndex = len(self.model.operatorCodes)
        operator.inputs, operator.outputs = list(inputs), np.atleast_1d(outputs).tolist()
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            operator.builtinOptions = getattr(schema, f"{options}OptionsT")()
            assert set(fields) <= set(vars(operator.builtinOptions))
            vars(operator.builtinOptions).update(fields)
        self.model.operatorCodes.append(code)
        self.graph.operators.append(operator)
        self.graph.outputs = operator.outputs
        return outputs

    def save(self, path, outputs=None):
        """Write the file. Its outputs are the last operator's, unless given."""
        self.graph.outputs = self.graph.outputs if outputs is None else outputs
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), file_identifier=b"TFL3")
        path.write_bytes(builder.Output())
        return path


def run_litert(path, *inputs):
    reference = OpResolverType.BUILTIN_REF
    interpreter = Interpreter(str(path), experimental_op_resolver_type=reference)
    for details, value in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.resize_tensor_input(details["index"], value.shape)
    interpreter.allocate_tensors()
    for details, value in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(details["index"], value)
    interpreter.invoke()
    return [interpreter.get_tensor(output["index"]) for output in interpreter.get_output_details()]


def run_on_cpu(model, *inputs):
    feed = {port.tensor: value for port, value in zip(model.inputs, inputs, strict=True)}
    config = tf.ConfigProto(device_count={"SYSTOLIC": 0})
    with tf.Session(graph=model.graph, config=config) as session:
        return session.run([port.tensor for port in model.outputs], feed)


def random_values(rng, shape, dtype="int8"):
    if np.dtype(dtype).kind == "f":
        return rng.standard_normal(shape).astype(dtype)
    limits = np.iinfo(dtype)
    return rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def small_network():
    """A classifier of int8 [1, 8, 8, 3] `image`s into 4 `scores`, with one of each usual layer."""
    builder, rng = TfliteBuilder(), np.random.default_rng(0)

    def weights(*shape, axis=0):
        scales = rng.uniform(0.002, 0.004, shape[axis])
        bias = rng.integers(-500, 500, shape[axis], np.int32)
        values = random_values(rng, shape).clip(min=-127)
        return builder.constant(values, scales, axis=axis), builder.constant(bias, scales * 0.02)

    def layer(op, name, inputs, options=None, grid=(0.02, -20), **fields):
        return builder.op(op, inputs, builder.tensor("int8", *grid, name=name), options, **fields)

    window = {"strideH": 1, "strideW": 1}
    image = builder.input([1, 8, 8, 3], "int8", 0.02, -20, name="image")
    x = layer("PAD", "pad", [image, builder.constant([[0, 0], [1, 1], [1, 1], [0, 0]])])
    x = layer("CONV_2D", "conv", [x, *weights(4, 3, 3, 3)], "Conv2D", padding=VALID, **window)
    inputs = [x, *weights(1, 3, 3, 4, axis=3)]
    y = layer(
        "DEPTHWISE_CONV_2D", "depthwise", inputs, "DepthwiseConv2D", depthMultiplier=1, **window
    )
    x = layer("ADD", "add", [x, y], "Add", fusedActivationFunction=RELU)
    x = layer(
        "MAX_POOL_2D", "pool", [x], "Pool2D", filterHeight=2, filterWidth=2, strideH=2, strideW=2
    )
    x = layer("MEAN", "mean", [x, builder.constant([1, 2])], "Reducer", keepDims=True)
    x = layer("RESHAPE", "flatten", [x, builder.constant([1, -1])])
    x = layer("FULLY_CONNECTED", "dense", [x, *weights(4, 4)], "FullyConnected")
    layer("SOFTMAX", "scores", [x], "Softmax", (1 / 256, -128), beta=1)
    return builder
