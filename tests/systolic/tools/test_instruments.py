"""The per-layer profile, the timeline, the picture and the waveform."""

import json
import struct
from collections import defaultdict
from itertools import pairwise

import pytest
from PIL import Image

import systoflow as tf
from systoflow_hw.registers import QUEUE_BOUNDS, Register
from systoflow_sim.rtl import RtlBackend
from systoflow_systolic.driver.control import Controller
from systoflow_systolic.driver.records import split_by_layer
from systoflow_systolic.tools.plots import write_plot
from systoflow_systolic.tools.summary import profile_layers
from systoflow_systolic.tools.trace import write_trace
from tests.configs import RECTANGLE, SMALLEST
from tests.systolic.running import conv, int8s, session

AWKWARD = "$a_{b$ <c>\x1b"


def traced_steps(backend, config=RECTANGLE, samples=2, **options):
    """A convolution that the array limits, then a matmul that its weights limit."""
    with tf.Graph().as_default() as graph:
        x = tf.placeholder(tf.float32, [1, 8, 8, 8])
        image = conv(tf.quantize(x, 1), 8, name="conv")
        with graph.layer_scope(AWKWARD, "Gemm"):
            y = tf.matmul_integer(tf.reshape(image, [1, -1]), int8s(512, 24), name="dense")
    steps, tracing = [tf.RunMetadata() for _ in range(samples)], tf.RunOptions(trace_level=3)
    with session(backend, config, graph=graph, **options) as opened:
        for metadata in steps:
            opened.run(y, {x: int8s(1, 8, 8, 8)}, tracing, metadata)
    return steps


def records_of(steps):
    return [record for step in steps for record in step.device_records]


@pytest.fixture(scope="module")
def steps():
    return traced_steps("rtl", memory={"bandwidth": 0.5})


def test_layers_add_up_and_say_what_the_array_waited_for(steps):
    records = records_of(steps)
    first, second = profile_layers(records)
    assert [(layer.name, layer.macs) for layer in (first, second)] == [
        ("conv", 2 * 64 * 72 * 8),
        (AWKWARD, 2 * 512 * 24),
    ]
    assert first.cycles + second.cycles == 2 * records[0].cycles
    assert len(records[0].activity) == records[0].cycles
    assert first.utilization == first.macs / (32 * first.cycles) > 0.5
    assert max(second.waits, key=second.waits.get) == "weights"
    assert first.bytes_read + second.bytes_read > 2 * 512 * 24
    # The image stays on the chip: only the sums and one record of the counters are written.
    assert (first.bytes_written, second.bytes_written) == (2 * 128, 2 * 24 * 4)
    assert second.bound.unit == "bus" and second.bound.share > 0.9
    assert second.waits["weights"] == second.counters.wait_weights


def test_the_fast_back_end_counts_nothing_and_estimates_the_same(steps):
    (fast,), rtl = records_of(traced_steps("fast", samples=1, memory={"bandwidth": 0.5})), steps[0]
    assert (fast.cycles, fast.activity) == (None, None)
    assert fast.estimated_cycles == rtl.device_records[0].estimated_cycles
    assert fast.estimated_cycles == pytest.approx(rtl.device_records[0].cycles, rel=0.1)
    for layer in profile_layers([fast]):
        assert layer.estimated


def test_counters_may_wrap():
    totals = [{Register.CYCLES: total % 2**32} for total in (2**32 - 5, 2**32 + 4, 2**32 + 7)]
    assert [counters.cycles for counters in split_by_layer(totals)] == [2**32 - 5, 9, 3]


def read_tracks(path):
    events = json.loads(path.read_text())["traceEvents"]
    names = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    threads, tracks = defaultdict(list), defaultdict(list)
    for event in (event for event in events if event["ph"] == "X"):
        threads[event["tid"]].append(event)
        tracks[names[event["tid"]]].append(event)
    for slices in threads.values():
        assert all(a["ts"] + a["dur"] <= b["ts"] + 1e-6 for a, b in pairwise(slices))
    return tracks


def test_a_trace_shows_ops_transfers_and_the_five_engines(steps, tmp_path):
    write_trace(tmp_path / "trace.json", steps)
    tracks = read_tracks(tmp_path / "trace.json")
    assert "Quantize" in {event["args"]["op"] for event in tracks["ops"]}
    assert {event["args"]["op"] for event in tracks["transfers"]} == {"Send", "Recv"}
    assert [event["name"] for event in tracks["layers"]] == ["conv", AWKWARD] * 2
    assert "waits for weights" in {event["name"] for event in tracks["matrix"]}
    for engine in ("load", "weights", "matrix", "vector", "store"):
        layers = profile_layers(records_of(steps))
        counted = sum(vars(layer.counters)[f"{engine}_busy"] for layer in layers)
        assert sum(event["args"]["busy_cycles"] for event in tracks[engine]) == counted > 0


def test_a_trace_labels_estimates(tmp_path):
    write_trace(tmp_path / "trace.json", traced_steps("fast"))
    tracks = read_tracks(tmp_path / "trace.json")
    assert {event["name"][-10:] for event in tracks["layers"] + tracks["matrix"]} == {"(estimate)"}


def test_a_plot(steps, tmp_path):
    write_plot(tmp_path / "plot.png", records_of(steps), AWKWARD)
    assert len(Image.open(tmp_path / "plot.png").getcolors(1 << 24)) > 100
    with pytest.raises(ValueError, match=r"must end in \.png"):
        write_plot(tmp_path / "plot.txt", records_of(steps), "")
    with pytest.raises(ValueError, match="nothing ran"):
        write_plot(tmp_path / "plot.png", [], "")


def cycles_of_the_host(config):
    """What starting a program and reading its counters adds to its own cycles."""
    controller = Controller(backend := RtlBackend(config))
    backend.start_sampling()
    controller.run(0, 0, [0] * len(QUEUE_BOUNDS))
    own = controller.counters()[Register.CYCLES]
    return len(backend.take_samples()) - own


@pytest.mark.acceptance  # It needs a simulator of its own.
@pytest.mark.parametrize("layer", [None, "conv", AWKWARD])
def test_a_waveform_spans_the_layer_asked_for(layer, tmp_path):
    path = tmp_path / "wave.fst"
    records = records_of(traced_steps("rtl", SMALLEST, wave=path, wave_layer=layer))
    first, second = (stretch.cycles for stretch in records[0].stretches)
    step = first + second + cycles_of_the_host(SMALLEST)
    wanted = {None: (0, 2 * step), "conv": (0, first), AWKWARD: (first, first + second)}
    start, end = struct.unpack(">QQ", path.read_bytes()[9:25])  # In the header, at 10 ns a cycle.
    assert (start / 10, end / 10) == pytest.approx(wanted[layer], abs=20 if layer else 150)
