"""Builds and runs the C projects that `compile --c` writes, and asks LiteRT what they must give."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.shared import shared_path
from tests.streams import litert_outputs, samples_for

REAL_MODELS = "ic", "kws", "vww", "ad", "mww_okay_nabu"


def require_program(name):
    """Without the program the test skips, or fails when `CI` is set."""
    if not shutil.which(name):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {name} on PATH")
    return name


def call(*command, status=0):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=800)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def simulate(folder, inputs, outputs, *flags):
    """The bytes of each of `outputs` outputs, from the program that `make simulate` built."""
    files = [Path(f"tensor{n}.bin") for n in range(len(inputs) + outputs)]
    for path, value in zip(files, inputs, strict=False):
        path.write_bytes(value.tobytes())
    call(Path(folder, "simulate"), *flags, *files)
    return [path.read_bytes() for path in files[len(inputs) :]]


def litert_stream(path, steps=20):
    """A stream's samples and LiteRT's outputs, each joined along the batch, as in a file."""
    stream = samples_for(path, steps)
    return np.concatenate(stream), np.concatenate(litert_outputs(path, stream))


def real_case(name):
    """A real model's path, some samples, and LiteRT's outputs."""
    if name.startswith("mww"):
        path = shared_path("models", "field", f"{name}.tflite")
        return path, *litert_stream(path)
    folder = shared_path("models", "mlperf-tiny")
    arrays = (np.load(folder / f"{name}_{part}.npy")[:2] for part in ("inputs", "expected"))
    return folder / f"{name}.tflite", *arrays


def printed(text):
    """Each sample's first output, and its class and two counts of cycles."""
    outputs = [list(map(int, line.split())) for line in re.findall(r"output 0: (.*)", text)]
    counts = re.findall(r"class (\d+), (\d+) cycles in the core, (\d+) in the call", text)
    return np.array(outputs), np.array(counts, int)
