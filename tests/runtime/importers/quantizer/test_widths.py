"""Small seeded models in the shapes that a plain int8 recipe ruins."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

import systoflow as tf
from systoflow.importers.onnx.export import to_onnx
from systoflow.importers.onnx.importer import import_model
from systoflow.importers.quantizer import Quantized, trials
from tests.cli import systoflow
from tests.onnx_models import Net, oracle, run, save
from tests.transformer_models import Encoder

WIDTH, TOKENS = 32, 8


def error(got, want):
    return np.linalg.norm(got - want) / np.linalg.norm(want - want.mean())


def quantized(model, samples, folder):
    """The checked file, and the type that each quantised tensor has, by the node that makes it."""
    tf.export_onnx(tf.quantize_model(import_model(model), samples), folder / "int8.onnx")
    file = onnx.load(folder / "int8.onnx")
    onnx.checker.check_model(file, full_check=True)
    onnxruntime.InferenceSession(folder / "int8.onnx")  # Its optimiser must take the file too.
    stored = {each.name: numpy_helper.to_array(each) for each in file.graph.initializer}
    makers = {name: node.name for node in file.graph.node for name in node.output}
    quantizers = (node for node in file.graph.node if node.op_type == "QuantizeLinear")
    types = {}
    for node in quantizers:
        types.setdefault(makers.get(node.input[0], node.input[0]), stored[node.input[2]].dtype.name)
    return file, types


def name(tensor):
    return tensor.removesuffix("_0")


def answers(file, model, feeds, folder):
    """The float model's first output; and the quantised one's, on onnxruntime and here."""
    ours = run(folder / "int8.onnx", feeds)[0][0]
    return oracle(model, feeds)[0], oracle(file, feeds)[0], ours


def layer_norm(net, x, gain):
    return net.LayerNormalization(x, gain, net.random(WIDTH, scale=0.1))


def spelled_rms_norm(net, x, gain):
    power = net.ReduceMean(net.Pow(x, 2.0), axes=[-1])
    return net.Mul(net.Div(x, net.Sqrt(net.Add(power, 1e-6))), gain)


def encoder(net, normalize, outlier):
    """Two blocks, whose residual stream has one channel far larger than the rest."""
    ids = net.input((1, TOKENS), np.int64, "ids", declared=["batch", TOKENS])
    keep = net.input((1, TOKENS), np.int64, "keep", declared=["batch", TOKENS])
    mask = net.Mul(net.Sub(1.0, net.Cast(net.Unsqueeze(keep, [1]), to=1)), -3.4e38)
    places, gain = net.random(1, TOKENS, WIDTH, scale=0.3), np.ones(WIDTH, np.float32)
    places[..., 0] += outlier
    gain[1:] *= max(outlier / 6, 1)
    x = net.Add(net.Gather(net.random(500, WIDTH), ids), places)
    stream = [x]

    def dense(x):
        weights = net.random(WIDTH, WIDTH, scale=WIDTH**-0.5)
        return net.Add(net.MatMul(x, weights), net.random(WIDTH, scale=0.1))

    for _ in range(2):
        y = normalize(net, x, gain)
        scores = net.MatMul(net.Mul(dense(y), 0.2), net.Transpose(dense(y), perm=[0, 2, 1]))
        x = net.Add(x, dense(net.MatMul(net.Softmax(net.Add(scores, mask)), dense(y))))
        stream.append(x)
        x = net.Add(x, dense(net.Relu(dense(normalize(net, x, gain)))))
        stream.append(x)
    return net.model(dense(normalize(net, x, gain))), stream


def sentences(net, count, padded):
    lengths = net.rng.integers(3, TOKENS, (count, 1)) if padded else np.full((count, 1), TOKENS)
    keep = np.int64(np.arange(TOKENS) < lengths)
    return {"ids": net.rng.integers(0, 500, (count, TOKENS)), "keep": keep}


@pytest.mark.parametrize("normalize", [layer_norm, spelled_rms_norm])
def test_a_residual_stream_with_outliers_gets_16_bits_and_matmuls_keep_8(tmp_path, normalize):
    net = Net()
    model, stream = encoder(net, normalize, outlier=300)
    file, types = quantized(model, sentences(net, 32, padded=False), tmp_path)
    assert {types[name(x)] for x in stream} == {"int16"}

    # The calibration data had no padding, and this has.
    feeds = sentences(net, 8, padded=True)
    want, theirs, ours = answers(file, model, feeds, tmp_path)
    assert max(error(theirs, want), error(ours, want)) < 0.06
    products = [
        x for x in run(tmp_path / "int8.onnx", feeds, "fast")[1].placements if "MatMul" in x.op
    ]
    assert len(products) == 17 and all("SYSTOLIC" in x.device for x in products)
    large = [each for each in file.graph.initializer if np.prod(each.dims) >= WIDTH**2]
    kinds = Counter(each.data_type for each in large)
    assert kinds == {onnx.TensorProto.UINT8: 13, onnx.TensorProto.INT8: 1}  # Weights, and a table.
    assert not any(node.startswith(("cast", "sub", "pow", "reducemean", "sqrt")) for node in types)


def test_a_stream_that_costs_a_little_even_in_int16_is_not_left_in_float(tmp_path):
    net = Net()
    model, stream = encoder(net, spelled_rms_norm, outlier=1500)
    _, types = quantized(model, sentences(net, 8, padded=False), tmp_path)
    assert {types.get(name(x)) for x in stream} == {"int16"}


def test_a_large_models_stream_is_judged_in_groups(tmp_path, monkeypatch):
    monkeypatch.setattr(trials, "_WORK_FOR_STREAMS", 1)
    net = Net()
    model, stream = encoder(net, layer_norm, outlier=300)
    _, types = quantized(model, sentences(net, 8, padded=False), tmp_path)
    assert {types[name(x)] for x in stream} == {"int16"}
    assert {kind for node, kind in types.items() if node.startswith("softmax")} == {"int8"}


def test_an_operands_outliers_are_clipped_if_that_spares_the_array_its_second_pass(tmp_path):
    net = Net()
    x, weights = net.input((TOKENS, 16), name="x"), net.random(16, 64, scale=0.25)
    weights[:, 0] *= 150
    inner = net.Relu(net.MatMul(x, weights))
    model = net.model(
        net.MatMul(inner, net.random(64, 16) * np.float32(np.arange(64) > 0)[:, None])
    )
    file, types = quantized(model, {"x": (rows := net.random(8 * TOKENS, 16))}, tmp_path)
    want, *results = answers(file, model, {"x": rows[:TOKENS]}, tmp_path)
    assert set(types.values()) == {"int8"} and max(error(got, want) for got in results) < 0.15


def test_a_mask_of_zeros_is_dropped(tmp_path):
    vit = Encoder(layers=1)
    file, _ = quantized(vit.vit(), vit.samples(4), tmp_path)
    makers = {name: node for node in file.graph.node for name in node.output}
    [node] = (node for node in file.graph.node if node.op_type == "Softmax")
    for _ in ("DequantizeLinear", "QuantizeLinear", "the scores"):
        node = makers[node.input[0]]
    assert node.op_type == "MatMul"


def test_moves_inside_a_layer_have_conversions_round_them(tmp_path):
    net = Net()
    y = net.Relu(net.conv(net.input((1, 3, WIDTH), name="x"), 3, 4, kernel=(3,)))
    y = net.Add(net.MaxPool(y, kernel_shape=[1]), np.float32([[[1e3] + [0] * (WIDTH - 1)] * 4]))
    model = net.model(net.Slice(layer_norm(net, y, np.ones(WIDTH, "f") * 30), [1], [WIDTH], [2]))
    file, types = quantized(model, signals := net.random(8, 3, WIDTH), tmp_path)
    makers = {name: node.op_type for node in file.graph.node for name in node.output}
    [conv] = (node for node in file.graph.node if node.op_type == "Conv")
    assert "int16" in types.values() and {makers[x] for x in conv.input} == {"DequantizeLinear"}
    want, theirs, ours = answers(file, model, {"x": signals[:1]}, tmp_path)
    assert max(error(theirs, want), error(ours, want)) < 0.1


def test_the_same_encoder_without_outliers_stays_int8(tmp_path):
    net = Net()
    model, _ = encoder(net, layer_norm, outlier=1)
    _, types = quantized(model, sentences(net, 32, padded=True), tmp_path)
    assert set(types.values()) == {"int8"}


@pytest.mark.parametrize("dtype", [np.int64, np.float32])
@pytest.mark.parametrize("form", ["MatMul", "Mul"])
def test_rotary_angles_are_not_quantised(tmp_path, form, dtype):
    net = Net()
    x, positions = net.input((1, TOKENS, 16), name="x"), net.input((1, TOKENS), dtype, "positions")
    frequencies = np.float32(1e4 ** -np.linspace(0, 1, 8))[None]
    angles = getattr(net, form)(net.Unsqueeze(net.Cast(positions, to=1), [2]), frequencies)
    angles = net.Concat(angles, angles, axis=-1)
    first = len(net.nodes)

    def rotated(x):
        low, high = net.Split(x, axis=-1, outputs=2)
        turned = net.Concat(net.Neg(high), low, axis=-1)
        return net.Add(net.Mul(x, net.Cos(angles)), net.Mul(turned, net.Sin(angles)))

    query, key = (rotated(net.MatMul(x, net.random(16, 16, scale=0.25))) for _ in range(2))
    model = net.model(net.MatMul(query, net.Transpose(key, perm=[0, 2, 1])))
    samples = {
        "x": net.random(8, TOKENS, 16),
        "positions": net.rng.integers(0, 500, (8, TOKENS)).astype(dtype),
    }
    file, types = quantized(model, samples, tmp_path)
    assert types.keys().isdisjoint(["positions", *(node.name for node in net.nodes[:first])])
    assert set(types.values()) == {"int8"}
    want, *results = answers(file, model, {key: x[:1] for key, x in samples.items()}, tmp_path)
    assert max(error(got, want) for got in results) < 0.04


def detector(net):
    """Boxes in pixels and small scores, in one output, as YOLO gives them."""
    image = net.Relu(net.conv(net.input((1, 3, 8, 8), name="x"), 3, 8))
    cells = net.Reshape(net.conv(image, 8, 8), [1, 8, 64])
    boxes, scores = net.Split(cells, axis=1, outputs=2)
    boxes = net.Mul(net.Add(boxes, np.tile(np.arange(64, dtype="f"), (1, 4, 1))), 10.0)
    scores = net.Sigmoid(net.Sub(scores, 5.0))
    return net.model(net.Transpose(net.Concat(boxes, scores, axis=1), perm=[0, 2, 1])), scores


def test_a_detectors_scores_survive_beside_its_boxes(tmp_path):
    net = Net()
    model, scores = detector(net)
    np.save(tmp_path / "x.npy", images := net.random(8, 3, 8, 8))
    files = "--calibration", tmp_path / "x.npy", "-o", tmp_path / "int8.onnx"
    printed = systoflow("quantize", save(model, tmp_path), *files)
    assert f": {name(scores)} " in printed.stdout and "warning" not in printed.stderr
    want, *results = answers(onnx.load(tmp_path / "int8.onnx"), model, {"x": images[:1]}, tmp_path)
    for got in results:
        assert error(got[..., :4], want[..., :4]) < 0.02
        assert error(got[..., 4:], want[..., 4:]) < 0.08


def test_class_numbers_in_a_concatenated_output_stay_whole(tmp_path):
    net = Net()
    scores = net.dense(net.input((1, 16), name="x"), 16, 80)
    classes = net.Cast(net.ArgMax(scores, axis=1), to=onnx.TensorProto.FLOAT)
    model = net.model(net.Concat(net.Mul(scores, 30.0), classes, axis=1))
    file, _ = quantized(model, rows := net.random(32, 16), tmp_path)
    want, got = ([oracle(x, {"x": row[None]})[0][0, -1] for row in rows] for x in (model, file))
    assert np.mean(np.equal(got, want)) > 0.9


def test_a_ruined_part_ruins_its_output_and_the_layer_to_blame_is_named():
    net = Net()
    x = net.input((1, 16), name="x")
    for _ in range(5):
        x = net.Relu(net.dense(x, 16, 16))
    weights = net.random(16, 4)
    weights[0] = 1e4  # It meets only zeros, and leaves the other weights no steps.
    lossy = net.MatMul(
        net.Concat(np.zeros((1, 1), "f"), net.Slice(x, [1], [16], [1]), axis=1), weights
    )
    sound = net.Mul(net.dense(x, 16, 4), 1e3)
    model = import_model(net.model(whole := net.Concat(sound, lossy, axis=1)))
    result = Quantized(model, [[row] for row in net.random(16, 1, 16)])
    assert result.changes[whole].error < 0.1 and result.ruined == [f"{whole}: {name(lossy)}"]
    (layer, cost), *others = result.costliest_layers().items()
    assert layer.name == name(lossy) and cost > 0.5 > max(error for _, error in others)
    assert to_onnx(result.model).graph.output[0].name == whole


def test_a_deep_convolutional_network_stays_int8_and_one_program(tmp_path):
    net = Net()
    x = net.conv(net.input((1, 3, 8, 8), name="x"), 3, 8)
    for _ in range(6):
        y = net.HardSwish(net.conv(x, 8, 8, group=8))
        y = net.conv(y, 8, 8, kernel=(1, 1))
        x = net.Add(net.Mul(y, net.Sigmoid(y)), x)
    x = net.ConvTranspose(
        net.Clip(x, 0.0, 6.0), net.random(8, 4, 2, 2), net.random(4), strides=[2, 2]
    )
    model = net.model(net.PRelu(x, net.random(4, 1, 1)))
    images = net.random(8, 3, 8, 8)
    file, types = quantized(model, images, tmp_path)
    assert set(types.values()) == {"int8"}
    want, *results = answers(file, model, {"x": images[:1]}, tmp_path)
    assert max(error(got, want) for got in results) < 0.2
    systoflow("verify", tmp_path / "int8.onnx", "--backend", "fast", "--require-offload")
