"""Train and quantise the classifier that `systoflow demo` runs, and bundle its test images.

    python examples/train_demo_model.py

It needs Fashion-MNIST (Xiao, Rasul and Vollgraf; Zalando SE, MIT licence), as Debian's
`dataset-fashion-mnist` installs it, and takes a few minutes on one core.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from fashion_mnist import FOLDER, load
from onnx import helper, numpy_helper

import systoflow as tf

DEMO_FOLDER = Path(__file__).parents[1] / "runtime/systoflow_systolic/demo"
WIDTHS = (16, 32, 64)
BATCH = 100
BUNDLED_IMAGES = 500
CALIBRATION_IMAGES = 1000


@dataclass
class Grid:
    """real = scale * (int8 - zero_point)"""

    scale: float
    zero_point: int

    @classmethod
    def covering(cls, values):
        low, high = min(values.min(), 0), max(values.max(), 0)
        scale = (high - low) / 255 or 1
        return cls(scale, round(-128 - low / scale))


def as_input(pixels):
    return pixels[..., None] / np.float32(255)


def network(images):
    """Each weighted layer's output, by the layer's name."""
    outputs, x = {}, images
    for number, width in enumerate(WIDTHS, start=1):
        name = f"conv{number}"
        outputs[name] = tf.layers.conv2d(
            x, width, 3, padding="same", activation=tf.nn.relu, name=name
        )
        x = tf.layers.max_pooling2d(outputs[name], 2, 2)
    outputs["dense"] = tf.layers.dense(tf.layers.flatten(x), 10, name="dense")
    return outputs


def train(session, images, logits, pixels, classes, steps):
    labels, rate = tf.placeholder(tf.int32, [None]), tf.placeholder(tf.float32, [])
    losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits)
    loss = tf.reduce_mean(losses)
    update = tf.train.AdamOptimizer(rate).minimize(loss)
    session.run(tf.global_variables_initializer())
    rng = np.random.default_rng(0)
    epochs = steps * BATCH // len(pixels) + 1
    order = np.concatenate([rng.permutation(len(pixels)) for _ in range(epochs)])
    for step, batch in enumerate(order[: steps * BATCH].reshape(steps, BATCH)):
        feed = {images: as_input(pixels[batch]), labels: classes[batch]}
        _, value = session.run([update, loss], feed | {rate: 0.005 * (1 - step / steps)})
        if step % 200 == 0:
            print(f"step {step} of {steps}: loss {value:.3f}", flush=True)


class QdqWriter:
    """Builds a chain of ONNX layers, each between a DequantizeLinear and a QuantizeLinear."""

    def __init__(self, grid):
        self.nodes, self.constants, self.last = [], [], "image"
        self._requantize("image", grid)

    def _node(self, op, name, inputs, **attributes):
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def _constants(self, prefix, **values):
        for role, value in values.items():
            self.constants.append(numpy_helper.from_array(np.asarray(value), f"{prefix}.{role}"))
        return [f"{prefix}.{role}" for role in values]

    def _requantize(self, name, grid):
        held = self._constants(name, scale=np.float32(grid.scale), zero=np.int8(grid.zero_point))
        integers = self._node("QuantizeLinear", f"{name}.quantize", [name, *held])
        self.last = self._node("DequantizeLinear", f"{name}.dequantize", [integers, *held])
        self.grid = grid

    def _dequantized(self, name, integers, scales):
        zeros = np.zeros(len(scales), integers.dtype)
        held = self._constants(name, integers=integers, scale=np.float32(scales), zero=zeros)
        return self._node("DequantizeLinear", name, held, axis=0)

    def layer(self, op, name, inputs=(), grid=None, **attributes):
        self._requantize(
            self._node(op, name, [self.last, *inputs], **attributes), grid or self.grid
        )

    def weighted(self, op, name, kernel, bias, grid, **attributes):
        """A layer whose `kernel` has its outputs last, and gets a scale for each."""
        scales = np.maximum(np.abs(kernel).reshape(-1, len(bias)).max(axis=0) / 127, 1e-6)
        integers = np.moveaxis(tf.quantize(kernel, scales).eval(), -1, 0)
        bias_scales = scales * self.grid.scale
        inputs = [
            self._dequantized(f"{name}.weight", integers, scales),
            self._dequantized(f"{name}.bias", np.int32(np.rint(bias / bias_scales)), bias_scales),
        ]
        self.layer(op, name, inputs, grid, **attributes)

    def model(self):
        self.nodes[-1].output[0] = "logits"
        image = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, [1, 1, 28, 28])
        logits = helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, [1, 10])
        graph = helper.make_graph(self.nodes, "fashion", [image], [logits], self.constants)
        opsets = [helper.make_opsetid("", 17)]
        return helper.make_model_gen_version(graph, opset_imports=opsets, producer_name="systoflow")


def export(weights, grids):
    """The network in ONNX's layout. A grid that starts at zero does the work of a ReLU."""
    writer = QdqWriter(Grid(1 / 255, -128))
    for number in range(1, len(WIDTHS) + 1):
        name = f"conv{number}"
        kernel, bias = weights[f"{name}/kernel"].transpose(2, 0, 1, 3), weights[f"{name}/bias"]
        writer.weighted("Conv", name, kernel, bias, grids[name], pads=[1, 1, 1, 1])
        writer.layer("MaxPool", f"pool{number}", kernel_shape=[2, 2], strides=[2, 2])
    writer.layer("Flatten", "flatten")
    kernel = weights["dense/kernel"].reshape(-1, WIDTHS[-1], 10).swapaxes(0, 1).reshape(-1, 10)
    writer.weighted("Gemm", "dense", kernel, weights["dense/bias"], grids["dense"], transB=1)
    return writer.model()


