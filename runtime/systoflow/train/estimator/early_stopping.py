"""`tf.estimator.experimental`: hooks that end the training, going by its evaluations so far."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Callable
from functools import partial
from typing import Any

from systoflow.client import events
from systoflow.client.state.variables import Variable
from systoflow.cluster.failures import log
from systoflow.framework import errors, paths
from systoflow.framework.paths import PathLike
from systoflow.ops import is_variable_initialized
from systoflow.train.estimator.estimator import Estimator
from systoflow.train.hook import (
    Schedule,
    SessionRunArgs,
    SessionRunContext,
    SessionRunHook,
    SessionRunValues,
    step_after,
)

__all__ = [
    "make_early_stopping_hook",
    "stop_if_higher_hook",
    "stop_if_lower_hook",
    "stop_if_no_decrease_hook",
    "stop_if_no_increase_hook",
]

History = list[tuple[int, float]]
"""The global step and a metric's value at each evaluation, earliest first."""


class _StopWhen(SessionRunHook):
    """The chief decides, and tells the other workers by initialising a variable."""

    def __init__(self, should_stop: Callable[[], bool], schedule: Schedule, is_chief: bool) -> None:
        self._should_stop, self._schedule, self._is_chief = should_stop, schedule, is_chief

    def begin(self) -> None:
        # In no collection, so that nothing else initialises it, and no checkpoint holds it.
        self._signal = Variable(True, False, [], name="signal_early_stopping")
        self._is_signalled = is_variable_initialized(self._signal)

    def before_run(self, run_context: SessionRunContext) -> SessionRunArgs | None:
        return None if self._is_chief else SessionRunArgs(self._is_signalled)

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        if run_values.results:
            run_context.request_stop()
        elif self._is_chief and self._schedule.is_due(step := step_after(run_context)):
            self._schedule.mark(step)
            if self._should_stop():
                log.info("Stopping early, at step %d", step)
                run_context.session.run(self._signal.initializer)
                run_context.request_stop()


def make_early_stopping_hook(
    estimator: Estimator,
    should_stop_fn: Callable[[], bool],
    run_every_secs: float | None = 60,
    run_every_steps: int | None = None,
) -> SessionRunHook:
    """A hook that ends every worker's training once `should_stop_fn()` holds on the chief."""
    schedule = Schedule(None if run_every_steps else run_every_secs, run_every_steps)
    return _StopWhen(should_stop_fn, schedule, estimator.config.is_chief)


def _history(folder: PathLike, metric: str) -> History:
    found: dict[str, dict[int, float]] = {}
    for name in sorted(paths.list_dir(folder)) if paths.is_dir(folder) else ():
        if not name.startswith("events.out.tfevents."):
            continue
        with contextlib.suppress(errors.DataLossError):  # The evaluator may be writing it.
            for event in events.summary_iterator(os.path.join(folder, name)):
                for value in event.summary.value:
                    found.setdefault(value.tag, {})[event.step] = value.simple_value
    if found and metric not in found:
        raise ValueError(f"the evaluations have no metric {metric!r}, only {sorted(found)}")
    return sorted(found.get(metric, {}).items())


def _watching(
    is_over: Callable[[History], bool],
    estimator: Estimator,
    metric_name: str,
    eval_dir: PathLike | None = None,
    min_steps: int = 0,
    run_every_secs: float | None = 60,
    run_every_steps: int | None = None,
) -> SessionRunHook:
    if not events.is_available():
        raise ModuleNotFoundError(f"early stopping reads summaries, and {events.INSTALL_ADVICE}")

    def should_stop() -> bool:
        history = _history(eval_dir or estimator.eval_dir(), metric_name)
        return is_over([(step, value) for step, value in history if step >= min_steps])

    return make_early_stopping_hook(estimator, should_stop, run_every_secs, run_every_steps)


def _has_stalled(history: History, sign: int, patience: int) -> bool:
    """Whether `sign` times the value has ever gone `patience` steps without a new high."""
    best, best_step = -math.inf, history[0][0] if history else 0
    for step, value in history:
        if sign * value > best:
            best, best_step = sign * value, step
        if step - best_step >= patience:
            return True
    return False


def stop_if_no_decrease_hook(
    estimator: Estimator,
    metric_name: str,
    max_steps_without_decrease: int,
    *args: Any,
    **options: Any,
) -> SessionRunHook:
    """Stops once a metric's least value is so many steps older than an evaluation.

    It reads `eval_dir` every `run_every_secs` (60) or `run_every_steps`, and ignores the
    evaluations before `min_steps`.
    """
    is_over = partial(_has_stalled, sign=-1, patience=max_steps_without_decrease)
    return _watching(is_over, estimator, metric_name, *args, **options)


def stop_if_no_increase_hook(
    estimator: Estimator,
    metric_name: str,
    max_steps_without_increase: int,
    *args: Any,
    **options: Any,
) -> SessionRunHook:
    """Like `stop_if_no_decrease_hook`, for a metric that should rise."""
    is_over = partial(_has_stalled, sign=1, patience=max_steps_without_increase)
    return _watching(is_over, estimator, metric_name, *args, **options)


def stop_if_lower_hook(
    estimator: Estimator, metric_name: str, threshold: float, *args: Any, **options: Any
) -> SessionRunHook:
    """Stops once a metric has been below `threshold`. See `stop_if_no_decrease_hook`."""
    return _watching(
        lambda history: any(x < threshold for _, x in history),
        estimator,
        metric_name,
        *args,
        **options,
    )


def stop_if_higher_hook(
    estimator: Estimator, metric_name: str, threshold: float, *args: Any, **options: Any
) -> SessionRunHook:
    """Stops once a metric has been above `threshold`. See `stop_if_no_decrease_hook`."""
    return _watching(
        lambda history: any(x > threshold for _, x in history),
        estimator,
        metric_name,
        *args,
        **options,
    )
