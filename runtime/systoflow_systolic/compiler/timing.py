"""What each engine's work costs in cycles, when nothing holds it up.

The constants are the RTL's pipeline depths. The planner and the estimator both build on them.
"""

from systoflow_hw.config import TABLE_BYTES, Config
from systoflow_hw.isa import CHANNEL_VECTORS, Drain, Matrix, MatrixMode, Transfer
from systoflow_sim.memory import MemoryTiming

MIN_TILE_CYCLES = 4
RAW_STEPS = 4  # A vector of int32 sums leaves as this many vectors of bytes.
_DISPATCH = 6  # From an instruction's last vector to its engine's first step.
_REQUEST_CYCLES = 4  # Between two bursts of one channel, at best.
_READ_PIPELINE = 10  # Added to the memory's latency, from a request to its data's use.
_WRITE_PIPELINE = 10
_BURSTS_AHEAD = 4
_WRITES_IN_FLIGHT = 8
_DRAIN_PIPELINE = 10
_TABLE_PIPELINE = 10


def slots(outputs: float, lines: float, taps: int, dwell: int) -> float:
    """The inputs that the array takes in one sweep."""
    return (outputs - lines) * dwell + lines * taps


def tile_cycles(mode: int, slots: float, config: Config) -> float:
    return max(slots, MIN_TILE_CYCLES, config.rows if mode == MatrixMode.DENSE else 0)


def last_tile_cycles(tile: float, config: Config) -> float:
    """The next instruction is read only once this one's last tile has started."""
    return max(tile, Matrix.BYTES // config.cols + _DISPATCH)


def array_latency(config: Config) -> int:
    """From an input to its sum in the drain's buffer."""
    return config.rows + config.cols + 12


def drain_pace(is_raw: bool, config: Config) -> int:
    """Cycles for a vector of sums."""
    return RAW_STEPS if is_raw else config.cols // config.lanes


def drain_latency(has_tables: bool) -> int:
    return _DRAIN_PIPELINE + _TABLE_PIPELINE * has_tables


def drain_gap(has_tables: bool, loads_channels: bool, config: Config) -> int:
    """From one instruction's last sum to the next one's first."""
    parameters = CHANNEL_VECTORS if loads_channels else 0
    return drain_latency(has_tables) + Drain.BYTES // config.cols + _DISPATCH + parameters


def table_cycles(config: Config) -> int:
    return TABLE_BYTES // min(config.cols, 4)


def bus_cycles(vectors: float, config: Config, memory: MemoryTiming) -> float:
    return vectors * config.beats_per_vector / memory.bandwidth


def read_latency(memory: MemoryTiming) -> int:
    return memory.latency + _READ_PIPELINE


def write_latency(memory: MemoryTiming) -> int:
    return (memory.write_latency or memory.latency) + _WRITE_PIPELINE


def read_cycles(vectors: float, bursts: float, config: Config, memory: MemoryTiming) -> float:
    """A channel has only so many bursts, and so many vectors, on their way."""
    trip = read_latency(memory) + bus_cycles(vectors / bursts, config, memory)
    in_flight = min(memory.requests, (_BURSTS_AHEAD + 1) * config.burst_vectors * bursts / vectors)
    each = max(_REQUEST_CYCLES, trip / in_flight)
    return max(bursts * each, bus_cycles(vectors, config, memory), _dispatch(config))


def write_cycles(vectors: float, bursts: float, config: Config, memory: MemoryTiming) -> float:
    trip = write_latency(memory) + bus_cycles(vectors / bursts, config, memory)
    in_flight = min(memory.requests, _WRITES_IN_FLIGHT)
    each = max(_REQUEST_CYCLES, vectors / bursts + 1, trip / in_flight)
    return max(bursts * each, bus_cycles(vectors, config, memory), _dispatch(config))


def bursts_in(length: float, config: Config) -> float:
    """The bursts in a run, on average over where it may start."""
    return 1 + (length - 1) / config.burst_vectors


def _dispatch(config: Config) -> int:
    return Transfer.BYTES // config.cols + _DISPATCH
