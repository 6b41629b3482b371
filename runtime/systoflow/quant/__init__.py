"""Quantised ops, and the integer arithmetic that the CPU and the accelerator share."""
