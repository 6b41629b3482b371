"""Turns a connected run of graph nodes into as few programs as the core allows: nearly always one.

A run is cut only at a float op, whose slices the host cuts, and at a program that is compiled.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence

from systoflow.extend import Array, Edge, GraphDef, Node, Step
from systoflow_hw.config import Config
from systoflow_hw.memory_timing import MemoryTiming
from systoflow_systolic.compiler.ir import Source
from systoflow_systolic.compiler.listing import Listing
from systoflow_systolic.compiler.pipeline import compile_sources
from systoflow_systolic.driver import precompiled
from systoflow_systolic.driver.accelerator import Accelerator
from systoflow_systolic.ops import floats
from systoflow_systolic.ops.registry import find_device_op
from systoflow_systolic.ops.translation import Translation, is_view, shape_of, viewed
from systoflow_systolic.program.compiled import MAIN


class HostValues:
    """The tensors that the host holds during one run. It reshapes them itself, for nothing."""

    def __init__(self, graph: GraphDef, arguments: Sequence[Array]) -> None:
        self._graph = graph
        self.known = dict(zip(map(Edge, graph.arguments), arguments, strict=True))

    def __getitem__(self, edge: Edge) -> Array:
        source = viewed(self._graph, edge)
        value = self.known[source] if source in self.known else self._graph.constant(source)
        assert value is not None, "segments run in order"
        return value if source == edge else value.reshape(shape_of(self._graph, edge))


class FusedRun:
    """The runtime's view of the segments: one function from a graph's arguments to its results."""

    def __init__(self, graph: GraphDef, accelerator: Accelerator) -> None:
        self._graph = graph
        self._accelerator = accelerator
        self._segments = split_into_segments(graph)

    def __call__(self, step: Step, arguments: Sequence[Array]) -> list[Array]:
        values = HostValues(self._graph, arguments)
        for segment in self._segments:
            if isinstance(segment, IntegerSegment):
                values.known.update(segment.run(values, self._accelerator, step))
            else:
                outputs = self._run_alone(segment, [values[x] for x in segment.inputs], step)
                values.known.update(zip(segment.edges(), outputs, strict=True))
        return [values[edge] for edge in self._graph.results]

    def _run_alone(self, node: Node, inputs: Sequence[Array], step: Step) -> Sequence[Array]:
        """Run a compiled model, or a float op, whose integer products are its own programs."""
        array = self._accelerator
        if node.op in precompiled.OPS:
            return precompiled.run(node, inputs, array, step)

        def on_array(
            key: Hashable, source: Callable[[], Source], operands: Sequence[Array]
        ) -> Sequence[Array]:
            def make() -> Listing:
                sources, exact_ones = {MAIN: source()}, array.options.exact_ones
                return compile_sources(sources, array.config, array.memory, exact_ones=exact_ones)

            # Every section of such a program is reported as this node's.
            return array.run(step, key, make, operands, defaultdict(lambda: node))

        return [floats.run(node, inputs, array.options.slices, on_array)]


class IntegerSegment:
    """Nodes that run as one program, whose tensors never visit the host.

    Attributes:
        source: what the compiler is given.
        inputs, outputs: the graph's tensors that the program's ports hold, in their order.
    """

    def __init__(self, graph: GraphDef, nodes: Sequence[Node], outputs: Sequence[Edge]) -> None:
        self._graph = graph
        self.outputs = outputs
        self.source, self.inputs = Translation(graph, nodes).source(outputs)

    def listing(self, config: Config, memory: MemoryTiming, **options: bool) -> Listing:
        """The program for a core. `options` are those of `compile_sources`."""
        return compile_sources({MAIN: self.source}, config, memory, **options)

    def run(self, values: HostValues, accelerator: Accelerator, step: Step) -> dict[Edge, Array]:
        def make() -> Listing:
            exact_ones = accelerator.options.exact_ones
            return self.listing(accelerator.config, accelerator.memory, exact_ones=exact_ones)

        inputs = [values[edge] for edge in self.inputs]
        outputs = accelerator.run(step, self, make, inputs, self._graph.nodes)
        return dict(zip(self.outputs, outputs, strict=True))


def split_into_segments(graph: GraphDef) -> list[IntegerSegment | Node]:
    """Cut the device's graph where the host must step in, and order the pieces to run.

    A float or compiled node is a segment by itself.
    """
    levels = _levels(graph)
    by_level = defaultdict(list)
    # A tensor leaves its program if the caller wants it, or a node of another level does.
    wanted = {viewed(graph, edge) for edge in graph.results}
    for name, level in levels.items():
        by_level[level].append(graph.nodes[name])
        sources = (viewed(graph, edge) for edge in graph.nodes[name].inputs)
        wanted.update(source for source in sources if levels.get(source.node) != level)
    segments: list[IntegerSegment | Node] = []
    for _, nodes in sorted(by_level.items()):
        if fused := list(filter(_is_fused, nodes)):
            outputs = [edge for node in fused for edge in node.edges() if edge in wanted]
            segments.append(IntegerSegment(graph, fused, outputs))
        segments += (node for node in nodes if not _is_fused(node))
    return segments


def _is_fused(node: Node) -> bool:
    """Whether the node is a device op, which can share a program with others."""
    return not is_view(node) and find_device_op(node.op) is not None


def _levels(graph: GraphDef) -> dict[str, int]:
    """For each node that computes, the number of visits to the host that must come before it."""
    levels: dict[str, int] = {}
    for node in graph.nodes.values():
        if _is_fused(node) or node.op in (*floats.KERNELS, *precompiled.OPS):
            earlier = [*(viewed(graph, edge).node for edge in node.inputs), *node.control]
            # An edge costs a visit, unless both its ends can be in one program.
            hops = (
                levels[name] + (not (_is_fused(node) and _is_fused(graph.nodes[name])))
                for name in earlier
                if name in levels
            )
            levels[node.name] = max(hops, default=0)
    return levels
