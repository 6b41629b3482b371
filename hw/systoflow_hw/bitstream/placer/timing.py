"""Estimates the paths of a placement, and weighs each arc by how late the slowest through it is."""

import numba
import numpy as np
from numpy.typing import NDArray

from systoflow_hw.bitstream.die import Numbers, Places
from systoflow_hw.bitstream.placer.netlist import Netlist, Pin

Times = NDArray[np.float32]  # In ns. The figures here are nextpnr's for speed grade 6.

_CLOCK_TO_OUTPUT = {"TRELLIS_FF": 0.53, "IOLOGIC": 0.5, "DP16KD": 5.83}
_SET_UP = {"LSR": 0.42, "WRE": 0.39}
_RAM_SET_UP, _MULTIPLY = 0.25, 3.93
_LUT = {"F": 0.24, "OFX": 0.4, "FCO": 0.45}
_THROUGH_LOGIC = {  # From each input to each output.
    **dict.fromkeys("ABCD", _LUT),
    "FCI": {"F": 0.43, "FCO": 0.036},  # Half of nextpnr's carry: the 85F routes better so.
    "F1": {"OFX": 0.17},
    "M": {"OFX": 0.26},
}
# Fitted to routed designs: an arc's delay, by its length in tiles.
_WIRE_TILES, _WIRE_NS = (0, 1, 3, 8, 200), (0.55, 0.85, 1.1, 1.5, 14.5)

_SAFE, _LATE = 0.65, 0.85  # Shares of the period. The rest is left for the router's detours.
_LATE_WEIGHT, _MOST_WEIGHT = 3, 40  # Against 1 for a plain wire.
_MEMORY = 0.85  # Without it, an arc would be let go as soon as it was short enough.
_DEEPEST = 1000
_END = 0  # The node at which all paths end. Those of nets follow.


class Timing:
    """`weights` has what each arc of `netlist` costs for each tile of its length."""

    def __init__(self, netlist: Netlist, period_ns: float) -> None:
        self._netlist, self._period = netlist, period_ns
        self.weights = netlist.arc_weights.copy()
        self._urgency = np.zeros_like(self.weights)

        self._nodes, starts = {}, [0.0]
        products: dict[int, int] = {}  # All of a multiplier's outputs are one node.
        for net, cell in netlist.drivers.items():
            kind = netlist.cells[cell]["type"]
            node = len(starts)
            self._nodes[net] = products.setdefault(cell, node) if kind == "MULT18X18D" else node
            starts.append(_CLOCK_TO_OUTPUT.get(kind, 0))
        self._starts = np.array(starts, np.float32)

        arcs = np.where(netlist.is_arc, netlist.is_arc.cumsum() - 1, -1).tolist()
        edges = np.array(
            [
                (self._nodes[pin.net], head, arc, delay)
                for pin, arc in zip(netlist.pins, arcs, strict=True)
                for head, delay in self._onward(pin, products)
            ]
        )
        tails, heads = edges[:, :2].T.astype(np.int32)
        edges = edges[np.argsort(_depths(tails, heads, len(starts))[tails], kind="stable")]
        self._tails, self._heads, self._arcs = edges[:, :3].T.astype(np.int32, order="C")
        self._delays = edges[:, 3].astype(np.float32)

    def _onward(self, pin: Pin, products: dict[int, int]) -> list[tuple[int, float]]:
        """The nodes that a pin leads to, each with its delay."""
        cell = self._netlist.cells[pin.cell]
        if pin.cell in products:
            return [(products[pin.cell], _MULTIPLY)]
        if cell["type"] == "TRELLIS_COMB" and pin.port in _THROUGH_LOGIC:
            outputs = _THROUGH_LOGIC[pin.port].items()
            nets = ((cell["connections"].get(port), delay) for port, delay in outputs)
            return [(self._nodes[net[0]], delay) for net, delay in nets if net]
        return [(_END, _RAM_SET_UP if cell["type"] == "DP16KD" else _SET_UP.get(pin.port, 0))]

    def paths(self, places: Places) -> Times:
        """The slowest path through each arc."""
        netlist = self._netlist
        lengths = np.abs(places[netlist.sources] - places[netlist.sinks]) @ np.ones(2, np.float32)
        wires = np.append(np.interp(lengths, _WIRE_TILES, _WIRE_NS), 0).astype(np.float32)
        delays = self._delays + wires[self._arcs]
        return _slowest(self._tails, self._heads, self._arcs, delays, self._starts, len(wires))[:-1]

    def update(self, places: Places) -> None:
        """Move `weights` towards what these `places` call for."""
        lateness = (self.paths(places) / self._period - _SAFE).clip(0) / (_LATE - _SAFE)
        wanted = np.minimum(_LATE_WEIGHT * lateness**4, _MOST_WEIGHT)
        self._urgency += (1 - _MEMORY) * (wanted - self._urgency)
        self.weights = self._netlist.arc_weights + self._urgency


@numba.njit()
def _depths(tails: Numbers, heads: Numbers, nodes: int) -> Numbers:
    """The most edges on a way to each node. A loop is given up on, for nextpnr to report."""
    depths = np.zeros(nodes, np.int32)
    for _ in range(_DEEPEST):
        has_changed = False
        for edge in range(len(tails)):
            if depths[heads[edge]] <= depths[tails[edge]]:
                depths[heads[edge]], has_changed = depths[tails[edge]] + 1, True
        if not has_changed:
            break
    return depths


@numba.njit()
def _slowest(
    tails: Numbers, heads: Numbers, arcs: Numbers, delays: Times, starts: Times, count: int
) -> Times:
    before, after, through = starts.copy(), np.zeros_like(starts), np.zeros(count, np.float32)
    for edge in range(len(tails)):
        before[heads[edge]] = max(before[heads[edge]], before[tails[edge]] + delays[edge])
    for edge in range(len(tails) - 1, -1, -1):
        rest = delays[edge] + after[heads[edge]]
        after[tails[edge]] = max(after[tails[edge]], rest)
        through[arcs[edge]] = max(through[arcs[edge]], before[tails[edge]] + rest)
    return through
