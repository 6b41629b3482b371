"""The runtime's overheads beside TensorFlow's, as ratios within one run.

    python -m bench.dispatch --tensorflow PYTHON [--rounds 5] [--only scalar,loop]

PYTHON is an interpreter that has TensorFlow; $TENSORFLOW_PYTHON names it too. Without one, only
the figures that need no TensorFlow have a ratio. Each measurement runs in a new process and checks
its answer. The two sides take turns, and the median of the rounds is shown. Ratios of wall time go
into the results file. The exit status is 1 if one misses its target.
"""

import argparse
import importlib
import json
import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from subprocess import PIPE
from typing import Any, NamedTuple

Figures = dict[str, float]

CLOCKS = {"wall": time.perf_counter, "cpu": time.process_time}
MODULES = {"systoflow": "systoflow", "tensorflow": "tensorflow.compat.v1"}
START = [0.2, 0.5, 0.9, 1.3]


class Row(NamedTuple):
    title: str
    measurement: str
    figure: str
    target: float
    floor: str | None = None  # Compare with this figure of our own process, not with TensorFlow.


ROWS = [
    Row("Import, and a first op", "import", "import", 0.2),
    Row("Build 10,000 ops", "10k", "build", 0.2),
    Row("First run of 10,000 ops", "10k", "first", 0.2),
    Row("Build 100,000 ops", "100k", "build", 0.2),
    Row("First run of 100,000 ops", "100k", "first", 0.2),
    Row("Scalar Session.run", "scalar", "step", 0.2),
    Row("MLP training step", "mlp", "step", 1.0),
    Row("MLP step, every core busy", "busy", "mean", 1.5),
    Row("MLP step, two trainers at once", "pair", "mean", 1.5),
    Row("1,000-iteration loop", "loop", "step", 1.0),
    Row("1,000-op chain, against NumPy", "chain", "step", 1.5, floor="numpy"),
]


class Subject:
    """Takes one measurement of one framework, in this process."""

    def __init__(self, module: str, clock: Callable[[], float]) -> None:
        self.clock = clock
        start = clock()
        self.tf: Any = importlib.import_module(module)
        self.tf.disable_v2_behavior()
        self.tf.add(1, 2)  # Makes a lazy package load what a program needs.
        self.import_seconds = clock() - start
        self.np: Any = importlib.import_module("numpy")

    def measure(self, name: str) -> Figures:
        measurements: dict[str, Callable[[], Figures]] = {
            "import": lambda: {"import": self.import_seconds},
            "10k": lambda: self.first_run(10_000),
            "100k": lambda: self.first_run(100_000),
            "scalar": self.scalar,
            "mlp": self.mlp,
            "busy": self.mlp,
            "pair": self.mlp,
            "rival": self.train_for_ever,
            "loop": self.loop,
            "chain": self.chain,
        }
        return measurements[name]()

    def medians(self, repeats: int, **actions: Callable[[], object]) -> Figures:
        samples: dict[str, list[float]] = {name: [] for name in actions}
        for _ in range(repeats):
            for name, action in actions.items():
                start = self.clock()
                action()
                samples[name].append(self.clock() - start)
        return {name: statistics.median(times) for name, times in samples.items()}

    def first_run(self, length: int) -> Figures:
        tf, np = self.tf, self.np
        tf.Session().run(tf.constant(0))
        peak = peak_bytes()
        start = self.clock()
        x = tf.placeholder(tf.float32, [4])
        y = chain(tf, x, length)
        built = self.clock()
        value = tf.Session().run(y, {x: START})
        ran = self.clock()
        np.testing.assert_allclose(value, chain(np, np.float32(START), length), rtol=1e-4)
        return {"build": built - start, "first": ran - built, "memory": peak_bytes() - peak}

    def scalar(self) -> Figures:
        tf = self.tf
        a, b = tf.placeholder(tf.float32, []), tf.placeholder(tf.float32, [])
        product, session = a * b, tf.Session()
        assert session.run(product, {a: 3.0, b: 4.0}) == 12
        return self.medians(3000, step=lambda: session.run(product, {a: 3.0, b: 4.0}))

    def mlp(self) -> Figures:
        """784-256-10 on a batch of 128, by gradient descent."""
        tf, np = self.tf, self.np
        random = np.random.default_rng(0)
        x, labels = tf.placeholder(tf.float32, [None, 784]), tf.placeholder(tf.int32, [None])

        def dense(inputs: Any, rows: int, columns: int) -> Any:
            weights = tf.Variable(random.normal(0, 0.05, (rows, columns)).astype(np.float32))
            return tf.matmul(inputs, weights) + tf.Variable(tf.zeros([columns]))

        logits = dense(tf.nn.relu(dense(x, 784, 256)), 256, 10)
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits)
        loss = tf.reduce_mean(losses)
        train, session = tf.train.GradientDescentOptimizer(0.01).minimize(loss), tf.Session()
        images = random.normal(size=(128, 784)).astype(np.float32)
        feeds = {x: images, labels: random.integers(0, 10, 128, np.int32)}
        session.run(tf.global_variables_initializer())
        before = session.run(loss, feeds)
        start = self.clock()
        figures = self.medians(200, step=lambda: session.run(train, feeds))
        figures["mean"] = (self.clock() - start) / 200  # A median would hide the steps that stall.
        assert session.run(loss, feeds) < before / 2
        return figures

    def train_for_ever(self) -> Figures:
        while True:
            with self.tf.Graph().as_default():
                self.mlp()
            print(flush=True)

    def loop(self) -> Figures:
        tf = self.tf
        count, x = tf.placeholder(tf.int32, []), tf.placeholder(tf.float32, [])
        _, total = tf.while_loop(lambda i, _: i < count, lambda i, y: (i + 1, y + x), [0, 0.0])
        session, feeds = tf.Session(), {count: 1000, x: 0.25}
        assert session.run(total, feeds) == 250
        return self.medians(50, step=lambda: session.run(total, feeds))

    def chain(self) -> Figures:
        tf, np = self.tf, self.np
        x, start = tf.placeholder(tf.float32, [4]), np.float32(START)
        y, session = chain(tf, x, 1000), tf.Session()
        np.testing.assert_array_equal(session.run(y, {x: start}), chain(np, start, 1000))
        return self.medians(
            300, step=lambda: session.run(y, {x: start}), numpy=lambda: chain(np, start, 1000)
        )


