"""Evaluates the lines of expressions.txt on any module with TensorFlow 1's API."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np


def normal(seed, *shape):
    return np.asarray(np.random.RandomState(seed).standard_normal(shape), np.float32)


INPUTS = {
    "s": np.float32(1.25),
    "u": normal(1, 3),
    "a": normal(2, 2, 3),
    "b": normal(3, 2, 3),
    "c": normal(4, 3, 2),
    "p": np.abs(normal(5, 2, 3)) + 0.5,
    "gaps": np.array([[2, 0, -1.5, 0], [0.5, 3, 0, 1]], np.float32),
    "col": normal(6, 2, 1),
    "t": normal(7, 2, 3, 2),
    "image": normal(8, 1, 5, 4, 2),
    "kernel": normal(9, 3, 2, 2, 3),
    "i": np.array([[1, -7, 6], [-4, 0, 9]], np.int32),
    "j": np.array([[2, 2, -4], [-3, 5, 3]], np.int32),
    "m": np.array([[True, False, True], [False, False, True]]),
    "labels": np.array([2, 0], np.int32),
    "one": np.int32(1),
}


@dataclass(frozen=True)
class Expression:
    text: str
    mark: str

    def inputs(self, floats=np.float32):
        code = compile(self.text, "expression", "eval")
        nested = [name for inner in code.co_consts for name in getattr(inner, "co_names", ())]
        used = {name: value for name, value in INPUTS.items() if name in [*code.co_names, *nested]}
        return {k: v.astype(floats) if v.dtype.kind == "f" else v for k, v in used.items()}

    def build(self, tf, tensors):
        """The expression's outputs, as a list."""
        result = eval(self.text, {"tf": tf, "np": np, **tensors})
        return list(result) if isinstance(result, list | tuple) else [result]


def read_expressions():
    lines = Path(__file__).with_suffix(".txt").read_text().splitlines()
    parts = (line.partition("  # ") for line in lines if line and not line.startswith("#"))
    return [Expression(text, mark) for text, _, mark in parts]


def weighted_sum(tf, ys):
    """One number that depends on every float in `ys`, each with a weight of its own."""
    terms = []
    for y in ys:
        weights = tf.cos(tf.cast(tf.range(tf.size(y)) + len(terms), y.dtype))
        terms.append(tf.reduce_sum(tf.reshape(y, [-1]) * weights))
    return tf.add_n(terms)


def error_name(tf, error):
    """The nearest built-in or `tf.errors` class."""
    classes = type(error).__mro__
    return next(
        cls.__name__
        for cls in classes
        if cls.__module__ == "builtins" or getattr(tf.errors, cls.__name__, None) is cls
    )


def outcome(tf, action):
    """The action's value, or the name of the error that it raises."""
    try:
        return action()
    except Exception as error:
        return error_name(tf, error)


def type_of(result):
    return "bytes" if isinstance(result, bytes) else result.dtype.name


def evaluate(tf, expression, *, known_shapes=True):
    """What a program can see of an expression: types, shapes, values and gradients, or an error."""
    values = expression.inputs()
    with tf.Graph().as_default(), tf.Session() as session:
        tensors = {
            name: tf.placeholder(value.dtype, value.shape if known_shapes else None)
            for name, value in values.items()
        }
        feeds = {tensors[name]: value for name, value in values.items()}
        try:
            ys = expression.build(tf, tensors)
            results = session.run(ys, feeds)
        except Exception as error:
            return {"error": error_name(tf, error)}
        xs = [x for x in tensors.values() if x.dtype.is_floating]
        floats = [y for y in ys if y.dtype.is_floating]
        wanted = xs and floats and expression.mark != "forward"
        gradients = tf.gradients(weighted_sum(tf, floats), xs) if wanted else []
        # A gradient of None and one of zeros say the same.
        dense = [
            tf.zeros_like(x) if dx is None else tf.convert_to_tensor(dx)
            for x, dx in zip(xs, gradients, strict=False)
        ]
        return {
            "dtypes": [[y.dtype.name, type_of(r)] for y, r in zip(ys, results, strict=True)],
            "shapes": [None if y.shape.ndims is None else y.shape.as_list() for y in ys],
            "values": results,
            "gradients": session.run(dense, feeds),
        }
