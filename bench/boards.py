"""The MLPerf Tiny models on the virtual boards, through the serial driver, with their bits checked.

Cycles are counted by the core, with the SDRAM behind it. The link's time is arithmetic: the bytes
that the driver moved, in frames, at the real baud rate, with no latency of USB.
"""

import math
import sys
import threading
from pathlib import Path

import numpy as np

import systoflow as tf
from systoflow.cli.terminal import print_table
from systoflow_hw.boards import Board, load_board
from systoflow_hw.soc import protocol
from systoflow_sim.board import VirtualBoard

MODELS = Path(__file__).resolve().parents[2] / "shared" / "models" / "mlperf-tiny"
RUNS = {"ulx3s-85f": ("ic", "kws", "vww", "ad"), "ulx3s-25f": ("ic",)}
FRAME_OVERHEAD = protocol.REQUEST_HEADER.size + protocol.CRC_BYTES + 2


def link_milliseconds(data_bytes: int) -> float:
    frames = math.ceil(data_bytes / protocol.MAX_DATA_BYTES)
    return 1e3 * 10 * (data_bytes + frames * FRAME_OVERHEAD) / protocol.BAUD


def measure(board: Board, port: str, name: str) -> list[str]:
    model = tf.load_model(MODELS / f"{name}.tflite")
    inputs, expected = (np.load(MODELS / f"{name}_{part}.npy") for part in ("inputs", "expected"))
    options = tf.ConfigProto(device_options={"SYSTOLIC": {"backend": "board", "port": port}})
    link_times = []
    with tf.Session(graph=model.graph, config=options) as session:
        for sample in range(2):
            metadata, feeds = tf.RunMetadata(), {model.inputs[0].tensor: inputs[sample][None]}
            output = session.run(model.outputs[0].tensor, feeds, run_metadata=metadata)
            np.testing.assert_array_equal(output[0], expected[sample])
            (record,) = metadata.device_records
            link_times.append(link_milliseconds(record.bytes_sent + output.nbytes))
    macs = sum(layer.macs for layer in record.layers)
    return [
        board.name,
        name,
        f"{record.cycles:,}",
        f"{record.estimated_cycles:,}",
        f"{macs / record.cycles / board.config.pes:.0%}",
        f"{1e3 * record.cycles / board.clock_hz:.2f}",
        *(f"{time:.1f}" for time in link_times),
    ]


def main() -> None:
    rows = []
    for board in map(load_board, sys.argv[1:] or RUNS):
        with VirtualBoard(board) as virtual:
            (server := threading.Thread(target=virtual.serve)).start()
            try:
                rows += [measure(board, virtual.port, name) for name in RUNS[board.name]]
            finally:
                virtual.stop()
                server.join()
    figures = ["cycles", "estimate", "utilisation", "ms", "link, first (ms)", "link, later (ms)"]
    print_table(["board", "model", *(f">{figure}" for figure in figures)], rows)


if __name__ == "__main__":
    main()