def chain(library: Any, x: Any, length: int) -> Any:
    """Ops that each need the one before, so that no optimiser can remove any."""
    tanh, multiply, add = library.tanh, library.multiply, library.add
    y = x
    for _ in range(length // 4):
        y = tanh(add(tanh(multiply(y, x)), x))
    return y


def peak_bytes() -> int:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


def in_new_process(python: str, framework: str, measurement: str, clock: str) -> Figures:
    command = [python, __file__, "--clock", clock, "--measure", framework, measurement]
    environment = {**os.environ, "TF_CPP_MIN_LOG_LEVEL": "3", "PYTHONDONTWRITEBYTECODE": ""}
    rivals = {
        "busy": [[sys.executable, "-c", "print(flush=True)\nwhile True: pass"]]
        * (os.cpu_count() or 1),
        "pair": [[*command[:-1], "rival"]],
    }
    with ExitStack() as stack:
        for arguments in rivals.get(measurement, ()):
            rival = stack.enter_context(subprocess.Popen(arguments, stdout=PIPE, env=environment))
            stack.callback(rival.kill)
            assert rival.stdout and rival.stdout.readline(), "a rival for the cores did not start"
        done = subprocess.run(command, capture_output=True, text=True, env=environment)
    if done.returncode:
        sys.exit(f"{framework} failed at {measurement}:\n{done.stderr[-2000:]}")
    figures: Figures = json.loads(done.stdout.splitlines()[-1])
    return figures


def compare(
    measurement: str, pythons: dict[str, str], rounds: int, clock: str
) -> dict[str, Figures]:
    runs: dict[str, list[Figures]] = {framework: [] for framework in pythons}
    if measurement == "import":  # Once untimed, so that both sides have their bytecode cached.
        for framework, python in pythons.items():
            in_new_process(python, framework, measurement, clock)
    for _ in range(rounds):
        for framework, python in pythons.items():
            if (framework, measurement) == ("tensorflow", "100k") and runs[framework]:
                continue  # Each round takes it a minute.
            runs[framework].append(in_new_process(python, framework, measurement, clock))
    return {
        framework: {name: statistics.median(run[name] for run in taken) for name in taken[0]}
        for framework, taken in runs.items()
    }


def report(rows: list[Row], tensorflow: str | None, rounds: int, clock: str) -> bool:
    """Print the table, and say whether every target was met."""
    print(
        f"{f'milliseconds, {clock} time':32}{'systoflow':>11}{'peer':>11}{'ratio':>8}{'target':>8}"
    )
    results: dict[str, dict[str, Figures]] = {}
    met = True
    for row in rows:
        if row.measurement not in results:
            peers = {"tensorflow": tensorflow} if tensorflow and not row.floor else {}
            pythons = {"systoflow": sys.executable, **peers}
            results[row.measurement] = compare(row.measurement, pythons, rounds, clock)
        ours, theirs = (results[row.measurement].get(name, {}) for name in MODULES)
        peer = ours[row.floor] if row.floor else theirs.get(row.figure)
        line = f"{row.title:32}{ours[row.figure] * 1e3:11.3f}"
        if peer is not None:
            ratio = ours[row.figure] / peer
            met &= ratio <= row.target
            line += (
                f"{peer * 1e3:11.3f}{ratio:8.3f}{row.target:8}{' MISSED' * (ratio > row.target)}"
            )
            record("runtime", row.title, {"Time ÷ the peer's": f"{ratio:.2f}"}, clock)
        print(line, flush=True)
    if results.keys() >= {"10k", "100k"}:
        small, large = results["10k"]["systoflow"], results["100k"]["systoflow"]
        growth = {name: f"{large[name] / small[name]:.1f}" for name in small}
        print(f"ten times the ops cost this many times as much: {growth}")
        record("runtime's growth", "10,000 ops to 100,000", growth, clock)
    return met


def record(table: str, row: str, cells: dict[str, str], clock: str) -> None:
    from bench import results  # Not at the top: TensorFlow's interpreter runs this file too.

    if clock == "wall":
        results.record(table, row, cells)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    names = list(dict.fromkeys(row.measurement for row in ROWS))
    parser.add_argument(
        "--tensorflow", metavar="PYTHON", default=os.environ.get("TENSORFLOW_PYTHON")
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", default=",".join(names), help="default: %(default)s")
    parser.add_argument("--clock", choices=CLOCKS, default="wall", help="cpu suits a busy machine")
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        framework, measurement = arguments.measure
        print(json.dumps(Subject(MODULES[framework], CLOCKS[arguments.clock]).measure(measurement)))
        return
    chosen = arguments.only.split(",")
    if unknown := set(chosen) - set(names):
        parser.error(f"no such measurement: {', '.join(sorted(unknown))}")
    rows = [row for row in ROWS if row.measurement in chosen]
    sys.exit(0 if report(rows, arguments.tensorflow, arguments.rounds, arguments.clock) else 1)


if __name__ == "__main__":
    main()
