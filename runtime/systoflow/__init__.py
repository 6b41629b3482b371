"""A dataflow runtime with TensorFlow 1's API: `import systoflow as tf`.

Names are imported when first used, so that importing the package itself costs nothing.
"""

import importlib.util
from typing import TYPE_CHECKING

from systoflow.client.absent import absent

__version__ = "0.2.0"
VERSION = __version__

# Each of these modules lists its share of the public names in `__all__`. Lightest first.
_AREAS = ("api", "quant.api", "importers.api", "train.data.api")
_NAMESPACES = (
    "app",
    "compat",
    "contrib",
    "data",
    "debugging",
    "errors",
    "estimator",
    "extend",
    "feature_column",
    "flags",
    "gfile",
    "graph_util",
    "image",
    "initializers",
    "io",
    "layers",
    "linalg",
    "logging",
    "lookup",
    "losses",
    "math",
    "metrics",
    "nn",
    "onnx_backend",
    "python_io",
    "quantization",
    "queue",
    "random",
    "saved_model",
    "sparse",
    "strings",
    "summary",
    "test",
    "train",
)

if TYPE_CHECKING:
    from systoflow import app as app
    from systoflow import compat as compat
    from systoflow import contrib as contrib
    from systoflow import data as data
    from systoflow import debugging as debugging
    from systoflow import errors as errors
    from systoflow import estimator as estimator
    from systoflow import extend as extend
    from systoflow import feature_column as feature_column
    from systoflow import flags as flags
    from systoflow import gfile as gfile
    from systoflow import graph_util as graph_util
    from systoflow import image as image
    from systoflow import initializers as initializers
    from systoflow import io as io
    from systoflow import layers as layers
    from systoflow import linalg as linalg
    from systoflow import logging as logging
    from systoflow import lookup as lookup
    from systoflow import losses as losses
    from systoflow import math as math
    from systoflow import metrics as metrics
    from systoflow import nn as nn
    from systoflow import python_io as python_io
    from systoflow import quantization as quantization
    from systoflow import queue as queue
    from systoflow import random as random
    from systoflow import saved_model as saved_model
    from systoflow import sparse as sparse
    from systoflow import strings as strings
    from systoflow import test as test
    from systoflow import train as train
    from systoflow.api import *  # noqa: F403
    from systoflow.importers.api import *  # noqa: F403
    from systoflow.quant.api import *  # noqa: F403
    from systoflow.train.data.api import *  # noqa: F403
else:

    def _load(module):
        return importlib.import_module(f"{__name__}.{module}")

    def __getattr__(name):
        if name in _NAMESPACES:
            return _load(name)
        if name == "__all__":
            return sorted(name for area in _AREAS for name in _load(area).__all__)
        # `from systoflow import cli` asks here first, and must not load the op libraries.
        if not name.startswith("_") and importlib.util.find_spec(f"{__name__}.{name}") is None:
            for area in map(_load, _AREAS):
                if name in area.__all__:
                    globals()[name] = getattr(area, name)
                    return globals()[name]
        raise absent(__name__, name)

    def __dir__():
        return [*__getattr__("__all__"), *_NAMESPACES]
