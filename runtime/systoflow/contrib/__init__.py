"""`tf.contrib`: the names from it that ordinary TensorFlow 1 programs use."""

from typing import TYPE_CHECKING

from systoflow.client.absent import absent
from systoflow.contrib import (
    data,
    eager,
    framework,
    layers,
    learn,
    legacy_seq2seq,
    lookup,
    metrics,
    predictor,
    rnn,
    seq2seq,
    slim,
    training,
)

__all__ = [
    "data",
    "eager",
    "framework",
    "layers",
    "learn",
    "legacy_seq2seq",
    "lookup",
    "metrics",
    "predictor",
    "rnn",
    "seq2seq",
    "slim",
    "training",
]

if not TYPE_CHECKING:

    def __getattr__(name):
        raise absent(__name__, name)
