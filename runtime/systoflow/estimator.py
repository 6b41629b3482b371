"""`tf.estimator`: train, evaluate and export a model, alone or on a cluster."""

from typing import TYPE_CHECKING

from systoflow.client.absent import absent
from systoflow.train.estimator import early_stopping as experimental
from systoflow.train.estimator import export, inputs
from systoflow.train.estimator.estimator import Estimator, add_metrics
from systoflow.train.estimator.exporters import (
    BestExporter,
    Exporter,
    FinalExporter,
    LatestExporter,
)
from systoflow.train.estimator.run_config import RunConfig
from systoflow.train.estimator.spec import EstimatorSpec, ModeKeys
from systoflow.train.estimator.warm_start import WarmStartSettings
from systoflow.train.estimator.whole_run import EvalSpec, TrainSpec, train_and_evaluate
from systoflow.train.hook import SessionRunArgs, SessionRunHook
from systoflow.train.hooks import (
    CheckpointSaverHook,
    CheckpointSaverListener,
    LoggingTensorHook,
    NanTensorHook,
    StepCounterHook,
    StopAtStepHook,
    SummarySaverHook,
)

__all__ = [
    "BestExporter",
    "CheckpointSaverHook",
    "CheckpointSaverListener",
    "Estimator",
    "EstimatorSpec",
    "EvalSpec",
    "Exporter",
    "FinalExporter",
    "LatestExporter",
    "LoggingTensorHook",
    "ModeKeys",
    "NanTensorHook",
    "RunConfig",
    "SessionRunArgs",
    "SessionRunHook",
    "StepCounterHook",
    "StopAtStepHook",
    "SummarySaverHook",
    "TrainSpec",
    "WarmStartSettings",
    "add_metrics",
    "experimental",
    "export",
    "inputs",
    "train_and_evaluate",
]

if not TYPE_CHECKING:

    def __getattr__(name):
        raise absent(__name__, name)
