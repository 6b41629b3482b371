"""`tf.contrib.layers`: layers, initialisers and regularisers, with older arguments."""

from systoflow.client.contrib.encodings import embed_sequence, one_hot_encoding, softmax
from systoflow.client.contrib.layers import (
    avg_pool2d,
    batch_norm,
    conv2d_transpose,
    convolution2d,
    dropout,
    flatten,
    fully_connected,
    layer_norm,
    max_pool2d,
    repeat,
    separable_conv2d,
    stack,
)
from systoflow.client.contrib.weights import (
    apply_regularization,
    l1_regularizer,
    l2_regularizer,
    variance_scaling_initializer,
    xavier_initializer,
)
from systoflow.train.optimize_loss import optimize_loss

conv2d, xavier_initializer_conv2d = convolution2d, xavier_initializer
convolution2d_transpose = conv2d_transpose

__all__ = [
    "apply_regularization",
    "avg_pool2d",
    "batch_norm",
    "conv2d",
    "conv2d_transpose",
    "convolution2d",
    "convolution2d_transpose",
    "dropout",
    "embed_sequence",
    "flatten",
    "fully_connected",
    "l1_regularizer",
    "l2_regularizer",
    "layer_norm",
    "max_pool2d",
    "one_hot_encoding",
    "optimize_loss",
    "repeat",
    "separable_conv2d",
    "softmax",
    "stack",
    "variance_scaling_initializer",
    "xavier_initializer",
    "xavier_initializer_conv2d",
]
