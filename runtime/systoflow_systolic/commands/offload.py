"""`--require-offload`: fail, before any simulation, if the CPU would do part of a model."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import click

from systoflow.cli.selection import select_layers

if TYPE_CHECKING:
    from systoflow import RunMetadata
    from systoflow.importers import Model
    from systoflow_systolic.commands.target import Target

# The host's share at a model's two ends, by ONNX's and TFLite's names.
_HOST_WORK = (
    *("QUANTIZE", "DEQUANTIZE", "CAST", "SOFTMAX", "IDENTITY"),
    *("RESHAPE", "FLATTEN", "SQUEEZE", "UNSQUEEZE", "EXPAND_DIMS", "TRANSPOSE"),
)
_MOST_LISTED = 5

require_offload_option = click.option(
    "--require-offload",
    is_flag=True,
    help="Fail if the CPU would do more than convert at the two ends, and a softmax.",
)


def check_offloaded(model: Model, target: Target, plans: Iterable[RunMetadata]) -> None:
    """Raise unless each layer is on the accelerator, is the host's share, or is in `--on-cpu`."""
    if target.backend == "cpu":
        raise click.UsageError("--require-offload cannot hold with --backend cpu.")
    allowed = set(select_layers(model, target.on_cpu))
    for planned in plans:
        layers = [layer for layer in target.census(model, planned) if layer.merged_into is None]
        offloaded = [index for index, layer in enumerate(layers) if layer.is_offloaded]
        is_split = len(planned.programs) > 1 and not allowed
        middle = range(min(offloaded), max(offloaded)) if is_split else ()
        left = [
            f"  {layer.name} ({layer.op}): {layer.host_work}"
            for index, layer in enumerate(layers)
            if (is_split and layer.host_ops)
            or (
                not (layer.is_offloaded or layer.name in allowed)
                and (layer.op.upper().removesuffix("LINEAR") not in _HOST_WORK or index in middle)
            )
        ]
        if len(left) > _MOST_LISTED:
            left[_MOST_LISTED:] = [
                f"  and {len(left) - _MOST_LISTED} more; see `systoflow inspect`"
            ]
        if left or not offloaded:
            what = "these layers would run on the CPU:" if left else "nothing would be offloaded"
            raise click.ClickException("\n".join([f"--require-offload, but {what}", *left]))
