"""AXI4 and AXI4-Lite as Amaranth signatures, seen from the manager's side.

Each of the five channels is a stream. Only the fields that vary are here: every burst is INCR, as
wide as the bus, and has ID 0, so responses come in order.
"""

from amaranth import Value
from amaranth.lib import data, enum, stream, wiring
from amaranth.lib.wiring import In, Out

ADDRESS_BITS = 32
BOUNDARY_BYTES = 4096  # No burst may cross a multiple of this.


class Response(enum.Enum, shape=2):  # type: ignore[call-arg]
    OKAY = 0
    EXOKAY = 1
    SLVERR = 2
    DECERR = 3


def is_error(response: Value) -> Value:
    return response[1]


BURST = data.StructLayout({"addr": ADDRESS_BITS, "len": 8})
WRITE_RESPONSE = data.StructLayout({"resp": 2})


def _channels(address: data.Layout, write: data.Layout, read: data.Layout) -> wiring.Signature:
    return wiring.Signature(
        {
            "aw": Out(stream.Signature(address)),
            "w": Out(stream.Signature(write)),
            "b": In(stream.Signature(WRITE_RESPONSE)),
            "ar": Out(stream.Signature(address)),
            "r": In(stream.Signature(read)),
        }
    )


def axi4(data_bytes: int) -> wiring.Signature:
    """A memory port. Addresses are multiples of `data_bytes`; a burst has `len` + 1 beats."""
    return _channels(
        address=BURST,
        write=data.StructLayout({"data": 8 * data_bytes, "strb": data_bytes, "last": 1}),
        read=data.StructLayout({"data": 8 * data_bytes, "resp": 2, "last": 1}),
    )


def axi4_lite(address_bits: int) -> wiring.Signature:
    """A port for 32-bit registers."""
    return _channels(
        address=data.StructLayout({"addr": address_bits}),
        write=data.StructLayout({"data": 32, "strb": 4}),
        read=data.StructLayout({"data": 32, "resp": 2}),
    )
