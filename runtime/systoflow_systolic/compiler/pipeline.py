"""The compiler's steps, in order."""

import os
from collections.abc import Sequence

from systoflow_hw.config import Config
from systoflow_hw.isa import PROFILE_BYTES
from systoflow_sim.memory import MemoryTiming
from systoflow_systolic.compiler.checker import check
from systoflow_systolic.compiler.codegen import CodeGenerator
from systoflow_systolic.compiler.estimator import Estimate, estimate_queues
from systoflow_systolic.compiler.fusion import Network
from systoflow_systolic.compiler.layers import Layer, Product, Reshape, Tensor
from systoflow_systolic.compiler.linker import link
from systoflow_systolic.compiler.lowering import lower
from systoflow_systolic.compiler.memory import Buffer
from systoflow_systolic.compiler.planner import plan
from systoflow_systolic.compiler.program import Program
from systoflow_systolic.compiler.schedule import Schedule
from systoflow_systolic.compiler.storage import Storage
from systoflow_systolic.compiler.support import why_not

CHECK_VARIABLE = "SYSTOFLOW_CHECK_PROGRAMS"
"""If this environment variable is set, the checker runs on every program that is compiled."""


def compile_program(
    layers: Sequence[Layer],
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
    config: Config,
    memory: MemoryTiming | None = None,
) -> Program:
    """Compile layers, each of which comes after those it reads, and tune them for `memory`."""
    schedule, storage, records, names = _schedule(layers, inputs, outputs, config, memory)
    program = link(schedule, [storage.output(tensor) for tensor in outputs], records, names)
    if os.environ.get(CHECK_VARIABLE):
        check(program)
    return program


def estimate(program: Program, memory: MemoryTiming | None = None) -> Estimate:
    return estimate_queues(program.queues, program.config, memory or MemoryTiming())


def estimate_cycles(
    layers: Sequence[Layer],
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
    config: Config,
    memory: MemoryTiming | None = None,
) -> Estimate:
    """The estimate for what `compile_program` would give, without packing any weights."""
    schedule, *_ = _schedule(layers, inputs, outputs, config, memory)
    return estimate_queues(schedule.queues, config, memory or MemoryTiming())


def _schedule(
    layers: Sequence[Layer],
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
    config: Config,
    memory: MemoryTiming | None,
) -> tuple[Schedule, Storage, Buffer, list[str]]:
    _validate(layers, inputs, outputs, config)
    memory = memory or MemoryTiming()
    network = Network(layers, outputs)
    storage = Storage(network, inputs, config, memory)
    lowered = lower(network, storage, config)
    tilings = iter(plan([stage for layer in lowered for stage in layer.stages], config, memory))
    schedule, records = Schedule(config), Buffer(len(lowered) * PROFILE_BYTES // config.cols)
    generator = CodeGenerator(schedule)
    for index, layer in enumerate(lowered):
        for stage in layer.stages:
            generator.generate(stage, next(tilings))
        schedule.profile(records, index)
    return schedule, storage, records, [layer.name for layer in lowered]


def _validate(
    layers: Sequence[Layer], inputs: Sequence[Tensor], outputs: Sequence[Tensor], config: Config
) -> None:
    known, int32 = set(inputs), set[Tensor]()
    for layer in layers:
        if reason := why_not(layer, config):
            raise ValueError(f"the core cannot run {layer.name}: {reason}")
        if not known.issuperset(layer.inputs):
            raise ValueError(f"{layer.name} reads what is no input, and no earlier layer's output")
        reads_int32 = not int32.isdisjoint(layer.inputs)
        if reads_int32 and not isinstance(layer, Reshape):
            raise ValueError(f"{layer.name} reads int32 sums, which can only leave the program")
        if reads_int32 or (isinstance(layer, Product) and layer.rescale is None):
            int32.add(layer.output)
        known.add(layer.output)
    if not known.issuperset(outputs):
        raise ValueError("an output of the program is no input, and no layer's output")
