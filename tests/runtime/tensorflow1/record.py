"""Records TensorFlow's answers for the tests beside this file.

    python -m tests.runtime.tensorflow1.record

Run it from the repository's root, with a Python that has `tensorflow-cpu` and, for `tf.layers`,
`tf-keras`.
"""

import json
import math
import os
from pathlib import Path

import numpy as np

from tests.runtime.tensorflow1 import expressions, programs

ANSWERS = Path(__file__).parents[2] / "fixtures" / "tensorflow_answers.json"


def plain(value):
    """`value` as JSON's types, with floats cut to the digits that a float32 holds."""
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float):
        return float(f"{value:.7g}") if math.isfinite(value) else str(value)
    return value.decode() if isinstance(value, bytes) else value


def main():
    os.environ["TF_USE_LEGACY_KERAS"] = "1"
    import tensorflow.compat.v1 as tf

    tf.disable_v2_behavior()
    answers = {"recorded with": f"TensorFlow {tf.__version__}"}
    for expression in expressions.read_expressions():
        answers[expression.text] = expressions.evaluate(tf, expression)
    for name in programs.PROGRAMS:
        answers[name] = programs.run(tf, name)
    rows = (
        f"{json.dumps(key)}: {json.dumps(plain(answer), separators=(',', ':'))}"
        for key, answer in answers.items()
    )
    ANSWERS.write_text("{\n" + ",\n".join(rows) + "\n}\n")


if __name__ == "__main__":
    main()
