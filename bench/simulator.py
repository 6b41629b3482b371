"""What a simulation costs besides the RTL itself: Python, the compiler, memory, and their growth.

Times are this process's CPU time, so other load on the machine matters little. Exits with 1 on a
miss. `core_speed.py` measures the RTL.
"""

import resource
import statistics
import sys
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import systoflow as tf
from bench.results import record
from systoflow_hw.config import load_config
from systoflow_sim.rtl import RtlBackend, core_library

MODELS = Path(__file__).resolve().parents[2] / "shared" / "models" / "onnx"
ROUNDS = 5

spent: Counter[str] = Counter()
_run_cycles = RtlBackend.run_cycles


def timed_run_cycles(backend: RtlBackend, cycles: int) -> None:
    spent["C++"] += seconds(partial(_run_cycles, backend, cycles))


def seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def split_seconds(work: Callable[[], object]) -> tuple[float, float]:
    """The time outside the C++ clock loop, and the time in it."""
    spent.clear()
    total = seconds(work)
    return total - spent["C++"], spent["C++"]


def classifier(name: str) -> Callable[[], None]:
    """A function that runs the model on the RTL, and checks its answer."""
    model = tf.load_model(MODELS / f"{name}.onnx")
    session, cat = tf.Session(graph=model.graph), np.load(MODELS / "photos.npy")[:1]

    def classify() -> None:
        logits = session.run(model.outputs[0].tensor, {model.inputs[0].tensor: cat})
        if logits.argmax() != 285:
            sys.exit(f"{name} took the cat for class {logits.argmax()}")

    return classify


def run_chain(layers: int, samples: int) -> None:
    """Build, compile and simulate a chain of small convolutions."""
    rng = np.random.default_rng(0)
    with tf.Graph().as_default(), tf.Session() as session:
        y = x = tf.placeholder(tf.int8, [1, 8, 8, 16])
        for _ in range(layers):
            filters = rng.integers(-128, 128, (3, 3, 16, 16), np.int8)
            y = tf.quantized_conv2d(y, filters, input_scale=1, filter_scale=1, output_scale=800)
        for _ in range(samples):
            session.run(y, {x: rng.integers(-128, 128, (1, 8, 8, 16), np.int8)})


def growth(small: tuple[int, int], large: tuple[int, int]) -> float:
    return statistics.median(
        seconds(partial(run_chain, *large)) / seconds(partial(run_chain, *small))
        for _ in range(ROUNDS)
    )


def main() -> None:
    RtlBackend.run_cycles = timed_run_cycles
    core_library(load_config())
    rows = []

    # First, so that the garbage collector is not also walking the large models' objects.
    rows.append(("Cost of 400 layers ÷ that of 40", growth((40, 1), (400, 1)), 11))
    rows.append(("Cost of 200 samples ÷ that of 20", growth((4, 20), (4, 200)), 11))

    resnet18 = classifier("resnet18_qdq_s8s8")
    resnet18()
    python, cpp = split_seconds(resnet18)
    rows.append(("Python's share of a warm ResNet-18 run", python / (python + cpp), 0.1))
    del resnet18

    # All that a first run does outside the clock loop counts: importing, lowering and compiling.
    python, cpp = split_seconds(lambda: classifier("resnet50_qdq_s8s8")())
    rows.append(("Loading and compiling ResNet-50 ÷ simulating it", python / cpp, 0.1))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
    rows.append(("The process's peak memory, in GB", peak / 1e9, 1.5))

    for name, value, limit in rows:
        print(f"{name:50} {value:8.4f}  (limit {limit:g}){'' if value < limit else '  MISSED'}")
        record("simulation's other costs", name, {"Result": f"{value:.3g}"})
    sys.exit(any(value >= limit for _, value, limit in rows))


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
