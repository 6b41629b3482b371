"""The accelerator's hardware, in Amaranth: the core, the board SoC and the bitstream build."""

from systoflow_hw.config import PRESETS, Config, ConfigError, load_config

__all__ = ["PRESETS", "Config", "ConfigError", "load_config"]
