"""Small TFLite models that keep state, and a check of any such file against LiteRT."""

from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import systoflow as tf
from tests.systolic import running
from tests.tflite_models import RELU, TfliteBuilder, random_values

TANH = 4  # TFLite's number for that activation.
SPEECH = Path(__file__).parent / "fixtures" / "okay_nabu.npy"


def _litert(path):
    reference = Interpreter(str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    reference.allocate_tensors()
    return reference


def samples_for(path, steps=20):
    """Seeded samples. A microWakeWord model soon ignores those, so it gets all of `SPEECH`."""
    if path.name.startswith("mww"):
        return np.load(SPEECH)[:, None]
    [x] = _litert(path).get_input_details()
    return random_values(np.random.default_rng(0), (steps, *x["shape"]), x["dtype"])


def litert_outputs(path, stream):
    """LiteRT's output for each sample in turn, from the model's first state."""
    reference, outputs = _litert(path), []
    [x], [y] = reference.get_input_details(), reference.get_output_details()
    for sample in stream:
        reference.set_tensor(x["index"], sample)
        reference.invoke()
        outputs.append(reference.get_tensor(y["index"]))
    return np.array(outputs)


def check_stream(path, backend, config=None, steps=20):
    """Assert LiteRT's values at each step of a stream, and again after a reset."""
    model, metadata = tf.load_model(path), tf.RunMetadata()
    [x], [y] = model.inputs, model.outputs
    wanted = litert_outputs(path, stream := samples_for(path, steps))
    assert model.has_state
    with running.session(backend, config, graph=model.graph) as session:
        for count in (len(stream), 2):
            got = [session.run(y.tensor, {x.tensor: row}, None, metadata) for row in stream[:count]]
            tolerance = 1e-4 if y.dtype.kind == "f" else 0
            np.testing.assert_allclose(got, wanted[:count], 0, tolerance, strict=True)
            session.run(model.reset_state)
    return model, metadata


class _Recurrent(TfliteBuilder):
    """`kind` is "int8", "float32", or "hybrid" for floats with int8 weights."""

    def __init__(self, kind, seed):
        super().__init__()
        self.kind, self.rng = kind, np.random.default_rng(seed)

    def grid(self, dtype, scale, zero_point=0):
        return (dtype, scale, zero_point) if self.kind == "int8" else ("float32",)

    def weights(self, *shape, dtype="int8"):
        values = random_values(self.rng, shape, dtype).clip(-np.iinfo(dtype).max)
        scale = self.rng.uniform(0.3, 0.8) / np.iinfo(dtype).max
        if self.kind == "float32":
            return self.constant(np.float32(values * scale))
        return self.constant(values, scale)

    def bias(self, size):
        if self.kind == "int8":
            return self.constant(self.rng.integers(-8000, 16000, size, np.int32), 1e-4)
        return self.constant(random_values(self.rng, size, "float32"))

    def variable(self, shape, *grid):
        index = self.tensor(*self.grid(*grid), shape=shape)
        self.graph.tensors[index].isVariable = True
        return index


def lstm(
    kind, cell_bits=3, *, time_major=False, coupled=False, clip=0, extras=False, asymmetric=False
):
    """Three steps of a batch of two. `extras` are peepholes, a projection and normalisation."""
    model, cells = _Recurrent(kind, cell_bits), 21
    size, hidden = 9 if extras else cells, ("int8", 0.0078, 3)

    def by_gate(make, *shape, count=4):
        return [-1 if coupled and not gate else make(*shape) for gate in range(count)]

    inputs = [model.input([3, 2, 13] if time_major else [2, 3, 13], *model.grid("int8", 0.02, -7))]
    inputs += by_gate(model.weights, cells, 13) + by_gate(model.weights, cells, size)
    inputs += by_gate(model.weights, cells, count=3) if extras else [-1] * 3
    inputs += by_gate(model.bias, cells)
    inputs += [model.weights(size, cells), model.bias(size)] if extras else [-1] * 2
    inputs.append(model.variable([2, size], *hidden))
    inputs.append(model.variable([2, cells], "int16", 2.0 ** (cell_bits - 15)))
    inputs += by_gate(model.weights, cells) if extras else [-1] * 4
    options = {"fusedActivationFunction": TANH, "cellClip": clip, "timeMajor": time_major}
    options |= {"asymmetricQuantizeInputs": asymmetric, "projClip": 1.5 * extras}
    y = model.tensor(*model.grid(*hidden))
    model.op("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, y, "UnidirectionalSequenceLSTM", **options)
    if kind == "int8":
        unused = [model.tensor("float32", shape=[0]) for _ in range(4)]
        model.graph.operators[0].intermediates = [*unused, model.tensor(*hidden, shape=[0])]
    return model


def svdf(kind, rank):
    """Five units that remember seven steps of a batch of two."""
    model, filters = _Recurrent(kind, rank), 5 * rank
    x = model.input([2, 13], *model.grid("int8", 0.02, -7))
    ages = model.weights(filters, 7, dtype="int16" if kind == "int8" else "int8")
    if kind == "int8":  # So that the sums fit int32, which LiteRT's must.
        buffer = model.model.buffers[-1]
        buffer.data = (buffer.data.view(np.int16) >> 4).view(np.uint8)
    state = model.variable([2, filters * 7], "int16", 2e-4)
    inputs = [x, model.weights(filters, 13), ages, model.bias(5), state]
    y = model.tensor(*model.grid("int8", 0.004, -30))
    model.op("SVDF", inputs, y, "SVDF", rank=rank, fusedActivationFunction=RELU)
    return model
