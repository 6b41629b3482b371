"""`systoflow quantize`: a float ONNX model in, a standard QDQ model out."""

from __future__ import annotations

import tempfile
from pathlib import Path

import click
import numpy as np

import systoflow as tf
from systoflow.atomic import write_atomically
from systoflow.cli.errors import BadInput, check_writable, require_extra
from systoflow.cli.inputs.convert import Array, Conversion
from systoflow.cli.inputs.options import InputCommand, input_options
from systoflow.cli.inputs.samples import Samples, read_samples
from systoflow.cli.selection import select_layers
from systoflow.cli.terminal import counted, note, print_table, progress, say
from systoflow.importers import Model, load_model, model_format

_COMPARED_RUNS = 64


@click.command(cls=InputCommand, short_help="Turn a float ONNX model into an int8 one.")
@click.argument("model_path", metavar="MODEL", type=click.Path(path_type=Path))
@input_options("--calibration", help="Typical inputs: arrays, pictures, or folders of them.")
@click.option(
    "--output", "-o", required=True, type=click.Path(path_type=Path), metavar="OUT.onnx",
    help="Where to write the quantised model.",
)  # fmt: skip
@click.option(
    "--keep-float", multiple=True, metavar="LAYER",
    help="Leave a layer in float: its name, a pattern such as 'head*', or an op.",
)  # fmt: skip
def quantize(
    model_path: Path,
    files: list[list[str]],
    conversion: Conversion,
    output: Path,
    keep_float: tuple[str, ...],
) -> None:
    """Quantise a float ONNX MODEL to int8, and show how far its outputs move.

    The result is a standard QDQ file with per-channel weights, made by onnxruntime's quantiser.
    """
    require_extra("quantize", "onnxruntime")
    from systoflow.importers.quantizer import quantize_onnx

    if model_format(model_path) != "onnx":
        raise BadInput(
            f"{model_path} is a TFLite file, and only ONNX files can be quantised here. "
            "Use LiteRT's converter, with a representative dataset."
        )
    model = load_model(model_path)
    if model.is_quantized:
        raise BadInput(
            f"{model_path} is quantised already. Give the float model that it came from."
        )
    kept = select_layers(model, keep_float)
    if not files:
        raise click.UsageError("Missing option '--calibration'.")
    samples = read_samples(model, files, conversion)
    check_writable(output, inputs=[model_path, *samples.files])
    note(*samples.notes)
    _check_calibration(samples)

    with tempfile.TemporaryDirectory() as folder:
        with progress("Calibrating", len(samples)) as advance:

            def feeds(run: int) -> dict[str, Array]:
                advance()
                return samples.values(run)

            made = quantize_onnx(model_path, map(feeds, range(len(samples))), kept, Path(folder))
        before, after = _outputs(model, samples), _outputs(load_model(made), samples)
        write_atomically(output, made.read_bytes())

    size, source = output.stat().st_size, counted(samples.count, "sample")
    say(f"Wrote {output} ({size:,} bytes), calibrated on {source}.")
    say("Change in the outputs, on the calibration data:")
    headings = ["output", ">float range", ">largest change", ">RMS change", ">same top class"]
    print_table(headings, ([name, *_change(before[name], after[name])] for name in before))


def _check_calibration(samples: Samples) -> None:
    for name, pieces in samples.pieces.items():
        is_all_zero = True
        for piece in pieces:
            value = piece.value()
            if not np.isfinite(value).all():
                raise BadInput(
                    f"{piece.source} holds NaN or infinity, which would spoil the scales"
                )
            is_all_zero = is_all_zero and value.dtype.kind == "f" and not value.any()
        if is_all_zero:
            note(f"warning: input {name!r} is all zero, so the scales will not suit real data")


def _outputs(model: Model, samples: Samples) -> dict[str, list[Array]]:
    from systoflow.devices import device_types

    fetches = {port.name: port.tensor for port in model.outputs}
    runs = range(0, len(samples), -(-len(samples) // _COMPARED_RUNS))
    config = tf.ConfigProto(device_count=dict.fromkeys(device_types(), 0))
    with tf.Session(graph=model.graph, config=config) as session:
        results = [
            session.run(fetches, {model.input(n).tensor: v for n, v in samples.values(run).items()})
            for run in runs
        ]
    return {name: [np.atleast_1d(result[name]) for result in results] for name in fetches}


def _change(before: list[Array], after: list[Array]) -> list[str]:
    if [run.shape for run in before] != [run.shape for run in after]:
        return ["", "", "shape differs", ""]
    old, new = (np.concatenate(runs, axis=None).astype(np.float64) for runs in (before, after))
    if not old.size:
        return ["empty", "", "", ""]
    same_class = ""
    if all(run.ndim == 2 and run.shape[1] > 1 for run in before):
        tops = [np.concatenate([run.argmax(axis=1) for run in runs]) for runs in (before, after)]
        same_class = f"{np.sum(tops[0] == tops[1])} of {len(tops[0])}"
    size = np.linalg.norm(old)
    return [
        f"{old.min():.3g} to {old.max():.3g}",
        f"{np.abs(new - old).max():.3g}",
        f"{np.linalg.norm(new - old) / size:.1%}" if size else "",
        same_class,
    ]
