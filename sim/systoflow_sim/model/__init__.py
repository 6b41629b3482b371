"""The `fast` back end: what each instruction means, in NumPy, with no notion of time.

It is written from the instruction set's text and shares no code with the RTL, so each checks the
other.
"""

from systoflow_sim.model.backend import ModelBackend

__all__ = ["ModelBackend"]
