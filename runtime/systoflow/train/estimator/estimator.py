"""The estimator: it builds a new graph for each call, and keeps the model in checkpoints."""

from __future__ import annotations

import copy
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

from systoflow.client.metrics.totals import Metric
from systoflow.cluster.failures import log
from systoflow.framework import Graph, Nest, Tensor, Value
from systoflow.framework.paths import PathLike
from systoflow.framework.scope import DeviceFunction
from systoflow.ops.examples import Parsed
from systoflow.train import checkpoint_state
from systoflow.train.device_setter import replica_device_setter
from systoflow.train.estimator import inference
from systoflow.train.estimator.export import ReceiverFn
from systoflow.train.estimator.inference import Results
from systoflow.train.estimator.run_config import RunConfig, join_cluster
from systoflow.train.estimator.spec import EstimatorSpec, ModeKeys
from systoflow.train.estimator.training import run_training
from systoflow.train.estimator.user_functions import (
    InputFn,
    call_with_wanted,
    check_model_fn,
    read_input,
)
from systoflow.train.estimator.warm_start import WarmStartSettings, warm_started
from systoflow.train.hook import SessionRunHook
from systoflow.train.hooks import CheckpointSaverListener, StopAtStepHook
from systoflow.train.monitored_session import MonitoredSession
from systoflow.train.saved_model.builder import Assets
from systoflow.train.scaffold import ChiefSessionCreator
from systoflow.train.steps import create_global_step

Hooks = Iterable[SessionRunHook] | None


class Estimator:
    """Trains, evaluates and exports what `model_fn(features, labels, mode, params, config)` builds.

    `model_fn` gives an `EstimatorSpec`, and may leave out any argument but the first. Training goes
    on from the newest checkpoint in `model_dir`. If there is none, the trainable variables come
    from the checkpoint or folder `warm_start_from`, if that is given.
    """

    def __init__(
        self,
        model_fn: Callable[..., EstimatorSpec],
        model_dir: PathLike | None = None,
        config: RunConfig | None = None,
        params: object = None,
        warm_start_from: PathLike | WarmStartSettings | None = None,
    ) -> None:
        check_model_fn(model_fn, params is not None)
        config = config or RunConfig()
        self.model_dir = _folder(model_dir, config)
        self.config = config.replace(model_dir=self.model_dir)
        self.params = {} if params is None else copy.copy(params)
        if not isinstance(warm_start_from, WarmStartSettings | None):
            warm_start_from = WarmStartSettings(warm_start_from)
        self._model_fn, self._warm_start = model_fn, warm_start_from

    def model_fn(
        self,
        features: Nest[Tensor] | Parsed,
        labels: Nest[Tensor] | None,
        mode: str,
        config: RunConfig,
    ) -> EstimatorSpec:
        """Call the user's `model_fn`, with the estimator's `params`."""
        offered = {"features": features, "labels": labels, "mode": mode, "config": config}
        spec = call_with_wanted(self._model_fn, params=self.params, **offered)
        if not isinstance(spec, EstimatorSpec):
            raise ValueError(f"a model_fn must give an EstimatorSpec, got {spec!r:.80}")
        return EstimatorSpec(mode, *spec[1:])  # Checked again, in case it named another mode.

    def train(
        self,
        input_fn: InputFn,
        hooks: Hooks = None,
        steps: int | None = None,
        max_steps: int | None = None,
        saving_listeners: Iterable[CheckpointSaverListener] | None = None,
    ) -> Self:
        """Train for `steps` more steps, or until step `max_steps`, or to the end of the input.

        In a cluster, each task does its own part: a parameter server serves until it is stopped.
        """
        if steps is not None and max_steps is not None:
            raise ValueError("give steps or max_steps, not both")
        check_steps(steps=steps, max_steps=max_steps)
        master, task = join_cluster(self.config), self.config.task
        if task.worker_index is None:
            return self
        stop = [StopAtStepHook(steps, max_steps)] if steps or max_steps else []
        placer = replica_device_setter(cluster=task.cluster, worker_device=task.device)
        with self._new_graph(placer):
            spec, starters = self._build(input_fn, ModeKeys.TRAIN)
            hooks = [*starters, *(hooks or ()), *stop]
            listeners = saving_listeners or ()
            run_training(spec, self.config, master, hooks, listeners, self._warm_start)
        return self

    def evaluate(
        self,
        input_fn: InputFn,
        steps: int | None = None,
        hooks: Hooks = None,
        checkpoint_path: PathLike | None = None,
        name: str | None = None,
    ) -> Results:
        """The metrics, "loss" and "global_step", over `steps` batches or the whole input."""
        check_steps(steps=steps)
        checkpoint = checkpoint_path or self.latest_checkpoint()
        with self._new_graph():
            spec, starters = self._build(input_fn, ModeKeys.EVAL)
            creator = self._restorer(spec, checkpoint)
            results = inference.run_evaluation(spec, creator, [*starters, *(hooks or ())], steps)
        inference.report_evaluation(results, self.eval_dir(name))
        return results

    def predict(
        self,
        input_fn: InputFn,
        predict_keys: Iterable[str] | None = None,
        hooks: Hooks = None,
        checkpoint_path: PathLike | None = None,
        yield_single_examples: bool = True,
    ) -> Iterator[Any]:
        """The predictions for each example of the input, computed as they are asked for."""
        checkpoint = checkpoint_path or self.latest_checkpoint()
        with self._new_graph():
            spec, starters = self._build(input_fn, ModeKeys.PREDICT)
            predictions = inference.chosen_predictions(spec, predict_keys)
            hooks = [*starters, *(hooks or ()), *(spec.prediction_hooks or ())]
            creator = self._restorer(spec, checkpoint)
            session = MonitoredSession(creator, hooks)
        with session:  # Outside the graph's block, which would last between the caller's turns.
            while not session.should_stop():
                batch = session.run(predictions)
                yield from inference.examples_of(batch) if yield_single_examples else [batch]

    def export_saved_model(
        self,
        export_dir_base: PathLike,
        serving_input_receiver_fn: ReceiverFn,
        assets_extra: Assets | None = None,
        as_text: bool = False,
        checkpoint_path: PathLike | None = None,
        strip_default_attrs: bool = True,
    ) -> bytes:
        """Write a saved model in a new folder that is named by the time, and give its path.

        `assets_extra` has files to copy into its folder "assets.extra", by their names there.
        """
        checkpoint = checkpoint_path or self._required_checkpoint()
        with self._new_graph():
            receiver = serving_input_receiver_fn()
            spec = self.model_fn(receiver.features, None, ModeKeys.PREDICT, self.config)
            base = os.fsdecode(export_dir_base)
            folder = inference.run_export(
                spec, receiver, self.config, checkpoint, base, assets_extra
            )
        return os.fsencode(folder)

    export_savedmodel = export_saved_model

    def latest_checkpoint(self) -> str | None:
        """The newest checkpoint in `model_dir`, or None."""
        return checkpoint_state.latest_checkpoint(self.model_dir)

    def eval_dir(self, name: str | None = None) -> str:
        """Where an evaluation of this name writes for TensorBoard."""
        return os.path.join(self.model_dir, f"eval_{name}" if name else "eval")

    def get_variable_names(self) -> list[str]:
        """The variables in the newest checkpoint."""
        return [name for name, _ in checkpoint_state.list_variables(self._required_checkpoint())]

    def get_variable_value(self, name: str) -> Value:
        """A variable's value in the newest checkpoint."""
        return checkpoint_state.load_variable(self._required_checkpoint(), name)

    def _restorer(self, spec: EstimatorSpec, checkpoint: PathLike | None) -> ChiefSessionCreator:
        if checkpoint is None and self._warm_start is None:
            log.warning("%s holds no checkpoint, so the model is untrained", self.model_dir)
        scaffold = warm_started(spec.scaffold, None if checkpoint else self._warm_start)
        return inference.restorer(scaffold, self.config, checkpoint)

    def _required_checkpoint(self) -> str:
        if (checkpoint := self.latest_checkpoint()) is None:
            raise ValueError(f"{self.model_dir} holds no checkpoint: train the estimator first")
        return checkpoint

    @contextmanager
    def _new_graph(self, placer: DeviceFunction | None = None) -> Iterator[None]:
        with Graph().as_default() as graph, graph.device(placer):
            graph.seed = self.config.tf_random_seed
            create_global_step()
            yield

    def _build(self, input_fn: InputFn, mode: str) -> tuple[EstimatorSpec, list[SessionRunHook]]:
        offered = {"mode": mode, "params": self.params, "config": self.config}
        features, labels, hooks = read_input(input_fn, **offered)
        labels = None if mode == ModeKeys.PREDICT else labels
        return self.model_fn(features, labels, mode, self.config), hooks


