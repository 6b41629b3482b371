"""The four calls of a back end, as requests to a board.

Requests are made here with the sequence number 0, and the channel numbers them.
"""

import contextlib
import errno
import os
import time
from collections.abc import Iterator, Sequence

import serial

from systoflow_hw.soc.protocol import (
    BAUD,
    BAUDS,
    MAX_DATA_BYTES,
    FrameDecoder,
    Operation,
    Request,
    frame,
)
from systoflow_systolic.driver.control import Controller
from systoflow_systolic.driver.link.channel import SILENCE_SECONDS, Channel, LinkError
from systoflow_systolic.driver.link.memory_check import check_memory

_READ_SECONDS = 0.02
_ANSWER_SECONDS = 0.15  # For each rate. A real board takes a few milliseconds.
_ADVICE = {
    errno.ENOENT: "Plug the board in, or start `systoflow board simulate`; "
    "`systoflow doctor` lists the ports",
    errno.EACCES: "On Linux, join the group that owns it, usually dialout",
}


class SerialBackend:
    """The board at `port`, such as /dev/ttyUSB0, which no other host may use meanwhile.

    Opening it stops its core, tests its memory, and finds how many `memory_bytes` are fitted.
    """

    def __init__(self, port: str | os.PathLike[str]) -> None:
        self._name = os.fspath(port)
        self._port = _open(self._name)
        try:
            with self._reporting_loss():
                self._channel = Channel(self._port, self._name)
            greeting = self._channel.greeting
            Controller(self).make_ready()  # A program left running would write over the test.
            self.memory_bytes = check_memory(self._exchange, greeting.memory_bytes, self._name)
        except BaseException:
            self.close()
            raise
        self.clock_hz = greeting.clock_hz
        self.board_name = greeting.name.rstrip(b"\0").decode(errors="replace")

    @property
    def link_bytes(self) -> int:
        """Bytes that have crossed the line so far, in both directions."""
        return self._channel.bytes_sent + self._channel.bytes_received

    def read_memory(self, address: int, size: int) -> bytes:
        pieces = self._pieces(address, size)
        return b"".join(self._exchange([Request(Operation.READ_MEMORY, 0, *p) for p in pieces]))

    def write_memory(self, address: int, data: bytes) -> None:
        view = memoryview(data)
        requests = [
            Request(Operation.WRITE_MEMORY, 0, at, size, bytes(view[at - address :][:size]))
            for at, size in self._pieces(address, len(data))
        ]
        self._exchange(requests)

    def read_register(self, offset: int) -> int:
        (value,) = self._exchange([Request(Operation.READ_REGISTER, 0, offset)])
        return int.from_bytes(value, "little")

    def write_register(self, offset: int, value: int) -> None:
        self._exchange([Request(Operation.WRITE_REGISTER, 0, offset, value)])

    def close(self) -> None:
        self._port.close()

    def _pieces(self, address: int, size: int) -> list[tuple[int, int]]:
        end = address + size
        if not 0 <= address <= end <= self.memory_bytes:
            raise ValueError(
                f"{size} bytes at {address:#x} do not lie in the board's {self.memory_bytes:#x}"
            )
        return [(at, min(MAX_DATA_BYTES, end - at)) for at in range(address, end, MAX_DATA_BYTES)]

    def _exchange(self, requests: Sequence[Request]) -> list[bytes]:
        with self._reporting_loss():
            return self._channel.exchange(requests)

    @contextlib.contextmanager
    def _reporting_loss(self) -> Iterator[None]:
        try:
            yield
        except serial.SerialTimeoutException as error:
            raise LinkError(
                f"{self._name} has taken nothing for {SILENCE_SECONDS:g} seconds"
            ) from error
        except OSError as error:
            raise LinkError(f"lost the board at {self._name}: {error}") from error


def _open(name: str) -> serial.Serial:
    """Open the serial port for this process alone, or say why that failed."""
    try:
        port = serial.Serial(
            name, BAUD, timeout=_READ_SECONDS, write_timeout=SILENCE_SECONDS, exclusive=True
        )
    except (OSError, ValueError) as error:
        number = getattr(error, "errno", None)
        if number in (errno.EAGAIN, errno.EBUSY):
            reason = "another program or device is using it"
        elif number:
            reason = ". ".join(filter(None, (os.strerror(number), _ADVICE.get(number))))
        else:
            reason = f"it is not a serial port that runs at {BAUD:,} baud ({error})"
        raise LinkError(f"cannot open {name}: {reason}") from error
    # An FTDI chip otherwise keeps each short reply for 16 ms. Only some systems can change that.
    with contextlib.suppress(AttributeError, NotImplementedError, ValueError):
        port.set_low_latency_mode(True)
    with contextlib.suppress(OSError):  # The greeting will meet it again, and report it.
        port.baudrate = next((baud for baud in BAUDS if _answers_at(baud, port)), BAUD)
    return port


def _answers_at(baud: int, port: serial.Serial) -> bool:
    """Whether a probe at this rate brings back any intact frame."""
    try:
        port.baudrate = baud
    except (OSError, ValueError):
        return False
    port.reset_input_buffer()
    port.write(frame(Request(Operation.PROBE, 0).pack()))
    decoder, deadline = FrameDecoder(), time.monotonic() + _ANSWER_SECONDS
    while True:
        is_late = time.monotonic() > deadline  # One more read follows, as we may have been paused.
        if list(decoder.feed(port.read(port.in_waiting or 1))):
            return True
        if is_late:
            return False
