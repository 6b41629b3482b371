"""The standard hooks: stopping, checkpoints, summaries and logs."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from systoflow.client.summary import FileWriter, shared_writer
from systoflow.cluster.failures import log
from systoflow.framework import FeedDict, Fetch, Fetches, Operation, Tensor, get_default_graph, nest
from systoflow.framework.paths import PathLike
from systoflow.train.coordinator import Coordinator
from systoflow.train.hook import (
    Schedule,
    SessionRunArgs,
    SessionRunContext,
    SessionRunHook,
    SessionRunValues,
    current_step,
    required_global_step,
    step_after,
)
from systoflow.train.saver import Saver
from systoflow.train.scaffold import Scaffold, default_saver

if TYPE_CHECKING:
    from systoflow.client.session import Session


class StopAtStepHook(SessionRunHook):
    """Stops after `num_steps` more steps, or at `last_step`: at once, if that has been reached."""

    def __init__(self, num_steps: int | None = None, last_step: int | None = None) -> None:
        if (num_steps is None) == (last_step is None):
            raise ValueError("give either num_steps or last_step")
        self._num_steps = num_steps or 0
        self._last_step = last_step

    def begin(self) -> None:
        required_global_step()

    def after_create_session(self, session: Session, coord: Coordinator) -> None:
        step = current_step(session)
        if self._last_step is None:
            self._last_step = step + self._num_steps
        if step >= self._last_step:
            coord.request_stop()

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        if step_after(run_context) >= (self._last_step or 0):
            run_context.request_stop()


class CheckpointSaverListener:
    """Is told of a `CheckpointSaverHook`'s saves. A subclass overrides what it cares about."""

    def begin(self) -> None:
        """Once, while the graph can still be changed."""

    def before_save(self, session: Session, global_step_value: int) -> None:
        """Called before each save."""

    def after_save(self, session: Session, global_step_value: int) -> bool | None:
        """Called after each save. A true result stops the training."""

    def end(self, session: Session, global_step_value: int) -> None:
        """Called after the last save."""


class CheckpointSaverHook(SessionRunHook):
    """Saves at the start, then every `save_secs` or `save_steps`, and at the end."""

    def __init__(
        self,
        checkpoint_dir: PathLike,
        save_secs: float | None = None,
        save_steps: int | None = None,
        saver: Saver | None = None,
        checkpoint_basename: str = "model.ckpt",
        scaffold: Scaffold | None = None,
        listeners: Iterable[CheckpointSaverListener] | None = None,
    ) -> None:
        self.listeners = list(listeners or ())
        self._path = os.path.join(checkpoint_dir, checkpoint_basename)
        self._schedule = Schedule(save_secs, save_steps)
        self._given_saver = saver or (scaffold and scaffold.saver)

    def begin(self) -> None:
        required_global_step()
        self._saver = self._given_saver or default_saver()
        for listener in self.listeners:
            listener.begin()

    def after_create_session(self, session: Session, coord: Coordinator) -> None:
        self._save(session, current_step(session))

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        step = step_after(run_context)
        if self._schedule.is_due(step) and self._save(run_context.session, step):
            run_context.request_stop()

    def end(self, session: Session) -> None:
        step, last = current_step(session), self._schedule.last
        if last and last[1] == step:  # The listeners know of it, but a run need not count a step.
            self._saver.save(session, self._path, step)
        else:
            self._save(session, step)
        for listener in self.listeners:
            listener.end(session, step)

    def _save(self, session: Session, step: int) -> bool:
        """Says whether a listener wants to stop."""
        for listener in self.listeners:
            listener.before_save(session, step)
        self._saver.save(session, self._path, step)
        self._schedule.mark(step)
        answers = [listener.after_save(session, step) for listener in self.listeners]
        return any(answers)


class _WritingHook(SessionRunHook):
    """Writes for TensorBoard, to the writer that it is given or else to the folder's."""

    def __init__(
        self, schedule: Schedule, output_dir: PathLike | None, writer: FileWriter | None
    ) -> None:
        if output_dir is not None and writer is not None:
            raise ValueError("give output_dir or summary_writer, not both")
        self._schedule = schedule
        self._output_dir = output_dir
        self._given_writer = writer

    def begin(self) -> None:
        required_global_step()
        folder = self._output_dir
        self._writer = self._given_writer if folder is None else shared_writer(folder)

    def end(self, session: Session) -> None:
        if self._writer:
            self._writer.flush()

    def _start(self, session: Session) -> int:
        """Give the step that training starts from, after which TensorBoard forgets older runs."""
        step = current_step(session)
        if self._writer:
            self._writer.add_session_start(step + 1)
        return step


