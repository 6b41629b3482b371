"""The C project of `compile --c`, built by its own Makefile and run on the Verilated core."""

import re
from pathlib import Path

import numpy as np
import pytest

from systoflow_hw.registers import CONFIG_FIELDS, QUEUE_BOUNDS, Fault, Register
from tests import streams
from tests.cli import systoflow
from tests.configs import RECTANGLE
from tests.onnx_models import Net, save
from tests.systolic.firmware.projects import (
    REAL_MODELS,
    call,
    litert_stream,
    real_case,
    require_program,
    simulate,
)
from tests.tflite_models import TfliteBuilder

pytestmark = pytest.mark.usefixtures("small")
SANITISED = "CFLAGS=-O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all"


def project(model, *flags, folder="c"):
    Path("core.toml").write_text(RECTANGLE.to_toml())
    systoflow("compile", model, "--config", "core.toml", "--c", folder, *flags)
    return Path(folder)


def make(folder="c", *settings):
    call("make", "-C", folder, "simulate", *settings)


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*.*")}


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_the_driver_under_the_sanitisers(small, compiler):
    steps, answers = litert_stream(streams.lstm("int8").save(Path("stream.tflite")), 3)
    systoflow("compile", "small.tflite", "--c", "c", "--name", "other")
    project("stream.tflite")
    project("small.tflite")
    data = {"picture": np.load("x.npy")[0], "scores": small[0], "steps": steps, "answers": answers}
    arrays = (
        f"static const unsigned char {name}[] = {{{str(list(value.tobytes()))[1:-1]}}};\n"
        for name, value in data.items()
    )
    checks = Path(__file__).with_name("driver_checks.c").read_text()
    Path("c/checks.c").write_text("".join(arrays) + checks)
    sources = "HOST_MAIN=checks.c models/stream_model.c models/other_model.c"
    make("c", f"CC={require_program(compiler)}", SANITISED, sources)
    call("c/simulate")


def test_simulate_takes_files_of_samples_and_refuses_others(small):
    make(folder := project("small.tflite", folder="a folder"), SANITISED)
    assert simulate(folder, [np.load("x.npy")], 1) == [small.tobytes()]
    Path("short.bin").write_bytes(bytes(191))
    for arguments, message in {
        "": "input:  image, int8 [1, 8, 8, 3], 192 bytes a sample",
        "short.bin y.bin": "short.bin has 191 bytes",
        "missing.bin y.bin": "missing.bin: No such file",
        "tensor0.bin tensor0.bin": "would be overwritten",
    }.items():
        assert message in call(folder / "simulate", *arguments.split(), status=2).stderr
    assert not Path("y.bin").exists()


@pytest.mark.parametrize("kind", ["onnx", "tflite"])
def test_floats_are_converted_as_run_converts_them(kind):
    """ONNX takes a tie to even, and LiteRT away from zero."""
    if kind == "onnx":
        net = Net()
        x = net.qdq(net.input((1, 32)), 0.25, 120, np.uint8)
        path = save(net.model(net.qdq(net.Relu(x), 0.25, -100)), Path())
    else:
        builder = TfliteBuilder()
        x = builder.op(
            "QUANTIZE", [builder.input([1, 32], "float32")], builder.tensor("int8", 0.25)
        )
        y = builder.op("ADD", [x, x], builder.tensor("int8", 0.5, 3), "Add")
        builder.op("DEQUANTIZE", [y], builder.tensor("float32"))
        path = builder.save(Path("m.tflite"))
    edges = [np.inf, -np.inf, 3e38, -1e10, 0.12499999, 31.874, 31.875, -0.0]
    np.save("x.npy", x := np.float32([[*np.arange(-12, 12) / 8, *edges]]))
    systoflow("run", path, "-i", "x.npy", "--backend", "cpu", "-o", "y.npz")
    make(project(path), SANITISED)
    assert simulate("c", [x], 1) == [y.tobytes() for y in np.load("y.npz").values()]


