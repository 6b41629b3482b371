import json
import subprocess
import sys
from importlib import resources
from pathlib import Path

import pytest

from tests.cli import systoflow

SCRIPT = Path(__file__).parents[3] / "examples" / "train_demo_model.py"


def test_classifies_on_the_rtl_from_any_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = systoflow("demo", "--images", 2, "--report", "r.json", "--debug").stdout
    report = json.loads(Path("r.json").read_text())
    assert (report["programs"], report["device_macs"], report["accuracy"]) == (1, report["macs"], 1)
    assert all(word in text for word in ("ankle boot", "Zalando", "counted by the RTL"))
    assert max(map(len, text.splitlines())) <= 80


def test_accuracy_on_all_the_bundled_images(tmp_path):
    systoflow("demo", "--images", 500, "--backend", "cpu", "--report", tmp_path / "r.json")
    assert json.loads((tmp_path / "r.json").read_text())["accuracy"] > 0.88


def test_the_bundle_is_small():
    files = (resources.files("systoflow_systolic") / "demo").iterdir()
    assert sum(len(file.read_bytes()) for file in files) < 500_000


@pytest.mark.acceptance
def test_the_script_trains_a_model_that_survives_quantisation(tmp_path):
    if not Path("/usr/share/datasets/fashion-mnist").is_dir():
        pytest.skip("needs Debian's dataset-fashion-mnist")
    command = [sys.executable, SCRIPT, "--steps", "200", "--output", tmp_path]
    *_, as_float, _, as_int8 = subprocess.check_output(command, text=True).split()
    as_float, as_int8 = (float(text.strip("%,")) for text in (as_float, as_int8))
    assert as_float > 78 and abs(as_float - as_int8) < 1
    systoflow("verify", tmp_path / "fashion.onnx", "--backend", "fast", "--require-offload")
