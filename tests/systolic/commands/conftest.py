import numpy as np
import pytest

from tests.tflite_models import random_values, run_litert, small_network


@pytest.fixture
def small(tmp_path, monkeypatch):
    """A working folder with `small.tflite` and three samples in `x.npy`. Gives LiteRT's outputs."""
    monkeypatch.chdir(tmp_path)
    path = small_network().save(tmp_path / "small.tflite")
    samples = random_values(np.random.default_rng(0), (3, 8, 8, 3))
    np.save("x.npy", samples)
    return np.concatenate([run_litert(path, sample[None])[0] for sample in samples])
