"""Put variables on the parameter servers, and all else on the worker that builds the graph."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable

from systoflow.cluster.spec import PS_JOB, ClusterSpec, Jobs
from systoflow.framework import DeviceSpec, Operation

_VARIABLE_OPS = ("Variable", "VariableV2", "VarHandleOp")


def replica_device_setter(
    ps_tasks: int = 0,
    ps_device: str = f"/job:{PS_JOB}",
    worker_device: str = "/job:worker",
    merge_devices: bool = True,
    cluster: ClusterSpec | Jobs | None = None,
    ps_ops: Iterable[str] | None = None,
    ps_strategy: Callable[[Operation], int] | None = None,
) -> Callable[[Operation], str] | None:
    """A function for `tf.device`; or None, which does nothing there, without parameter servers.

    Variables go to the servers in turn, unless `ps_strategy` gives each one's task. What an inner
    scope asks for wins field by field; without `merge_devices`, it wins whole.
    """
    ps, worker = DeviceSpec.from_string(ps_device), DeviceSpec.from_string(worker_device or "")
    tasks = list(range(ps_tasks))
    if cluster is not None:
        spec = ClusterSpec(cluster)
        tasks = spec.task_indices(ps.job) if ps.job and ps.job in spec.jobs else []
    if not tasks:
        return None
    turns = itertools.cycle(tasks)
    choose_task = ps_strategy or (lambda _: next(turns))
    ps_types = frozenset(_VARIABLE_OPS if ps_ops is None else ps_ops)

    def device_for(op: Operation) -> str:
        if op.device and not merge_devices:
            return op.device
        asked = DeviceSpec.from_string(op.device)
        if op.type not in ps_types:
            return worker.make_merged_spec(asked).to_string()
        is_for_ps = ps.job and asked.job in (None, ps.job)
        chosen = ps.replace(task=choose_task(op)) if is_for_ps else ps
        return chosen.make_merged_spec(asked).to_string()

    return device_for
