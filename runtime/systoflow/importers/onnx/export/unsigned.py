"""Stores the int8 weights of products as uint8, with 128 added to them and to their zero points.

The real values stay the same. onnxruntime multiplies uint8 weights exactly, whereas on a processor
with AVX2 but no VNNI its default kernels for int8 weights saturate.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from onnx import NodeProto

from systoflow.framework import Array
from systoflow.quant.signs import flip_sign

_PRODUCTS = ("Conv", "Gemm", "MatMul")


def use_unsigned_weights(
    nodes: Sequence[NodeProto], constants: dict[str, Array], unique: Callable[[str], str]
) -> None:
    """Change `nodes` and add to `constants`. `unique` makes a name into one that is free."""
    weights = {node.input[1] for node in nodes if node.op_type in _PRODUCTS}
    copies: dict[str, str] = {}
    for node in nodes:
        if node.op_type != "DequantizeLinear" or node.output[0] not in weights:
            continue
        stored = [constants.get(name) for name in node.input[::2]]
        if [getattr(array, "dtype", None) for array in stored] != [np.int8, np.int8]:
            continue
        for place in 0, 2:
            if (name := node.input[place]) not in copies:
                copies[name] = unique(f"{name}/unsigned")
                constants[copies[name]] = flip_sign(constants[name])
            node.input[place] = copies[name]
