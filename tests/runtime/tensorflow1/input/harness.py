"""Runs the input programs beside this file, under any module with TensorFlow 1's API."""

import contextlib
import importlib
import shutil
import tempfile
from pathlib import Path

import numpy as np

FIXTURES = Path(__file__).parents[3] / "fixtures" / "input"
ANSWERS = FIXTURES / "answers.json"
FILES = FIXTURES / "files"


def programs():
    modules = ("datasets", "parsing", "queues", "pictures", "columns")
    return {
        f"{module}.{name.removeprefix('program_')}": program
        for module in modules
        for name, program in vars(importlib.import_module(f"{__package__}.{module}")).items()
        if name.startswith("program_")
    }


def run(tf, program):
    """A program's result. It starts in a new folder, with a copy of TensorFlow's sample files."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        shutil.copytree(FILES, folder, dirs_exist_ok=True)
        with tf.Graph().as_default(), tf.Session() as session:
            return program(tf, session)


def outcome(tf, action):
    """What `action` gives, or the name of the standard error that it raises."""
    try:
        return action()
    except Exception as error:
        return next(
            kind.__name__
            for kind in type(error).__mro__
            if kind.__module__ == "builtins" or getattr(tf.errors, kind.__name__, None) is kind
        )


def drain(tf, session, fetch, feeds=None, most=60):
    """The outcome of each step, up to the end of the input."""
    found = []
    for _ in range(most):
        value = outcome(tf, lambda: session.run(fetch, feeds))
        if isinstance(value, str) and value == "OutOfRangeError":
            break
        found.append(value)
    return found


def described(tf, session, tensor):
    """A tensor's static shape, type and value."""
    shape = None if tensor.shape.ndims is None else tensor.shape.as_list()
    return [shape, tensor.dtype.name, outcome(tf, lambda: session.run(tensor))]


def picture(*shape, seed=0):
    return np.random.RandomState(seed).randint(0, 256, shape).astype(np.uint8)
