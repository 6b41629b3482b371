"""`systoflow quantize`, checked by running what it writes."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

from tests.cli import systoflow
from tests.onnx_models import Net
from tests.tflite_models import small_network

QUANTIZE = ("quantize", "float.onnx", "--calibration", "x.npy", "-o", "int8.onnx")


def write_float_model(opset=17, dead_channel=False):
    rng = np.random.default_rng(0)
    shapes = {"w": (8, 3, 3, 3), "b": (8,), "gain": (8,), "variance": (8,), "fc": (5, 8)}
    weights = {name: np.float32(rng.uniform(-1, 1, shape)) for name, shape in shapes.items()}
    weights["variance"] += 2
    weights["w"][0] *= not dead_channel
    layers = [
        ("Conv", "conv", ["x", "w"], {"pads": [1] * 4}),
        ("BatchNormalization", "norm", ["conv", "gain", "b", "b", "variance"], {}),
        ("Relu", "relu", ["norm"], {}),
        ("GlobalAveragePool", "pool", ["relu"], {}),
        ("Flatten", "flat", ["pool"], {}),
        ("Gemm", "y", ["flat", "fc"], {"transB": 1}),
    ]
    graph = helper.make_graph(
        [helper.make_node(op, inputs, [name], name, **attrs) for op, name, inputs, attrs in layers],
        "net",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["batch", 3, 6, 6])],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, ["batch", 5])],
        [numpy_helper.from_array(value, name) for name, value in weights.items()],
    )
    opsets = [helper.make_opsetid("", opset)]
    onnx.save(helper.make_model_gen_version(graph, opset_imports=opsets), "float.onnx")


@pytest.fixture(autouse=True)
def x(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_float_model()
    np.save("x.npy", np.random.default_rng(1).standard_normal((6, 3, 6, 6), np.float32))
    return np.load("x.npy")


def run_int8(*flags):
    onnx.checker.check_model("int8.onnx", full_check=True)
    files = "-i", "x.npy", "-o", "y.npz", "--report", "r.json"
    systoflow("run", "int8.onnx", "--backend", "fast", *files, *flags)
    return np.load("y.npz")["y"], json.loads(Path("r.json").read_text())


@pytest.mark.parametrize("opset", [11, 17])
def test_the_result_runs_on_the_array_and_its_change_is_told_truly(x, opset):
    write_float_model(opset)
    text = systoflow(*QUANTIZE).stdout
    got, report = run_int8("--require-offload")
    [want] = onnxruntime.InferenceSession("float.onnx").run(None, {"x": x})
    change = np.abs(got - want).max()
    assert change < 0.03 * np.abs(want).max() and f" {change:.3g} " in text
    assert (report["programs"], report["samples"]) == (1, 6)


def test_an_all_zero_channel_and_all_zero_calibration_give_a_valid_model(x):
    write_float_model(dead_channel=True)
    np.save("x.npy", 0 * x)
    assert "all zero" in systoflow(*QUANTIZE).stderr
    constants = {each.name: each for each in onnx.load("int8.onnx").graph.initializer}
    scales = [numpy_helper.to_array(constants[name]) for name in constants if "scale" in name]
    assert scales and all(np.all(np.isfinite(scale) & (scale > 0)) for scale in scales)
    assert np.isfinite(run_int8("--require-offload")[0]).all()


def test_a_layer_can_stay_float():
    systoflow(*QUANTIZE, "--keep-float", "y")
    report = run_int8()[1]
    assert report["macs"] - report["device_macs"] == 6 * 40


def write_with_matmul(dtype=np.float32, is_named=True):
    net = Net()
    image = net.Cast(net.Identity(net.input((1, 3, 6, 6), dtype)), to=onnx.TensorProto.FLOAT)
    flat = net.Flatten(net.GlobalAveragePool(net.conv(image, 3, 8)))
    net.Add(net.MatMul(flat, net.random(8, 5)), net.random(5))
    net.nodes[-1].output[0] = "y"
    for node in () if is_named else net.nodes:
        node.name = ""
    onnx.save(net.model("y"), "float.onnx")


@pytest.mark.parametrize(
    ("is_named", "layer", "macs"),
    [(False, "Conv", 7776), (False, "MatMul_5", 40), (True, "MatMul", 40), (True, "Add", 40)],
)
def test_a_layer_stays_float_though_it_has_no_name_or_is_fused(is_named, layer, macs):
    write_with_matmul(is_named=is_named)
    systoflow(*QUANTIZE, "--keep-float", layer)
    report = run_int8()[1]
    assert report["macs"] - report["device_macs"] == 6 * macs


def test_a_float_model_that_takes_pixels_is_not_taken_for_a_quantised_one():
    write_with_matmul(np.uint8)
    np.save("x.npy", np.random.default_rng(0).integers(0, 256, (2, 3, 6, 6), np.uint8))
    assert "systoflow quantize" in systoflow("inspect", "float.onnx").stdout
    systoflow(*QUANTIZE)
    report = run_int8()[1]
    assert report["macs"] == report["device_macs"] > 0


def test_refusals(x):
    def refusal(model, *rest):
        return systoflow("quantize", model, *rest, status=2).stderr

    assert "overwritten" in refusal("float.onnx", "--calibration", "x.npy", "-o", "float.onnx")
    assert "overwritten" in refusal("float.onnx", "--calibration", ".", "-o", "x.npy")
    assert "--calibration" in refusal("float.onnx", "-o", "int8.onnx")
    assert "TFLite" in refusal(small_network().save(Path("m.tflite")), *QUANTIZE[2:])
    np.save("nan.npy", x * np.nan)
    assert "nan.npy holds NaN" in refusal(*QUANTIZE[1:], "--calibration", "nan.npy")
    assert not Path("int8.onnx").exists()
    systoflow(*QUANTIZE)
    assert "quantised already" in refusal("int8.onnx", "--calibration", "x.npy", "-o", "again.onnx")
