"""examples/train_cluster.py, with every task a process of its own."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import systoflow as tf
from examples.fashion_mnist import FOLDER

EXAMPLE = Path(__file__).parents[3] / "examples" / "train_cluster.py"

pytestmark = pytest.mark.skipif(not FOLDER.is_dir(), reason="needs dataset-fashion-mnist")


@pytest.fixture(autouse=True)
def _patient_tasks(monkeypatch):
    monkeypatch.setenv("SYSTOFLOW_CLUSTER_TIMEOUT", "120")
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")


def test_tasks_started_by_hand_match_one_process_on_the_joined_batch(
    new_cluster, cleanup, tmp_path
):
    def start(folder, task=None):
        config = tf.train.TFConfig(cluster.spec, *task).to_json() if task else ""
        command = [sys.executable, EXAMPLE, "--batches", "20", "--logdir", tmp_path / folder]
        process = subprocess.Popen(command, env={**os.environ, "TF_CONFIG": config})
        cleanup.enter_context(process)
        cleanup.callback(process.kill)
        return process

    cluster = new_cluster(worker=2)
    start("together", ("ps", 0))
    trainers = [start("alone"), *(start("together", ("worker", index)) for index in range(2))]
    assert [process.wait() for process in trainers] == [0] * 3
    assert tf.train.load_variable(tmp_path / "together", "global_step") == 20
    for name, _ in tf.train.list_variables(tmp_path / "alone"):
        alone, together = (
            tf.train.load_variable(tmp_path / run, name) for run in ("alone", "together")
        )
        np.testing.assert_allclose(together, alone, rtol=0, atol=1e-5, err_msg=name)


@pytest.mark.acceptance
@pytest.mark.parametrize("mode", ["async", "sync", "backup"])
def test_each_mode_reaches_85_percent(mode):
    launch = [sys.executable, "-m", "systoflow.cli", "launch", "--ps", "1", "--workers", "3"]
    done = subprocess.run([*launch, EXAMPLE, "--mode", mode], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "restart" not in done.stderr
    [accuracy] = re.findall(r"test accuracy: ([\d.]+)%", done.stdout)
    print(f"{mode}: {accuracy}%")
    assert float(accuracy) >= 85
