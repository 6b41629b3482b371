"""`systoflow run`: its files, its flags, its table and its refusals."""

import json
import os
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from systoflow.cli import Runner
from tests.cli import systoflow
from tests.configs import SMALLEST
from tests.onnx_models import Net, save
from tests.runtime.cluster.clusters import users_scheduler
from tests.tflite_models import TfliteBuilder, random_values

pytestmark = pytest.mark.usefixtures("small")
SMALL = ("run", "small.tflite", "--input", "x.npy")


def run(*flags, backend="fast", command=SMALL):
    """The result, the report and the report's layers by name."""
    result = systoflow(*command, "--backend", backend, "--report", "r.json", "-o", "y.npz", *flags)
    report = json.loads(Path("r.json").read_text())
    return result, report, {layer["name"]: layer for layer in report["layers"]}


def test_report_and_outputs(small):
    result, report, layers = run(backend="rtl")
    np.testing.assert_array_equal(np.load("y.npz")["scores"], small, strict=True)
    macs = 3 * (64 * 4 * 27 + 64 * 4 * 9 + 16)
    wanted = {"format_version": 1, "backend": "rtl", "samples": 3, "pes": 256, "programs": 1}
    assert (wanted | {"macs": macs, "device_macs": macs}).items() <= report.items()
    assert report["simulation_seconds"] > 0 and report["estimated_cycles"] > 0
    assert " ".join(layers) == "pad conv depthwise add pool mean flatten dense scores"
    assert layers["conv"]["device"] == "/job:localhost/replica:0/task:0/device:SYSTOLIC:0"
    assert (layers["pad"]["merged_into"], layers["pad"]["cycles"]) == ("conv", None)
    assert layers["conv"]["reason"] is None and layers["conv"]["bound"] and layers["conv"]["waits"]
    assert f"{report['cycles'] // 3:,} a sample, counted by the RTL" in result.stdout
    assert result.stderr == "" or "systoflow:" in result.stderr  # Only a notice of the build.


def test_estimates_are_called_estimates():
    result, report, layers = run()
    assert "est. cycles" in result.stdout and "counted" not in result.stdout
    assert report["estimated_cycles"] == sum(x["estimated_cycles"] or 0 for x in layers.values())
    counted = "cycles", "utilization", "bytes_read", "bytes_written", "waits"
    assert {layer[key] for layer in layers.values() for key in counted} == {None}


def test_utilisation_does_not_flatter_a_single_row():
    builder, rng = TfliteBuilder(), np.random.default_rng(0)
    inputs = [
        builder.input([1, 768], "int8", 1),
        builder.constant(random_values(rng, (256, 768)), 1),
    ]
    builder.op("FULLY_CONNECTED", inputs, builder.tensor("int8", 2**12), "FullyConnected")
    np.save("x.npy", random_values(rng, (1, 768)))
    builder.save(Path("small.tflite"))
    assert 0 < run(backend="rtl")[1]["utilization"] <= 0.0625


def test_a_layer_kept_on_the_cpu_splits_the_program(small):
    _, report, layers = run("--on-cpu", "pool", "--require-offload")
    assert report["programs"] == 2 and "--on-cpu" in layers["pool"]["reason"]
    assert np.array_equal(np.load("y.npz")["scores"], small)
    _, report, layers = run("--on-cpu", "fully_connected", "--on-cpu", "dep*")
    assert report["device_macs"] == layers["conv"]["macs"]


def test_an_op_that_only_the_cpu_has_runs_between_two_programs():
    builder, ones = TfliteBuilder(), np.ones((3, 1, 1, 3), np.int8)
    x, weights = builder.input([1, 8, 8, 3], "int8", 1), builder.constant(ones, 0.25)
    bias = builder.constant([0, 0, 0], 0.25)
    strides = {"strideH": 1, "strideW": 1}
    x = builder.op("CONV_2D", [x, weights, bias], builder.tensor("int8", 1), "Conv2D", **strides)
    x = builder.op("DEQUANTIZE", [x], builder.tensor("float32"))
    x = builder.op("SQUARE", [x], builder.tensor("float32", name="square"))
    x = builder.op("QUANTIZE", [x], builder.tensor("int8", 1))
    builder.op("CONV_2D", [x, weights, bias], builder.tensor("int8", 1), "Conv2D", **strides)
    builder.save(Path("small.tflite"))
    assert run()[1]["programs"] == 2
    refusal = systoflow(*SMALL, "--require-offload", "-o", "never.npz", status=1)
    assert "square (SQUARE): the array has no kernel" in refusal.stderr
    assert not Path("never.npz").exists()


