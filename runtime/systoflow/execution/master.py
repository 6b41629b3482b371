"""What stands behind a session: it turns pruned graphs into plans, and runs them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

from systoflow.execution.device_set import DeviceSet
from systoflow.execution.options import ConfigProto
from systoflow.execution.plan import Plan, make_plan, may_use_accelerator
from systoflow.execution.worker import LoadedPartitions
from systoflow.framework import GraphDef, Resources, Shape, Spec, Step
from systoflow.passes.place import Devices
from systoflow.passes.specialize import specialize

Runner: TypeAlias = Callable[[Step, Sequence[Any]], Sequence[Any]]
"""Runs one step: from a value for each of a graph's arguments to its results."""

_SHAPES_KEPT = 32  # Plans kept for one graph, each for one set of fed shapes.


class Master(ABC):
    """A subclass says which devices there are, and how a plan's partitions get to them."""

    def __init__(self, config: ConfigProto) -> None:
        self.config = config
        self.expects_accelerators = False  # Whether to offer them every graph, float ones too.

    @abstractmethod
    def devices(self, accelerators: bool) -> Devices:
        """The devices, with first the CPU that takes the feeds and gives the results."""

    @abstractmethod
    def load(self, plan: Plan) -> Runner: ...

    @abstractmethod
    def close(self) -> None: ...

    def prepare(self, graph: GraphDef) -> Runner:
        """Plan once; or, as accelerators compile for fixed sizes, once for each set of shapes."""
        if not (self.expects_accelerators or may_use_accelerator(graph)):
            if graph.has_subgraphs:
                shapes = [graph.nodes[name].outputs[0].shape for name in graph.arguments]
                graph = _for_shapes(graph, shapes)  # Shows loops the constants that they read.
            return self._runner(make_plan(graph, self.devices(accelerators=False), self.config))

        @lru_cache(_SHAPES_KEPT)
        def runner_for(*shapes: Shape) -> Runner:
            return self._runner(self.plan(graph, shapes))

        def run(step: Step, arguments: Sequence[Any]) -> Sequence[Any]:
            return runner_for(*[getattr(value, "shape", None) for value in arguments])(
                step, arguments
            )

        return run

    def plan(self, graph: GraphDef, shapes: Sequence[Shape]) -> Plan:
        """The plan for arguments of these shapes, over all of the devices."""
        return make_plan(_for_shapes(graph, shapes), self.devices(accelerators=True), self.config)

    def _runner(self, plan: Plan) -> Runner:
        loaded = self.load(plan)

        def run(step: Step, arguments: Sequence[Any]) -> Sequence[Any]:
            if step.metadata is not None:
                plan.describe(step.metadata)
            return loaded(step, arguments)

        return run


class LocalMaster(Master):
    """Runs everything in this process."""

    def __init__(self, config: ConfigProto, resources: Resources | None = None) -> None:
        super().__init__(config)
        self._devices = DeviceSet(config)
        self._resources = resources or Resources()
        self._owns_resources = resources is None
        self.expects_accelerators = self._devices.expects_accelerators

    def devices(self, accelerators: bool) -> Devices:
        return self._devices.all(accelerators)

    def load(self, plan: Plan) -> Runner:
        return LoadedPartitions(
            plan.partitions, self._devices, self._resources, self._resources
        ).run

    def close(self) -> None:
        self._devices.close()
        if self._owns_resources:
            self._resources.clear()


def _for_shapes(graph: GraphDef, shapes: Sequence[Shape]) -> GraphDef:
    dtypes = (graph.nodes[name].outputs[0].dtype for name in graph.arguments)
    return specialize(graph, list(map(Spec, dtypes, shapes)))
