"""Shares the bus's read channels between instruction fetch and the three loads."""

from functools import reduce
from operator import or_

from amaranth import Cat, Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.fifo import SyncFIFO
from amaranth.lib.wiring import In, Out

from systoflow_hw import axi
from systoflow_hw.config import Config
from systoflow_hw.core.idioms import fires, gated
from systoflow_hw.core.layouts import REQUEST, WINDOW
from systoflow_hw.core.window import WindowGate

BURSTS_IN_FLIGHT = 16


def read_port(config: Config) -> wiring.Signature:
    """A client's side. Vectors arrive in order, and cannot be refused; `last` ends a request."""
    return wiring.Signature(
        {
            "request": Out(stream.Signature(REQUEST)),
            "arrived": In(1),
            "last": In(1),
            "vector": In(8 * config.cols),
        }
    )


class Reader(wiring.Component):
    """Serves `clients`, the lowest-numbered first, and gathers the beats of each answer to vectors.

    While `halt` is high no new burst starts, and `quiet` says when those under way have ended.
    Nothing more arrives at a client after an error response.
    """

    def __init__(self, config: Config, *, clients: int) -> None:
        self._config = config
        bus = axi.axi4(config.bus_bytes).members
        super().__init__(
            {
                "clients": In(read_port(config)).array(clients),
                "ar": bus["ar"],
                "r": bus["r"],
                "window": In(WINDOW),
                "halt": In(1),
                "quiet": Out(1),
                "outside": Out(1),
                "bus_error": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        count = len(self.clients)
        m.submodules.gate = gate = WindowGate(self._config, tag=count)
        m.submodules.owners = owners = SyncFIFO(width=count, depth=BURSTS_IN_FLIGHT)
        self._arbitrate(m, gate.i)
        wiring.connect(m, gate.o, wiring.flipped(self.ar))
        m.d.comb += [
            gate.window.eq(self.window),
            gate.permit.eq(owners.w_rdy & ~self.halt),
            owners.w_en.eq(gate.issue),
            owners.w_data.eq(gate.issued.tag),
            self.outside.eq(gate.outside),
            self.quiet.eq(~owners.r_rdy),
        ]
        self._deliver(m, owners)
        return m

    def _arbitrate(self, m: Module, chosen: stream.Interface) -> None:
        requests = [client.request for client in self.clients]
        grant = Signal(len(requests))
        m.d.comb += Cat(request.ready for request in requests).eq(grant)
        m.d.sync += grant.eq(0)
        with m.If(grant.any()):
            granted = (gated(bit, r.payload) for bit, r in zip(grant, requests, strict=True))
            m.d.sync += [
                chosen.valid.eq(1),
                chosen.payload.request.eq(reduce(or_, granted)),
                chosen.payload.tag.eq(grant),
            ]
        with m.Elif(~chosen.valid | chosen.ready):
            asking = Cat(request.valid for request in requests)
            m.d.sync += [chosen.valid.eq(0), grant.eq(asking & -asking)]  # The lowest set bit.

    def _deliver(self, m: Module, owners: SyncFIFO) -> None:
        answer, beats = self.r.payload, self._config.beats_per_vector
        vector = Signal(8 * self._config.cols, reset_less=True)
        beat = Signal(range(beats))
        last = Signal()
        arrived = Signal(len(self.clients))

        m.d.comb += [self.r.ready.eq(1), owners.r_en.eq(fires(self.r) & answer.last)]
        m.d.sync += arrived.eq(0)
        with m.If(fires(self.r) & owners.r_rdy):
            m.d.sync += [
                vector.eq(Cat(vector[len(answer.data) :], answer.data)),
                beat.eq(beat + 1),
                last.eq(answer.last),
            ]
            with m.If(axi.is_error(answer.resp)):
                m.d.sync += self.bus_error.eq(1)
            with m.Elif((beat == beats - 1) & ~self.bus_error):
                m.d.sync += arrived.eq(owners.r_data)

        for client, own in zip(self.clients, arrived, strict=True):
            m.d.comb += [client.arrived.eq(own), client.last.eq(last), client.vector.eq(vector)]
