"""What is done with a checkpoint, in this process alone: evaluation, prediction and export."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from google.protobuf.message import DecodeError

from systoflow.client import summary
from systoflow.client.events import message_class
from systoflow.client.metrics.means import mean
from systoflow.cluster.failures import log
from systoflow.framework import Array, Nest, Value, nest, paths
from systoflow.framework.paths import PathLike
from systoflow.ops.rules import required
from systoflow.train.estimator.export import (
    PredictOutput,
    Tensors,
    TensorServingInputReceiver,
    signatures_of,
)
from systoflow.train.estimator.run_config import RunConfig, session_config_of
from systoflow.train.estimator.spec import EstimatorSpec, scalar_loss
from systoflow.train.hook import SessionRunHook, required_global_step
from systoflow.train.hooks import FinalOpsHook
from systoflow.train.monitored_session import MonitoredSession
from systoflow.train.saved_model.builder import Assets, SavedModelBuilder
from systoflow.train.saved_model.signatures import tag_constants
from systoflow.train.scaffold import ChiefSessionCreator, Scaffold

Results: TypeAlias = dict[str, Any]
"""What an evaluation found: each metric's value, "loss" and "global_step"."""


def restorer(
    scaffold: Scaffold | None, config: RunConfig, checkpoint: PathLike | None
) -> ChiefSessionCreator:
    """What makes a local session with the checkpoint's values, or with fresh ones if it is None."""
    return ChiefSessionCreator(scaffold, "", session_config_of(config), None, checkpoint)


def run_evaluation(
    spec: EstimatorSpec,
    creator: ChiefSessionCreator,
    hooks: Sequence[SessionRunHook],
    steps: int | None,
) -> Results:
    """The metrics, the mean of the batches' losses, and the global step."""
    metrics = dict(spec.eval_metric_ops or {})
    if taken := metrics.keys() & {"loss", "global_step"}:
        raise ValueError(f"an estimator reports {taken.pop()!r} itself: rename that metric")
    metrics["loss"] = mean(scalar_loss(spec))
    values, updates = ({name: pair[i] for name, pair in metrics.items()} for i in range(2))
    final, batches = FinalOpsHook(values | {"global_step": required_global_step()}), 0
    with MonitoredSession(creator, [*hooks, *(spec.evaluation_hooks or ()), final]) as session:
        while batches != steps and not session.should_stop():
            session.run(updates)
            batches += 1
    if not batches:
        log.warning("The evaluation's input is empty, so its metrics mean nothing")
    return dict(final.final_ops_values)


def report_evaluation(results: Results, folder: str) -> None:
    """Log the numbers among the results, and write them and any summaries for TensorBoard."""
    numbers = {
        name: value
        for name, value in sorted(results.items())
        if isinstance(value, np.number) and name != "global_step"
    }
    step, shown = results["global_step"], (f"{name} = {x:g}" for name, x in numbers.items())
    log.info("Evaluation at step %d: %s", step, ", ".join(shown))
    if summary.is_available():
        with summary.FileWriter(folder) as writer:
            writer.add_scalars(numbers, step)
            for name, value in results.items():
                if isinstance(value, bytes):
                    _write_summary(writer, name, value, step)


def _write_summary(writer: summary.FileWriter, name: str, data: bytes, step: int) -> None:
    """Write a metric that is a summary, such as a picture, under its name. Leave other strings."""
    with contextlib.suppress(DecodeError):
        message = message_class("Summary").FromString(data)
        for index, value in enumerate(message.value):
            value.tag = f"{name}/{index}"
        writer.add_summary(message, step)


def chosen_predictions(spec: EstimatorSpec, keys: Iterable[str] | None) -> Tensors:
    """The predictions that `predict_keys` asks for."""
    predictions = required(spec.predictions, "predictions")
    if keys is None:
        return predictions
    wanted = nest.as_list(keys)
    offered = predictions if isinstance(predictions, Mapping) else {}
    if not (found := {key: tensor for key, tensor in offered.items() if key in wanted}):
        raise ValueError(f"predict_keys asks for {wanted}, but the predictions have {[*offered]}")
    return found


def examples_of(batch: Nest[Array]) -> Iterator[Nest[Value]]:
    """A batch of predictions, one example at a time."""
    columns = nest.flatten(batch)
    if len({np.shape(column)[:1] for column in columns}) > 1 or not np.ndim(columns[0]):
        shapes = nest.map_structure(np.shape, batch)
        raise ValueError(
            f"predictions need a row for each example, got shapes {shapes}: "
            "pass yield_single_examples=False to get whole batches"
        )
    return (nest.pack_as(batch, row) for row in zip(*columns, strict=True))


def run_export(
    spec: EstimatorSpec,
    receiver: TensorServingInputReceiver,
    config: RunConfig,
    checkpoint: PathLike,
    base: PathLike,
    assets: Assets | None,
) -> str:
    """Write a saved model in a new folder of `base`, and give that folder."""
    outputs = spec.export_outputs or {
        "serving_default": PredictOutput(chosen_predictions(spec, None))
    }
    signatures, scaffold = signatures_of(outputs, receiver), spec.scaffold or Scaffold()
    with restorer(scaffold, config, checkpoint).create_session() as session:
        # Named by the time, but always after the others, as the newest is found by its name.
        number = max([int(time.time()), *(int(name) + 1 for name in numbered_folders(base))])
        builder = SavedModelBuilder(folder := os.path.join(base, str(number)))
        builder.add_meta_graph_and_variables(
            session,
            [tag_constants.SERVING],
            signatures,
            main_op=scaffold.local_init_op,
            clear_devices=True,
        )
    builder.save(assets_extra=assets)
    log.info("Exported %s", folder)
    return folder


def numbered_folders(base: PathLike) -> list[str]:
    """The names of the exports in a folder, oldest first."""
    names = paths.list_dir(base) if paths.is_dir(base) else []
    return sorted(filter(str.isdecimal, names), key=int)
