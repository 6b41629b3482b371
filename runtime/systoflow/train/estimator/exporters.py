"""Exporters: after each evaluation, they decide whether its checkpoint becomes a saved model."""

from __future__ import annotations

import json
import os
from collections.abc import Callable

import numpy as np

from systoflow.framework import paths
from systoflow.framework.atomic import write_atomically
from systoflow.train.estimator.estimator import Estimator
from systoflow.train.estimator.export import ReceiverFn
from systoflow.train.estimator.inference import Results, numbered_folders
from systoflow.train.saved_model.builder import Assets
from systoflow.train.saved_model.manifest import MANIFEST, contains_saved_model

_RESULTS = "evaluation.json"


class Exporter:
    """Decides, after an evaluation, whether and how its checkpoint becomes a saved model.

    A subclass defines `export`, and `name`, which is its folder in `model_dir/export`.
    """

    name: str

    def export(
        self,
        estimator: Estimator,
        export_path: str,
        checkpoint_path: str,
        eval_result: Results,
        is_the_final_export: bool,
    ) -> bytes | None:
        """Export the checkpoint into `export_path` and give its folder, or else give None."""
        raise NotImplementedError(f"{type(self).__name__} must define export")


class LatestExporter(Exporter):
    """Exports after every evaluation, and keeps the last `exports_to_keep`; None keeps all."""

    def __init__(
        self,
        name: str,
        serving_input_receiver_fn: ReceiverFn,
        assets_extra: Assets | None = None,
        as_text: bool = False,
        exports_to_keep: int | None = 5,
    ) -> None:
        if exports_to_keep is not None and exports_to_keep < 1:
            raise ValueError(f"exports_to_keep must be positive, or None, got {exports_to_keep}")
        self.name, self._receiver_fn, self._kept = name, serving_input_receiver_fn, exports_to_keep
        self._assets = assets_extra

    def export(
        self,
        estimator: Estimator,
        export_path: str,
        checkpoint_path: str,
        eval_result: Results,
        is_the_final_export: bool,
    ) -> bytes | None:
        if not self._is_wanted(export_path, eval_result, is_the_final_export):
            return None
        folder = estimator.export_saved_model(
            export_path, self._receiver_fn, self._assets, checkpoint_path=checkpoint_path
        )
        numbers = {key: x.item() for key, x in eval_result.items() if isinstance(x, np.number)}
        write_atomically(os.path.join(os.fsdecode(folder), _RESULTS), json.dumps(numbers).encode())
        for old in _exports(export_path)[: -self._kept] if self._kept else ():
            paths.remove(os.path.join(old, MANIFEST))  # First, so that no half a model is seen.
            paths.remove(old, recursive=True)
        return folder

    def _is_wanted(self, export_path: str, results: Results, is_final: bool) -> bool:
        return True


class FinalExporter(LatestExporter):
    """Exports once, when training has ended."""

    def __init__(
        self,
        name: str,
        serving_input_receiver_fn: ReceiverFn,
        assets_extra: Assets | None = None,
        as_text: bool = False,
    ) -> None:
        super().__init__(name, serving_input_receiver_fn, assets_extra, exports_to_keep=None)

    def _is_wanted(self, export_path: str, results: Results, is_final: bool) -> bool:
        return is_final


def _loss_is_smaller(best_eval_result: Results, current_eval_result: Results) -> bool:
    return bool(current_eval_result["loss"] < best_eval_result["loss"])


class BestExporter(LatestExporter):
    """Exports a model that is better than its last export, even one from an earlier run.

    `compare_fn(best_eval_result, current_eval_result)` says so; by default, the loss does.
    """

    def __init__(
        self,
        name: str = "best_exporter",
        serving_input_receiver_fn: ReceiverFn | None = None,
        *,
        compare_fn: Callable[[Results, Results], bool] = _loss_is_smaller,
        assets_extra: Assets | None = None,
        as_text: bool = False,
        exports_to_keep: int | None = 5,
    ) -> None:
        if serving_input_receiver_fn is None:
            raise ValueError("an exporter needs a serving_input_receiver_fn")
        super().__init__(
            name, serving_input_receiver_fn, assets_extra, exports_to_keep=exports_to_keep
        )
        self._is_better = compare_fn

    def _is_wanted(self, export_path: str, results: Results, is_final: bool) -> bool:
        files = (os.path.join(folder, _RESULTS) for folder in reversed(_exports(export_path)))
        best = next(filter(paths.is_file, files), None)
        return best is None or self._is_better(json.loads(paths.read_bytes(best)), results)


def _exports(base: str) -> list[str]:
    folders = (os.path.join(base, name) for name in numbered_folders(base))
    return list(filter(contains_saved_model, folders))
