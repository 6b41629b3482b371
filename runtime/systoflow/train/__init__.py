"""`tf.train`: optimisers, input threads, checkpoints and clusters."""

import importlib
from typing import TYPE_CHECKING

from systoflow.client.absent import absent
from systoflow.client.state import queue_runner
from systoflow.client.state.queue_runner import QueueRunner, add_queue_runner, start_queue_runners
from systoflow.cluster.options import ClusterOptions
from systoflow.cluster.server import Server
from systoflow.cluster.spec import ClusterSpec
from systoflow.cluster.tf_config import TFConfig
from systoflow.train.checkpoint_state import CheckpointReader as NewCheckpointReader
from systoflow.train.checkpoint_state import CheckpointReader as load_checkpoint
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
from systoflow.train.device_setter import replica_device_setter
from systoflow.train.graph_io import write_graph
from systoflow.train.hook import SessionRunArgs, SessionRunContext, SessionRunHook, SessionRunValues
from systoflow.train.hooks import (
    CheckpointSaverHook,
    CheckpointSaverListener,
    FinalOpsHook,
    LoggingTensorHook,
    NanLossDuringTrainingError,
    NanTensorHook,
    StepCounterHook,
    StopAtStepHook,
    SummarySaverHook,
)
from systoflow.train.monitored_session import (
    MonitoredSession,
    MonitoredTrainingSession,
    SingularMonitoredSession,
)
from systoflow.train.moving_average import ExponentialMovingAverage
from systoflow.train.optimizer import Optimizer
from systoflow.train.optimizers import (
    AdadeltaOptimizer,
    AdagradOptimizer,
    AdamOptimizer,
    FtrlOptimizer,
    GradientDescentOptimizer,
    MomentumOptimizer,
    RMSPropOptimizer,
)
from systoflow.train.saver import (
    Saver,
    SaverDef,
    export_meta_graph,
    import_meta_graph,
    init_from_checkpoint,
)
from systoflow.train.scaffold import ChiefSessionCreator, Scaffold, WorkerSessionCreator
from systoflow.train.steps import (
    cosine_decay,
    create_global_step,
    exponential_decay,
    get_global_step,
    get_or_create_global_step,
    global_step,
    inverse_time_decay,
    natural_exp_decay,
    piecewise_constant,
    polynomial_decay,
)
from systoflow.train.supervisor import Supervisor
from systoflow.train.sync_replicas import SyncReplicasOptimizer

if TYPE_CHECKING:
    from systoflow.train.data.train_api import (
        BytesList,
        Example,
        Feature,
        FeatureList,
        FeatureLists,
        Features,
        FloatList,
        Int64List,
        SequenceExample,
        batch,
        batch_join,
        input_producer,
        limit_epochs,
        match_filenames_once,
        range_input_producer,
        shuffle_batch,
        shuffle_batch_join,
        slice_input_producer,
        string_input_producer,
        summary_iterator,
    )
else:

    def __getattr__(name):
        """The names for input, which only the programs that use them import."""
        if name in __all__:
            return getattr(importlib.import_module("systoflow.train.data.train_api"), name)
        raise absent(__name__, name)

    def __dir__():
        return __all__


__all__ = [
    "AdadeltaOptimizer",
    "AdagradOptimizer",
    "AdamOptimizer",
    "BytesList",
    "CheckpointSaverHook",
    "CheckpointSaverListener",
    "CheckpointState",
    "ChiefSessionCreator",
    "ClusterOptions",
    "ClusterSpec",
    "Coordinator",
    "Example",
    "ExponentialMovingAverage",
    "Feature",
    "FeatureList",
    "FeatureLists",
    "Features",
    "FinalOpsHook",
    "FloatList",
    "FtrlOptimizer",
    "GradientDescentOptimizer",
    "Int64List",
    "LoggingTensorHook",
    "MomentumOptimizer",
    "MonitoredSession",
    "MonitoredTrainingSession",
    "NanLossDuringTrainingError",
    "NanTensorHook",
    "NewCheckpointReader",
    "Optimizer",
    "QueueRunner",
    "RMSPropOptimizer",
    "Saver",
    "SaverDef",
    "Scaffold",
    "SequenceExample",
    "Server",
    "SessionRunArgs",
    "SessionRunContext",
    "SessionRunHook",
    "SessionRunValues",
    "SingularMonitoredSession",
    "StepCounterHook",
    "StopAtStepHook",
    "SummarySaverHook",
    "Supervisor",
    "SyncReplicasOptimizer",
    "TFConfig",
    "WorkerSessionCreator",
    "add_queue_runner",
    "batch",
    "batch_join",
    "checkpoint_exists",
    "cosine_decay",
    "create_global_step",
    "exponential_decay",
    "export_meta_graph",
    "get_checkpoint_state",
    "get_global_step",
    "get_or_create_global_step",
    "global_step",
    "import_meta_graph",
    "init_from_checkpoint",
    "input_producer",
    "inverse_time_decay",
    "latest_checkpoint",
    "limit_epochs",
    "list_variables",
    "load_checkpoint",
    "load_variable",
    "match_filenames_once",
    "natural_exp_decay",
    "piecewise_constant",
    "polynomial_decay",
    "queue_runner",
    "range_input_producer",
    "replica_device_setter",
    "shuffle_batch",
    "shuffle_batch_join",
    "slice_input_producer",
    "start_queue_runners",
    "string_input_producer",
    "summary_iterator",
    "update_checkpoint_state",
    "write_graph",
]