def int8_accuracy(path, pixels, classes):
    model = tf.load_model(path)
    [image], [logits] = model.inputs, model.outputs
    with tf.Session(
        graph=model.graph, config=tf.ConfigProto(device_count={"SYSTOLIC": 0})
    ) as session:
        feeds = ({image.tensor: value.reshape(image.shape)} for value in as_input(pixels))
        return np.mean([session.run(logits.tensor, feed).argmax() for feed in feeds] == classes)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--data", type=Path, default=FOLDER)
    parser.add_argument("--output", type=Path, default=DEMO_FOLDER, help="the folder to write to")
    parser.add_argument("--steps", type=int, default=1800, help=f"batches of {BATCH} images")
    options = parser.parse_args()
    if not options.data.is_dir():
        parser.error(f"there is no {options.data}: install dataset-fashion-mnist, or give --data")
    pixels, classes = load(options.data, "train")
    test_pixels, test_classes = load(options.data, "t10k")

    tf.set_random_seed(0)
    images = tf.placeholder(tf.float32, [None, 28, 28, 1])
    outputs = network(images)
    with tf.Session(config=tf.ConfigProto(device_count={"SYSTOLIC": 0})) as session:
        train(session, images, outputs["dense"], pixels, classes, options.steps)
        batches = np.array_split(as_input(test_pixels), 20)
        logits = np.concatenate([session.run(outputs["dense"], {images: x}) for x in batches])
        seen = session.run(outputs, {images: as_input(pixels[:CALIBRATION_IMAGES])})
        weights = session.run({v.op.name: v for v in tf.trainable_variables()})
        model = export(weights, {name: Grid.covering(values) for name, values in seen.items()})

    onnx.checker.check_model(model, full_check=True)
    options.output.mkdir(parents=True, exist_ok=True)
    onnx.save(model, options.output / "fashion.onnx")
    bundled = {"pixels": test_pixels[:BUNDLED_IMAGES], "classes": test_classes[:BUNDLED_IMAGES]}
    np.savez_compressed(options.output / "fashion_test.npz", **bundled)
    as_float = np.mean(logits.argmax(axis=1) == test_classes)
    as_int8 = int8_accuracy(options.output / "fashion.onnx", test_pixels, test_classes)
    print(f"accuracy on the test images: float {as_float:.2%}, int8 {as_int8:.2%}")


if __name__ == "__main__":
    main()
