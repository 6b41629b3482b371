"""The op library's share of the names that `import systoflow as tf` offers.

Each module lists its own in `__all__`.
"""

# ruff: noqa: F403
from typing import TYPE_CHECKING

from systoflow import nn as _nn  # noqa: F401 (Defines the ops that only tf.nn offers.)
from systoflow.ops.activations import *
from systoflow.ops.arithmetic import *
from systoflow.ops.broadcasting import *
from systoflow.ops.checks import *
from systoflow.ops.clipping import *
from systoflow.ops.creation import *
from systoflow.ops.functions import *
from systoflow.ops.gathering import *
from systoflow.ops.gradients import *
from systoflow.ops.joining import *
from systoflow.ops.linalg import *
from systoflow.ops.logic import *
from systoflow.ops.reductions import *
from systoflow.ops.sampling import *
from systoflow.ops.shapes import *
from systoflow.ops.slicing import *
from systoflow.ops.sparse import *
from systoflow.state.accumulator import *
from systoflow.state.initializers import *
from systoflow.state.queues import *
from systoflow.state.scopes import *
from systoflow.state.variable_ops import *
from systoflow.state.variables import *

if not TYPE_CHECKING:
    __all__ = [name for name in dir() if not name.startswith("_") and name != "TYPE_CHECKING"]
