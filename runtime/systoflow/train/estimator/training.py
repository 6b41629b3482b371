"""The training loop of one task."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from systoflow.client import summary
from systoflow.cluster.failures import log
from systoflow.framework import GraphKeys, Tensor, get_default_graph
from systoflow.ops.rules import required
from systoflow.train.estimator.run_config import RunConfig, session_config_of
from systoflow.train.estimator.spec import EstimatorSpec, scalar_loss
from systoflow.train.estimator.warm_start import WarmStartSettings, warm_started
from systoflow.train.hook import (
    Schedule,
    SessionRunArgs,
    SessionRunContext,
    SessionRunHook,
    SessionRunValues,
    required_global_step,
    step_after,
)
from systoflow.train.hooks import CheckpointSaverHook, CheckpointSaverListener, NanTensorHook
from systoflow.train.monitored_session import MonitoredTrainingSession
from systoflow.train.saver import Saver


class _LogLoss(SessionRunHook):
    def __init__(self, loss: Tensor, every_n_steps: int) -> None:
        self._loss, self._schedule = loss, Schedule(None, every_n_steps)

    def before_run(self, run_context: SessionRunContext) -> SessionRunArgs:
        return SessionRunArgs(self._loss)

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        if self._schedule.is_due(step := step_after(run_context)):
            log.info("loss = %g, step = %d", run_values.results, step)
            self._schedule.mark(step)


def run_training(
    spec: EstimatorSpec,
    config: RunConfig,
    master: str,
    hooks: Sequence[SessionRunHook],
    listeners: Iterable[CheckpointSaverListener],
    warm_start: WarmStartSettings | None,
) -> None:
    """Run the default graph's `train_op` until a hook or the end of the input stops it."""
    _warn_if_steps_are_not_counted()
    loss, scaffold = scalar_loss(spec), warm_started(spec.scaffold, warm_start)
    if not scaffold.saver:
        _add_saver(config)
    hooks = [*hooks, *(spec.training_hooks or ()), NanTensorHook(loss)]
    if config.log_step_count_steps:
        hooks.append(_LogLoss(loss, config.log_step_count_steps))
    if summary.is_available() and not loss.graph.get_collection(GraphKeys.SUMMARIES, "loss:0$"):
        summary.scalar("loss", loss)
    for_chief = list(spec.training_chief_hooks or ())
    steps, seconds = config.save_checkpoints_steps or None, config.save_checkpoints_secs or None
    savers = [hook for hook in (*hooks, *for_chief) if isinstance(hook, CheckpointSaverHook)]
    if not savers and (steps or seconds) and config.model_dir:
        savers.append(CheckpointSaverHook(config.model_dir, seconds, steps, scaffold=scaffold))
        for_chief += savers
    if listeners := list(listeners):
        if not savers:
            raise ValueError("listeners and evaluation need checkpoints, but the config saves none")
        savers[0].listeners += listeners
    with MonitoredTrainingSession(
        master,
        config.is_chief,
        config.model_dir,
        scaffold,
        hooks,
        for_chief,
        save_checkpoint_secs=None,
        save_summaries_steps=config.save_summary_steps,
        config=session_config_of(config),
        log_step_count_steps=config.log_step_count_steps,
    ) as session:
        while not session.should_stop():
            session.run(required(spec.train_op, "train_op"))


def _add_saver(config: RunConfig) -> None:
    if not (graph := get_default_graph()).get_collection(GraphKeys.SAVERS):
        most, hours = config.keep_checkpoint_max, config.keep_checkpoint_every_n_hours
        saver = Saver(max_to_keep=most, keep_checkpoint_every_n_hours=hours)
        graph.add_to_collection(GraphKeys.SAVERS, saver)


def _warn_if_steps_are_not_counted() -> None:
    step = required_global_step()
    writes = [op for op in step.graph.get_operations() if op.type in ("Assign", "AssignAdd")]
    if all(op is step.initializer or op.attrs["variable"][0] != step.op.name for op in writes):
        log.warning(
            "Nothing adds to the global step, so `steps` will never be reached: "
            "pass global_step=tf.train.get_global_step() to the optimiser's minimize"
        )
