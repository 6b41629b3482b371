"""What surrounds the core on a board: a serial link, SDRAM, a clock and LEDs.

`protocol` and `sdram_chip` are plain data, so the host imports them without Amaranth.
"""
