"""Turns quantised layers into a program for the core."""

from systoflow_systolic.compiler.checker import check
from systoflow_systolic.compiler.estimator import Estimate
from systoflow_systolic.compiler.hazards import ProgramError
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
from systoflow_systolic.compiler.pipeline import compile_program, estimate, estimate_cycles
from systoflow_systolic.compiler.program import Program
from systoflow_systolic.compiler.support import why_not

__all__ = [
    "Add",
    "AvgPool",
    "Concat",
    "Conv",
    "Estimate",
    "Layer",
    "Lookup",
    "MatMul",
    "MaxPool",
    "Program",
    "ProgramError",
    "Reshape",
    "Tensor",
    "check",
    "compile_program",
    "estimate",
    "estimate_cycles",
    "why_not",
]