def add_metrics(estimator: Estimator, metric_fn: Callable[..., Mapping[str, Metric]]) -> Estimator:
    """An estimator that also evaluates `metric_fn(features, labels, predictions, config)`."""

    def model_fn(
        features: Nest[Tensor], labels: Nest[Tensor] | None, mode: str, config: RunConfig
    ) -> EstimatorSpec:
        spec = estimator.model_fn(features, labels, mode, config)
        if mode != ModeKeys.EVAL:
            return spec
        offered = {"features": features, "labels": labels, "predictions": spec.predictions}
        added = call_with_wanted(metric_fn, config=config, **offered)
        return spec._replace(eval_metric_ops={**(spec.eval_metric_ops or {}), **added})

    extended = copy.copy(estimator)
    extended._model_fn = model_fn
    return extended


def check_steps(**counts: int | None) -> None:
    """Raise ValueError, naming the argument, unless each count is positive or None."""
    for name, count in counts.items():
        if count is not None and count <= 0:
            raise ValueError(f"{name} must be positive, or None, got {count}")


def _folder(model_dir: PathLike | None, config: RunConfig) -> str:
    given = {os.fspath(folder) for folder in (model_dir, config.model_dir) if folder}
    if len(given) > 1:
        raise ValueError(f"model_dir is {model_dir}, but the config's is {config.model_dir}")
    if given:
        return given.pop()
    if config.task_type == "evaluator":
        raise ValueError("an evaluator needs the model_dir in which the chief saves")
    folder = tempfile.mkdtemp(prefix="systoflow-model-")
    log.warning("No model_dir was given, so the model is kept in %s", folder)
    return folder
