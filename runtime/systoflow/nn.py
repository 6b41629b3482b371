"""`tf.nn`: the ops that neural networks are made of."""

from systoflow.ops import activations, convolution, pooling  # noqa: F401
