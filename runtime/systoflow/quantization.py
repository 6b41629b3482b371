"""`tf.quantization`: training that allows for the rounding of int8."""

from typing import TYPE_CHECKING

from systoflow.client.absent import absent
from systoflow.ops.fake_quant import (
    fake_quant_with_min_max_args,
    fake_quant_with_min_max_vars,
    fake_quant_with_min_max_vars_per_channel,
)

__all__ = [
    "fake_quant_with_min_max_args",
    "fake_quant_with_min_max_vars",
    "fake_quant_with_min_max_vars_per_channel",
]

if not TYPE_CHECKING:

    def __getattr__(name):
        raise absent(__name__, name)
