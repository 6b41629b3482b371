"""What each instruction takes from, and puts into, the buffers between the queues."""

from functools import cache

from systoflow_hw.config import TABLE_BYTES, Config
from systoflow_hw.isa import CHANNEL_VECTORS, Drain, DrainMode, Matrix, MatrixMode, Token
from systoflow_systolic.compiler.timing import RAW_STEPS


@cache
def tokens(field: int) -> tuple[Token, ...]:
    """The tokens in an instruction's `take` or `give`."""
    return tuple(Token(field))


def tile_count(matrix: Matrix) -> int:
    return matrix.kernel_rows * matrix.kernel_cols * matrix.chunks


def tile_vectors(mode: int, taps: int, config: Config) -> int:
    """The weights that one tile takes."""
    return config.rows if mode == MatrixMode.DENSE else taps * (mode == MatrixMode.DEPTHWISE)


def table_count(drain: Drain) -> int:
    return drain.load_tables * (2 if drain.mode == DrainMode.ADD else 1)


def setup_vectors(drain: Drain, config: Config) -> int:
    """The operands that come before the first sum."""
    return table_count(drain) * TABLE_BYTES // config.cols + drain.load_channels * CHANNEL_VECTORS


def results_a_sum(drain: Drain) -> int:
    return RAW_STEPS if drain.mode == DrainMode.RAW else 1
