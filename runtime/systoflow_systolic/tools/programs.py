"""The programs that a model becomes, without running it."""

from collections.abc import Iterator

from systoflow import RunMetadata
from systoflow.cli import Runner
from systoflow.extend import GraphDef
from systoflow_hw.config import Config
from systoflow_hw.memory_timing import MemoryTiming
from systoflow_systolic.compiler.linker import link_routine
from systoflow_systolic.driver.accelerator import Accelerator
from systoflow_systolic.driver.records import DEVICE_TYPE
from systoflow_systolic.driver.segments import IntegerSegment, split_into_segments
from systoflow_systolic.program.compiled import MAIN, Entry
from systoflow_systolic.tools.disassembly import describe_entry
from systoflow_systolic.tools.loading import compiled_part
from systoflow_systolic.tools.target import program_devices


def integer_segments(step: RunMetadata) -> list[tuple[GraphDef, IntegerSegment]]:
    """Each run of nodes that is one of the array's programs, with the graph that holds it."""
    programs = zip(program_devices(step), step.programs, strict=True)
    return [
        (graph, segment)
        for kind, (_, graph) in programs
        if kind == DEVICE_TYPE
        for segment in split_into_segments(graph)
        if isinstance(segment, IntegerSegment)
    ]


def entry_of(
    segment: IntegerSegment, config: Config, memory: MemoryTiming, **options: bool
) -> Entry:
    """A segment's code. Its weights are not packed."""
    listing = segment.listing(config, memory, **options)
    return link_routine(listing.routines[MAIN], config, listing.memory_bytes).entry


def program_text(runner: Runner, step: RunMetadata, array: Accelerator) -> Iterator[str]:
    """The lines of each of the array's programs in a step, whether compiled now or in a file."""
    config, memory = array.config, array.memory
    if compiled := compiled_part(runner.model):
        titles = {layer.name: f"{layer.name} ({layer.op})" for layer in compiled.layers}
        yield from describe_entry(compiled.entry, config, memory, titles)
    segments = integer_segments(step)
    for number, (graph, segment) in enumerate(segments, 1):
        if len(segments) > 1:
            yield f"# Program {number} of {len(segments)}, which assembles by itself"
        titles = {x.name: "{} ({})".format(*x.layer or (x.name, x.op)) for x in graph.node}
        entry = entry_of(segment, config, memory, exact_ones=array.options.exact_ones)
        yield from describe_entry(entry, config, memory, titles)
        yield ""
