"""Turns quantised layers into a program for the core."""

from systoflow_systolic.compiler.layers import (
    Add,
    AvgPool,
    Concat,
    Conv,
    Layer,
    Lookup,
    MatMul,
    MaxPool,
    Reshape,
    Tensor,
)
from systoflow_systolic.compiler.program import Program

__all__ = [
    "Add",
    "AvgPool",
    "Concat",
    "Conv",
    "Layer",
    "Lookup",
    "MatMul",
    "MaxPool",
    "Program",
    "Reshape",
    "Tensor",
]
