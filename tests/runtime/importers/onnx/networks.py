"""Small float networks in the forms that PyTorch and tf2onnx export. Each gives its output."""

import numpy as np

LAST = 2**63 - 1


def _image(net, channels=3, size=12):
    return net.input((1, channels, size, size), declared=("batch", channels, size, size))


def _classifier(net, x, channels):
    return net.dense(net.Flatten(net.GlobalAveragePool(x)), channels, 10)


def resnet(net):
    x = net.Relu(net.conv(_image(net, size=20), 3, 8, (7, 7), strides=[2, 2]))
    x = net.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1])
    x = net.Relu(net.Add(net.conv(net.Relu(net.conv(x, 8, 8)), 8, 8), x))
    shortcut = net.conv(x, 8, 20, (1, 1), strides=[2, 2])
    return _classifier(net, net.Relu(net.Add(net.conv(x, 8, 20, strides=[2, 2]), shortcut)), 20)


def mobilenet(net):
    x = net.Clip(net.conv(_image(net), 3, 8, strides=[2, 2]), 0.0, 6.0)
    wide = net.Clip(net.conv(x, 8, 24, (1, 1)), 0.0, 6.0)
    wide = net.Clip(net.conv(wide, 24, 24, group=24), 0.0, 6.0)
    return _classifier(net, net.Add(x, net.conv(wide, 24, 8, (1, 1))), 8)


def lenet(net):
    """`x.view(x.size(0), -1)` in front of the dense layers, as shape arithmetic."""
    x = net.Relu(net.conv(_image(net, 1, 14), 1, 6, (5, 5), pads=[0] * 4))
    x = net.AveragePool(x, kernel_shape=[2, 2], strides=[2, 2])
    batch = net.Slice(net.Shape(x), [0], [1])
    x = net.Reshape(x, net.Concat(batch, [-1], axis=0))
    return net.dense(net.Relu(net.dense(x, 150, 24)), 24, 10)


def inception(net):
    x = net.Relu(net.conv(_image(net), 3, 8))
    pooled = net.AveragePool(x, kernel_shape=[3, 3], pads=[1] * 4)
    branches = net.conv(x, 8, 4, (1, 5)), net.conv(x, 8, 6, dilations=[2, 2], pads=[2] * 4), pooled
    x = net.MaxPool(net.Concat(*branches, axis=1), kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1)
    return _classifier(net, net.conv(x, 18, 12, group=3), 12)


def audio(net):
    x = net.Relu(net.conv(net.input((1, 4, 40), declared=("batch", 4, "time")), 4, 8, (5,)))
    x = net.Add(x, net.conv(x, 8, 8, (3,), dilations=[2], pads=[4, 0]))
    x = net.MaxPool(x, kernel_shape=[2], strides=[2])
    return _classifier(net, net.LeakyRelu(net.conv(x, 8, 8, (3,), group=8), alpha=0.1), 8)


def keras(net):
    """Channels last at the edges, explicit pads, and dense layers as MatMul and Add."""
    x = net.Transpose(net.input((1, 12, 12, 3), declared=("n", 12, 12, 3)), perm=[0, 3, 1, 2])
    x = net.Relu(net.conv(x, 3, 8, auto_pad="SAME_UPPER"))
    x = net.conv(net.Pad(x, [0, 0, 0, 0, 0, 0, 1, 1]), 8, 8, strides=[2, 2], pads=[0] * 4)
    x = net.Reshape(net.Transpose(net.Sigmoid(x), perm=[0, 2, 3, 1]), [-1, 288])
    return net.Add(net.MatMul(x, net.random(288, 10, scale=0.1)), net.random(10))


def squeeze_excite(net):
    x = net.conv(_image(net), 3, 8)
    x = net.Mul(x, net.Sigmoid(x))
    gate = net.conv(net.Relu(net.conv(net.GlobalAveragePool(x), 8, 4, (1, 1))), 4, 8, (1, 1))
    return _classifier(net, net.HardSwish(net.conv(net.Mul(x, net.HardSigmoid(gate)), 8, 8)), 8)


def unet(net):
    x = net.Relu(net.conv(_image(net, size=8), 3, 8))
    small = net.Relu(net.conv(net.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2]), 8, 8))
    doubled = net.Resize(small, "", np.float32([1, 1, 2, 2]), mode="nearest")
    learnt = net.ConvTranspose(small, net.random(8, 4, 2, 2, scale=0.3), strides=[2, 2])
    left, right = net.Split(net.Concat(x, doubled, learnt, axis=1), [10, 10], axis=1, outputs=2)
    return net.conv(net.Concat(right, net.Slice(left, [2], [LAST], [1]), axis=1), 18, 2, (1, 1))


def attention(net):
    x = net.input((1, 6, 16), declared=("batch", "sequence", 16))

    def linear(x):
        return net.Add(net.MatMul(x, net.random(16, 16, scale=0.25)), net.random(16, scale=0.2))

    def heads(x, perm):
        return net.Transpose(net.Reshape(linear(x), [0, 0, 2, 8]), perm=perm)

    scores = net.Mul(net.MatMul(heads(x, [0, 2, 1, 3]), heads(x, [0, 2, 3, 1])), 8**-0.5)
    mixed = net.MatMul(net.Softmax(scores, axis=-1), heads(x, [0, 2, 1, 3]))
    x = net.Add(x, linear(net.Reshape(net.Transpose(mixed, perm=[0, 2, 1, 3]), [0, 0, 16])))
    return net.LayerNormalization(x, 1 + net.random(16, scale=0.1), net.random(16, scale=0.1))


def lstm(net):
    weights = (net.random(*shape, scale=0.3) for shape in ((2, 32, 6), (2, 32, 8), (2, 64)))
    y = net.LSTM(net.input((5, 2, 6)), *weights, hidden_size=8, direction="bidirectional")
    return net.MatMul(y, net.random(8, 4))
