"""The only configurations whose whole core `make test` builds, since each build takes a while."""

from systoflow_hw.config import PRESETS, Config

DEFAULT = PRESETS["default"]
RECTANGLE = Config(rows=4, cols=8)
SMALLEST = Config(
    rows=2,
    cols=2,
    lanes=1,
    activation_bytes=1024,
    weight_bytes=128,
    accumulator_depth=16,
    staging_vectors=32,
)
BUILT = {"default": DEFAULT, "4x8": RECTANGLE, "2x2": SMALLEST}
