"""The virtual board: the whole SoC in Verilator, driven at its UART and SDRAM pins."""

from systoflow_sim.board.terminal import VirtualBoard

__all__ = ["VirtualBoard"]