def test_names_from_the_model_stay_names():
    builder = TfliteBuilder()
    names = ['*/ #error "\\\n??/', "a b", "A-b", "é"]
    a, b, c = (builder.input([1, 4], "int8", 1, name=name) for name in names[:3])
    total = builder.op("ADD", [a, b], builder.tensor("int8", 1), "Add")
    builder.op("ADD", [total, c], builder.tensor("int8", 1, name=names[3]), "Add")
    make(project(builder.save(Path("3 $(models);.tflite"))))
    header = Path("c/models/model_3_models_model.h").read_text()
    indices = re.findall(r"#define MODEL_3_MODELS_((?:IN|OUT)PUT_\w+) (\d)u", header)
    wanted = {"INPUT_ERROR": "0", "INPUT_A_B": "1", "INPUT_A_B_2": "2", "OUTPUT_UNNAMED": "0"}
    assert dict(indices) == wanted
    assert simulate("c", np.int8([[1] * 4, [2] * 4, [4] * 4]), 1) == [bytes([7] * 4)]
    assert '*/ #error "\\???/,' in call("c/simulate", status=2).stderr


def test_a_model_and_its_sfp_give_the_same_project():
    project("small.tflite", "-o", "small.sfp")
    systoflow("compile", "small.sfp", "--c", "again")
    assert contents("again") == contents("c")


def test_a_file_of_the_user_s_is_never_replaced():
    Path("c").mkdir()
    Path("c/Makefile").write_text("all: mine\n")
    refusal = systoflow("compile", "small.tflite", "--c", "c", status=2).stderr
    assert "Makefile was not written by systoflow" in refusal
    assert [path.read_text() for path in Path("c").iterdir()] == ["all: mine\n"]


def test_the_driver_is_small_and_needs_only_its_platform_on_rv32im():
    driver = project("small.tflite") / "driver"
    target = "--target=riscv32", "-march=rv32im", "-ffreestanding", "-Os"
    call(require_program("clang"), *target, "-c", driver / "systoflow.c", "-o", "driver.o")
    text, data, bss = map(int, call("size", "driver.o").stdout.splitlines()[1].split()[:3])
    assert 1000 < text < 4000 and data == bss == 0
    needed = call("nm", "--undefined-only", "--format=just-symbols", "driver.o").stdout.split()
    offered = re.findall(r"(\w+)\(.*\);", (driver / "systoflow_platform.h").read_text())
    assert sorted(needed) == sorted(offered)
    call("clang", *target, "-Werror", "-fsyntax-only", f"-I{driver}", "c/platforms/plain.c")
    call("clang", "-xc++", "-Werror", "-fsyntax-only", f"-I{driver}", "c/models/small_model.h")


def test_the_driver_s_loops_follow_the_register_map():
    header = (project("small.tflite") / "driver/systoflow.h").read_text()
    assert f"config[{len(CONFIG_FIELDS)}], bounds[{len(QUEUE_BOUNDS)}];" in header
    for first, registers in (Register.ROWS, CONFIG_FIELDS), (Register.PROGRAM_START, QUEUE_BOUNDS):
        assert sorted(registers) == [first + 4 * n for n in range(len(registers))]
    faults = ["STOPPED", *(fault.name for fault in sorted(Fault)[1:])]
    assert "".join(f"    SYSTOFLOW_{name},\n" for name in faults) in header


@pytest.mark.parametrize(
    "name",
    [*(pytest.param(x, marks=pytest.mark.acceptance) for x in REAL_MODELS), "mww_vad"],
)
def test_real_models_give_litert_s_bits(name):
    path, samples, wanted = real_case(name)
    if name in REAL_MODELS:
        systoflow("compile", path, "--c", "c", "--output", "m.sfp")
    else:
        project(path, "--output", "m.sfp")
    make("c", SANITISED)
    assert simulate("c", [samples], 1) == [wanted.tobytes()]
    np.save("x.npy", samples)
    systoflow("run", "m.sfp", "-i", "x.npy", "--backend", "fast", "-o", "y.npz")
    np.testing.assert_array_equal(*np.load("y.npz").values(), wanted, strict=True)
    if name.startswith("mww"):
        alone = np.concatenate([streams.litert_outputs(path, [[sample]])[0] for sample in samples])
        assert simulate("c", [samples], 1, "--reset-state") == [alone.tobytes()]
        assert (alone != wanted).mean() > 0.75


def test_the_wake_word_is_heard_only_through_a_long_memory():
    """Or the tests on this stream could pass with a core that loses its state."""
    path, samples, wanted = real_case("mww_okay_nabu")
    assert wanted.max() == 255 and len(np.unique(wanted)) > 15
    reset_at = 15
    errors = streams.litert_outputs(path, samples[reset_at:, None])[:, 0] != wanted[reset_at:]
    assert errors[5:30].all()
