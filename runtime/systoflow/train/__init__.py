"""`tf.train`: optimisers, input threads, checkpoints and clusters."""

from systoflow.train.checkpoint_state import (
    CheckpointState,
    checkpoint_exists,
    get_checkpoint_state,
    latest_checkpoint,
    list_variables,
    load_variable,
    update_checkpoint_state,
)
from systoflow.train.coordinator import Coordinator
from systoflow.train.optimizer import Optimizer
from systoflow.train.optimizers import (
    AdagradOptimizer,
    AdamOptimizer,
    GradientDescentOptimizer,
    MomentumOptimizer,
    RMSPropOptimizer,
)
from systoflow.train.queue_runner import QueueRunner, add_queue_runner, start_queue_runners
from systoflow.train.saver import Saver
from systoflow.train.steps import (
    cosine_decay,
    create_global_step,
    exponential_decay,
    get_global_step,
    get_or_create_global_step,
    global_step,
    piecewise_constant,
    polynomial_decay,
)

__all__ = [
    "AdagradOptimizer",
    "AdamOptimizer",
    "CheckpointState",
    "Coordinator",
    "GradientDescentOptimizer",
    "MomentumOptimizer",
    "Optimizer",
    "QueueRunner",
    "RMSPropOptimizer",
    "Saver",
    "add_queue_runner",
    "checkpoint_exists",
    "cosine_decay",
    "create_global_step",
    "exponential_decay",
    "get_checkpoint_state",
    "get_global_step",
    "get_or_create_global_step",
    "global_step",
    "latest_checkpoint",
    "list_variables",
    "load_variable",
    "piecewise_constant",
    "polynomial_decay",
    "start_queue_runners",
    "update_checkpoint_state",
]
