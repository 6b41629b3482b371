"""From a board's description to its bitstream, with Yosys, nextpnr and ecppack."""

BITSTREAM, REPORT = "top.bit", "report.json"
FORMAT_VERSION = 1  # Of the report.
