"""For programs that reach TensorFlow 1's API through `tf.compat.v1`."""

import systoflow as v1

__all__ = ["v1"]
