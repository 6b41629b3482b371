import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np

import systoflow as tf
from systoflow.extend import unregister_device
from tests.runtime.toys import fresh_graph  # noqa: F401

EXAMPLE = Path(__file__).parents[2] / "examples" / "custom_device.py"


def test_the_example_is_short():
    assert len(EXAMPLE.read_text().splitlines()) < 100


def test_its_device_runs_the_dense_layers_as_one_program_in_half_precision(capsys):
    example = runpy.run_path(str(EXAMPLE))
    example["main"]()
    try:
        x = tf.placeholder(tf.float32, [1, 1])
        third = tf.Session().run(tf.matmul(x, [[1.0]]), {x: [[1 / 3]]})
    finally:
        unregister_device("HALF")
    assert third == np.float16(1 / 3) and third != np.float32(1 / 3)
    printed = capsys.readouterr().out
    assert "HALF ran 4 ops" in printed
    assert "Softmax  CPU:0" in printed


def test_an_installed_package_registers_a_device_by_entry_point(tmp_path):
    info = tmp_path / "half-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: half\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[systoflow.devices]\nHALF = custom_device:HalfDevice\n")
    program = """
import systoflow as tf
with tf.device("/device:HALF:0"):
    y = tf.matmul([[1 / 3]], [[1.0]])
print(float(tf.Session(config=tf.ConfigProto(device_count={"SYSTOLIC": 0})).run(y)[0, 0]))
"""
    path = os.pathsep.join([str(tmp_path), str(EXAMPLE.parent)])
    environment = {**os.environ, "PYTHONPATH": path, "PYTHONDONTWRITEBYTECODE": "1"}
    printed = subprocess.check_output([sys.executable, "-c", program], env=environment)
    assert float(printed) == float(np.float16(1 / 3))
