"""The boards: what their bitstreams take, and how long the MLPerf Tiny models take on them.

    python -m bench.boards                  # the models, on the virtual boards
    python -m bench.boards OUT/ [OUT/ ...]  # the reports in folders that `systoflow synth` wrote

The models go through the serial driver, and their bits are checked. Cycles are counted by the core,
with the SDRAM behind it. The link's time is arithmetic: the bytes that the driver moved, in frames,
at the real baud rate, with no latency of USB.
"""

import contextlib
import json
import math
import sys
import threading
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

import systoflow as tf
from bench import results
from systoflow_hw.bitstream import REPORT
from systoflow_hw.boards import Board, load_board
from systoflow_hw.soc import protocol
from systoflow_sim.board import VirtualBoard

MODELS = Path(__file__).resolve().parents[2] / "shared" / "models" / "mlperf-tiny"
RUNS = {"ulx3s-85f": ("ic", "kws", "vww", "ad"), "ulx3s-25f": ("ic",)}
ALSO_WITH_MORE_ROOM = "ulx3s-85f"
FRAME_OVERHEAD = protocol.REQUEST_HEADER.size + protocol.CRC_BYTES + 2
RESOURCES = {
    "LUTs": "luts",
    "Flip-flops": "flip_flops",
    "Multipliers": "dsps",
    "Block RAMs": "rams",
}


def link_milliseconds(data_bytes: int) -> float:
    frames = math.ceil(data_bytes / protocol.MAX_DATA_BYTES)
    return 1e3 * 10 * (data_bytes + frames * FRAME_OVERHEAD) / protocol.BAUD


def through(port: str) -> tf.ConfigProto:
    return tf.ConfigProto(device_options={"SYSTOLIC": {"backend": "board", "port": port}})


def measure(board: Board, name: str) -> dict[str, str | int]:
    model = tf.load_model(MODELS / f"{name}.tflite")
    inputs, expected = (np.load(MODELS / f"{name}_{part}.npy") for part in ("inputs", "expected"))
    runs = []
    with serving(board) as port, tf.Session(graph=model.graph, config=through(port)) as session:
        for sample in range(2):
            metadata, feeds = tf.RunMetadata(), {model.inputs[0].tensor: inputs[sample][None]}
            output = session.run(model.outputs[0].tensor, feeds, run_metadata=metadata)
            np.testing.assert_array_equal(output[0], expected[sample])
            runs += metadata.device_records
    cold, later = runs
    macs = sum(layer.macs for layer in cold.layers)
    error = cold.estimated_cycles / cold.cycles - 1
    return {
        "Cycles": cold.cycles,
        "Estimate's error": f"{error:+.1%}".replace("-", "\u2212"),
        "Utilisation": f"{macs / cold.cycles / board.config.pes:.0%}",
        "Time": f"{1e3 * cold.cycles / board.clock_hz:.2f} ms",
        "Link, first sample": f"{link_milliseconds(cold.bytes_sent + output.nbytes):,.0f} ms",
        "Link, later": f"{link_milliseconds(later.bytes_sent + output.nbytes):.1f} ms",
    }


def with_twice_the_room(board: Board) -> Board:
    """The board with both buffers doubled, which only a virtual one has the block RAM for."""
    sizes = {key: 2 * getattr(board.config, key) for key in ("scratchpad_bytes", "weight_bytes")}
    return replace(board, config=replace(board.config, **sizes))


@contextlib.contextmanager
def serving(board: Board) -> Iterator[str]:
    """The port of a virtual board."""
    with VirtualBoard(board) as virtual:
        (server := threading.Thread(target=virtual.serve)).start()
        try:
            yield virtual.port
        finally:
            virtual.stop()
            server.join()


def record_models(board: Board) -> None:
    for name in RUNS[board.name]:
        row, cells = f"`{name}` on `{board.name}`", measure(board, name)
        if board.name == ALSO_WITH_MORE_ROOM:
            cells["With twice the room"] = measure(with_twice_the_room(board), name)["Cycles"]
        print(row, cells, flush=True)
        results.record("models on boards", row, cells)


def record_build(folder: Path) -> None:
    report = json.loads((folder / REPORT).read_text("utf-8"))
    config, available = report["config"], report["available"]
    row = f"`{report['board']}`" + ", standalone" * report["standalone"]
    cells = {
        "Array": f"{config['rows']} \u00d7 {config['cols']}",
        "Lanes": config["lanes"],
        "Clock": f"{report['clock_mhz']:g} MHz",
        "Fmax": f"{report['fmax_mhz']:.1f} MHz",
        "Peak": f"{2 * report['pes'] * report['clock_mhz'] / 1e3:.1f} GOP/s",
        **{name: f"{report[key]:,} of {available[key]:,}" for name, key in RESOURCES.items()},
    }
    print(row, cells)
    results.record("bitstreams", row, cells)


def main() -> None:
    for folder in sys.argv[1:]:
        record_build(Path(folder))
    if not sys.argv[1:]:
        for name in RUNS:
            record_models(load_board(name))


if __name__ == "__main__":
    main()
