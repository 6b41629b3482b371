"""float32 matmuls and convolutions, and their gradients, as exact products of int8 slices."""

from systoflow_systolic.floats.ops import KERNELS, offer, run

__all__ = ["KERNELS", "offer", "run"]