class SummarySaverHook(_WritingHook):
    """Fetches `summary_op` with a run every `save_steps` or `save_secs`, and writes it.

    A summary has the global step as its run left it, so the first is that of step 1.
    """

    def __init__(
        self,
        save_steps: int | None = None,
        save_secs: float | None = None,
        output_dir: PathLike | None = None,
        summary_writer: FileWriter | None = None,
        scaffold: Scaffold | None = None,
        summary_op: Fetches | None = None,
    ) -> None:
        super().__init__(Schedule(save_secs, save_steps), output_dir, summary_writer)
        if output_dir is None and summary_writer is None:
            raise ValueError("give either output_dir or summary_writer")
        if (scaffold is None) == (summary_op is None):
            raise ValueError("give either scaffold or summary_op")
        self._scaffold = scaffold
        self._summary_op = summary_op

    def after_create_session(self, session: Session, coord: Coordinator) -> None:
        wanted = self._scaffold.summary_op if self._scaffold else self._summary_op
        self._summaries = [summary for summary in nest.as_list(wanted) if summary is not None]
        self._step = self._start(session)
        self._schedule.last = None

    def before_run(self, run_context: SessionRunContext) -> SessionRunArgs | None:
        return SessionRunArgs(self._summaries) if self._schedule.is_due(self._step + 1) else None

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        self._step = step_after(run_context)
        if self._writer and run_values.results:
            self._writer.add_summary(b"".join(run_values.results), self._step)
            self._schedule.mark(self._step)


class StepCounterHook(_WritingHook):
    """Logs `global_step/sec` at the level INFO, and writes it as a scalar if told where."""

    def __init__(
        self,
        every_n_steps: int | None = 100,
        every_n_secs: float | None = None,
        output_dir: PathLike | None = None,
        summary_writer: FileWriter | None = None,
    ) -> None:
        schedule = Schedule(every_n_secs, every_n_steps if every_n_secs is None else None)
        super().__init__(schedule, output_dir, summary_writer)

    def after_create_session(self, session: Session, coord: Coordinator) -> None:
        self._schedule.mark(self._start(session))

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        if self._schedule.last and self._schedule.is_due(step := step_after(run_context)):
            then, earlier_step = self._schedule.last
            rate = (step - earlier_step) / (time.monotonic() - then)
            log.info("global_step/sec: %g", rate)
            if self._writer:
                self._writer.add_scalars({"global_step/sec": rate}, step)
            self._schedule.mark(step)


class LoggingTensorHook(SessionRunHook):
    """Prints tensors to standard error: each `every_n_iter` runs or `every_n_secs`; `at_end`."""

    def __init__(
        self,
        tensors: Mapping[str, Fetch] | Iterable[Fetch],
        every_n_iter: int | None = None,
        every_n_secs: float | None = None,
        at_end: bool = False,
        formatter: Callable[[dict[str, Any]], str] | None = None,
    ) -> None:
        if not isinstance(tensors, Mapping):
            tensors = {getattr(tensor, "name", tensor): tensor for tensor in tensors}
        self._tensors: dict[Any, Fetch] = dict(tensors)
        is_only_at_end = at_end and every_n_iter is None and every_n_secs is None
        self._schedule = None if is_only_at_end else Schedule(every_n_secs, every_n_iter)
        self._at_end = at_end
        self._format = formatter or (lambda got: ", ".join(f"{k} = {v!s}" for k, v in got.items()))
        self._runs = 0

    def begin(self) -> None:
        graph = get_default_graph()
        for key, fetch in self._tensors.items():
            # An operation's name stands for its result, as in "softmax_tensor".
            found = graph.as_graph_element(fetch) if isinstance(fetch, str) else None
            if isinstance(found, Operation) and found.outputs:
                self._tensors[key] = found.outputs[0]

    def before_run(self, run_context: SessionRunContext) -> SessionRunArgs | None:
        is_due = self._schedule and self._schedule.is_due(self._runs)
        return SessionRunArgs(self._tensors) if is_due else None

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        if self._schedule and run_values.results:
            print(self._format(run_values.results), file=sys.stderr)
            self._schedule.mark(self._runs)
        self._runs += 1

    def end(self, session: Session) -> None:
        if self._at_end:
            print(self._format(session.run(self._tensors)), file=sys.stderr)


class NanLossDuringTrainingError(RuntimeError):
    """The loss that a `NanTensorHook` watches is NaN."""


class NanTensorHook(SessionRunHook):
    """Raises when the loss is NaN; or, without `fail_on_nan_loss`, stops."""

    def __init__(self, loss_tensor: Tensor, fail_on_nan_loss: bool = True) -> None:
        self._loss = loss_tensor
        self._fails = fail_on_nan_loss

    def before_run(self, run_context: SessionRunContext) -> SessionRunArgs:
        return SessionRunArgs(self._loss)

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        if np.isnan(run_values.results).any():
            if self._fails:
                raise NanLossDuringTrainingError(f"the loss {self._loss.name} is NaN")
            run_context.request_stop()


class FinalOpsHook(SessionRunHook):
    """Runs `final_ops` as the session ends, and keeps the results as `final_ops_values`."""

    def __init__(self, final_ops: Fetches, final_ops_feed_dict: FeedDict | None = None) -> None:
        self._ops = final_ops
        self._feeds = final_ops_feed_dict
        self.final_ops_values: Any = None

    def end(self, session: Session) -> None:
        self.final_ops_values = session.run(self._ops, self._feeds)