def test_the_gaps_of_a_transposed_convolution_are_not_counted_as_work():
    builder = TfliteBuilder()
    x, weights = builder.input([1, 8, 8, 3], "int8", 1), np.ones((4, 3, 3, 3), np.int8)
    inputs = [builder.constant([1, 16, 16, 4]), builder.constant(weights, 0.25), x]
    y = builder.tensor("int8", 9, name="up")
    builder.op("TRANSPOSE_CONV", inputs, y, "TransposeConv", strideH=2, strideW=2)
    builder.save(Path("small.tflite"))
    _, report, layers = run("--plot", "p.svg", backend="rtl")
    assert report["macs"] == 3 * 64 * weights.size
    assert layers["up"]["utilization"] == report["utilization"]
    assert f"{report['utilization']:.1%} utilisation" in Path("p.svg").read_text()


def test_labels_and_truth(small):
    names, best = ["ant", "bee", "cat", "dog"], small.argmax(axis=1)
    Path("labels.txt").write_text("\ufeff" + "\r\n\r\n".join(names))
    np.save("truth.npy", [best[0], best[1], 3 - best[2]])
    result, report, _ = run("--labels", "labels.txt", "--truth", "truth.npy", "--top", 1)
    assert report["accuracy"] == 2 / 3 and "66.7% on 3 samples" in result.stdout
    [row] = [line.split() for line in result.stdout.splitlines() if line.startswith("x.npy[1]")]
    assert row == [
        "x.npy[1]",
        str(best[1]),
        f"{(small[1].max() + 128.0) / 256:.4g}",
        names[best[1]],
    ]


def test_pictures_as_a_shell_lists_them(small):
    for index, sample in enumerate(np.load("x.npy")):
        Image.fromarray(np.uint8(sample + 128.0)).save(f"{index}.png")
    # The input's grid is 0.02 * (x + 20), which this mean and deviation reproduce.
    for flags in [], ["--mean", "108", "108", "108", "--std", "100/2"]:
        result, *_ = run(
            command=["run", "-i", "image=0.png", "1.png", "2.png", *flags, "small.tflite"]
        )
        assert np.array_equal(np.load("y.npz")["scores"], small)
        assert "0.png and 2 more: " in result.stderr


def test_jobs_give_the_same_outputs_and_figures(small):
    alone, spread = run()[1], run("--jobs", 2)[1]
    assert np.array_equal(np.load("y.npz")["scores"], small)
    assert alone | {"simulation_seconds": 0} == spread | {"simulation_seconds": 0}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
@pytest.mark.parametrize(("flags", "count"), [((), 3), (("--jobs", 1), 1)])
def test_samples_go_to_all_the_cores_unless_told_otherwise(small, monkeypatch, flags, count):
    session = Runner.session

    def noted(runner):
        Path(f"{os.getpid()}.opened").touch()
        for _ in range(600):  # Waits for the others, lest one process take every sample.
            if len(list(Path().glob("*.opened"))) < count:
                time.sleep(0.1)
        return session(runner)

    monkeypatch.setattr(Runner, "session", noted)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2})
    run(*flags, backend="rtl")
    assert len(list(Path().glob("*.opened"))) == count
    assert np.array_equal(np.load("y.npz")["scores"], small)


def test_a_scheduler_s_workers_give_the_same_and_see_a_model_change(small):
    alone = run()[1]
    with users_scheduler() as client:
        flags = "--jobs", 2, "--scheduler", client.scheduler.address
        spread = run(*flags)[1]
        assert np.array_equal(np.load("y.npz")["scores"], small)
        assert alone | {"simulation_seconds": 0} == spread | {"simulation_seconds": 0}
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) == 3

        builder = TfliteBuilder()
        x = builder.input([1, 8, 8, 3], "int8", 1)
        builder.op("RELU", [x], builder.tensor("int8", 1, name="y"))
        builder.save(Path("small.tflite"))
        run(*flags)
        assert np.array_equal(np.load("y.npz")["y"], np.load("x.npy").clip(min=0))


def test_a_link_and_a_pipe_are_written_through(small):
    Path("y.npz").symlink_to("real.npz")
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        systoflow(*SMALL, "--backend", "cpu", "--output", "y.npz", "--report", "pipe")
        assert json.load(pipe)["samples"] == 3
    assert Path("y.npz").is_symlink() and np.array_equal(np.load("real.npz")["scores"], small)


def test_trace_and_plot():
    run("--trace", "t.json", "--plot", "p.svg")
    assert "depthwise" in Path("t.json").read_text() and "<svg" in Path("p.svg").read_text()


@pytest.mark.acceptance  # It needs a build of its own.
def test_waveforms():
    Path("core.toml").write_text(SMALLEST.to_toml())
    run("--config", "core.toml", "--wave", "all.fst", backend="rtl")
    run("--config", "core.toml", "--wave", "one.fst", "--wave-layer", "pool", backend="rtl")
    assert 0 < Path("one.fst").stat().st_size < Path("all.fst").stat().st_size
    flags = "--config", "core.toml", "--wave", "none.fst", "--wave-layer", "flatten"
    assert "is fused" in systoflow(*SMALL, *flags, status=2).stderr


