"""The optimiser. No pass here may change a result, an error in a kernel, or an effect on state."""

from __future__ import annotations

from systoflow.framework import GraphDef
from systoflow.passes.fold import fold_constants
from systoflow.passes.subgraphs import everywhere

PASSES = (fold_constants,)


def optimize(graph: GraphDef) -> GraphDef:
    for apply in PASSES:
        graph = everywhere(apply, graph)
    return graph
