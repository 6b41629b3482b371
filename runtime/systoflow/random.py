"""`tf.random`: the random ops under their later names."""

from systoflow.ops.sampling import multinomial, set_random_seed, truncated_normal
from systoflow.ops.sampling import random_normal as normal
from systoflow.ops.sampling import random_shuffle as shuffle
from systoflow.ops.sampling import random_uniform as uniform

categorical = multinomial

__all__ = [
    "categorical",
    "multinomial",
    "normal",
    "set_random_seed",
    "shuffle",
    "truncated_normal",
    "uniform",
]