def test_names_stay_plain_text_and_any_name_can_be_an_output():
    builder = TfliteBuilder()
    x = builder.input([1, 8, 8, 3], "int8", 1)
    x = builder.op("RELU", [x], builder.tensor("int8", 2, name="[bold]\x1b[2J\n:x:"))
    builder.op("RELU", [x], builder.tensor("int8", 3, name="file"))
    builder.save(Path("small.tflite"))
    result, _, layers = run()
    assert r"[bold]\x1b[2J\n:x:" in result.stdout and "[bold]\x1b[2J\n:x:" in layers
    assert np.load("y.npz")["file"].shape == (3, 8, 8, 3)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--input missing.npy", "missing.npy: No such file"),
        ("--input picture=x.npy", "its inputs are 'image'"),
        ("--config 85f", "neither a file nor a preset"),
        ("--config typo.toml", "did you mean 'cols'"),
        ("--backend board", "needs --port"),
        ("--scheduler http://127.0.0.1:8786", "scheme 'http'"),
        ("--scheduler 127.0.0.1:99999", "99999"),
        ("--scheduler 127.0.0.1", "HOST:PORT"),
        ("--port /dev/null", "Add --backend board"),
        ("--on-cpu dens", "Did you mean 'dense'"),
        ("--labels typo.toml", "2 names for 4 classes"),
        ("--truth short.txt", "1 entries for 3 samples"),
        ("--std 0", "must be positive"),
        ("--report nowhere/r.json", "no folder nowhere"),
        ("--report gs://bucket/r.json", "is a URL"),
        ("--report out.npz", "two outputs"),
        ("--report x.npy", "would be overwritten"),
        ("--plot p.doc", "p.doc"),
        ("--wave w.fst --backend fast", "needs --backend rtl"),
        ("--wave w.fst --wave-layer scores --on-cpu scores", "runs on the CPU"),
        ("--require-offload --backend cpu", "cannot hold"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(flags, message):
    Path("typo.toml").write_text("rows = 4\ncolls = 4\n")
    Path("short.txt").write_text("1\n")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = systoflow(*SMALL, "--output", "out.npz", *flags.split(), status=2)
    assert message in result.stderr and "Traceback" not in result.stderr and not result.stdout
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize("command", ["run", "inspect"])
@pytest.mark.parametrize("file", ["core.toml", "set/x.npy"])
def test_no_file_that_is_read_is_overwritten(command, file):
    Path("core.toml").write_text("rows = 4\ncols = 4\n")
    Path("set").mkdir()
    Path("x.npy").rename("set/x.npy")
    before, flags = Path(file).read_bytes(), ("--backend", "fast", "--config", "core.toml")
    result = systoflow(command, "small.tflite", "-i", "set", *flags, "--report", file, status=2)
    assert "overwritten" in result.stderr and Path(file).read_bytes() == before


@pytest.mark.parametrize(
    ("flags", "message"),
    [(["--plot", "p.png"], "nothing to show"), (["--top", 1], "one row of scores a sample")],
)
def test_what_a_model_cannot_give_is_refused_before_it_runs(flags, message):
    net = Net()
    path = save(net.model(net.Reshape(net.input((1, 6)), np.int64([2, 3]))), Path())
    np.save("x.npy", np.ones((1, 6), np.float32))
    assert message in systoflow("run", path, "-i", "x.npy", "-o", "y.npz", *flags, status=2).stderr
    assert not Path("y.npz").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--std", "1e-60"], "float32"),
        (["--mean", "1e60"], "float32"),
        (["--truth", "t.npy"], "whole"),
    ],
)
def test_numbers_out_of_range_are_refused(flags, message):
    np.save("t.npy", [0, 1e30, np.inf])
    assert message in systoflow(*SMALL, *flags, status=2).stderr


def test_integers_are_shown_in_full():
    net = Net()
    path = save(net.model(net.Identity(net.input((1, 1), np.int64))), Path())
    np.save("x.npy", [[1234567]])
    assert "1234567" in systoflow("run", path, "-i", "x.npy", "--backend", "cpu").stdout


def test_a_damaged_model_shows_a_traceback_only_with_debug():
    Path("small.tflite").write_bytes(Path("small.tflite").read_bytes()[:500])
    [line] = systoflow(*SMALL, status=2).stderr.splitlines()
    assert "small.tflite: the file is truncated" in line
    for command in (*SMALL, "--debug"), ("--debug", *SMALL):
        assert "Traceback" in systoflow(*command, status=2).stderr
