"""What the simulators raise."""


class BuildError(RuntimeError):
    """Verilator is missing, or could not build a simulator."""


class SimulationError(RuntimeError):
    """A simulated core broke a rule of its bus, or cannot go on."""


class HangError(SimulationError):
    """A program will never end, or has not ended within its limit of cycles."""
