"""`TF_CONFIG`, with which `launch`, Vertex AI and Kubeflow tell a process its part in a cluster."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from systoflow.cluster.server import Server
from systoflow.cluster.spec import CHIEF_JOBS, PS_JOB, ClusterSpec, task_addresses
from systoflow.execution.options import ConfigProto

VARIABLE = "TF_CONFIG"
EVALUATOR_JOB = "evaluator"
_SPARSE = "sparseCluster"  # Kubeflow's key, with `enableDynamicWorker`.


class Role(NamedTuple):
    job: str
    index: int  # type: ignore[assignment]

    def __str__(self) -> str:
        return f"{self.job}:{self.index}"


@dataclass(frozen=True)
class TFConfig:
    """One process's part in training. With no cluster, it trains alone and is the chief.

    A sparse cluster leaves out the other workers, so that they can come and go.
    """

    cluster: ClusterSpec = field(default_factory=lambda: ClusterSpec({}))
    task_type: str = "worker"
    task_id: int = 0
    is_sparse: bool = False
    model_dir: str | None = None

    @classmethod
    def from_environment(cls) -> TFConfig:
        """Read `TF_CONFIG`. Unset or empty means local."""
        text = os.environ.get(VARIABLE, "")
        try:
            settings = _object(json.loads(text) if text.strip() else {}, "its value")
            if not isinstance(folder := settings.get("model_dir"), str | None):
                raise TypeError(f'"model_dir" must be a string, got {folder!r}')
            return replace(_parse(settings), model_dir=folder)
        except json.JSONDecodeError as error:
            raise ValueError(
                f"{VARIABLE} is not JSON: {error.msg}, at line {error.lineno}, column "
                f"{error.colno}, near {text[max(error.pos - 20, 0) : error.pos + 20]!r}"
            ) from None
        except (TypeError, ValueError) as error:
            raise ValueError(f"{VARIABLE}: {error}") from None

    @property
    def is_distributed(self) -> bool:
        """Whether this process trains in a cluster. An evaluator only reads checkpoints."""
        return bool(self.cluster) and self.task_type != EVALUATOR_JOB

    @property
    def is_chief(self) -> bool:
        """Whether this task initialises, restores and saves: worker 0, if no job says so."""
        return self.worker_index == 0

    @property
    def num_workers(self) -> int:
        """How many tasks train, the chief included."""
        if self.is_sparse:
            raise ValueError(
                f"{VARIABLE} has a sparse cluster, which does not say how many workers there are"
            )
        return len(self._trainers())

    @property
    def worker_index(self) -> int | None:
        """This task's place among those that train, the chief first; None if it does not train."""
        trainers, role = self._trainers(), Role(self.task_type, self.task_id)
        if role not in trainers:
            return None
        if self.is_sparse:
            return self.task_id + [each.job for each in trainers].index(self.task_type)
        return trainers.index(role)

    @property
    def device(self) -> str:
        """This task, as the `worker_device` of `replica_device_setter`."""
        return f"/job:{self.task_type}/task:{self.task_id}" if self.is_distributed else ""

    def start_server(self, config: ConfigProto | None = None) -> Server:
        """This task's server; or, outside a cluster, one of its own on a free loopback port."""
        if not self.is_distributed:
            return Server.create_local_server(config)
        return Server(self.cluster, self.task_type, self.task_id, config=config)

    def to_json(self) -> str:
        """The text that `from_environment` reads as this."""
        task = {"type": self.task_type, "index": self.task_id}
        return json.dumps(
            {_SPARSE if self.is_sparse else "cluster": self.cluster.as_dict(), "task": task}
        )

    def _trainers(self) -> list[Role]:
        if not self.cluster:
            return [] if self.task_type == EVALUATOR_JOB else [Role(self.task_type, self.task_id)]
        jobs = set(self.cluster.jobs) - {PS_JOB, EVALUATOR_JOB}
        ordered = sorted(jobs, key=lambda job: (job not in CHIEF_JOBS, job))
        return [Role(job, index) for job in ordered for index in self.cluster.task_indices(job)]


def _parse(settings: dict[str, Any]) -> TFConfig:
    key = _cluster_key(settings)
    listed, task = _object(settings.get(key), f'"{key}"'), _object(settings.get("task"), '"task"')
    job, index = task.get("type"), _integer(task.get("index", 0))
    # Some platforms list the evaluator, but it runs no server.
    jobs = {name: _numbered(tasks) for name, tasks in listed.items() if name != EVALUATOR_JOB}
    if key == _SPARSE:
        jobs = {name: tasks for name, tasks in jobs.items() if tasks}
        if job == PS_JOB and isinstance(own := jobs.get(job), list) and len(own) == 1:
            jobs[job] = {index: own[0]}  # Kubeflow lists it alone, whatever its index.
    cluster = ClusterSpec(jobs)
    task_addresses(cluster)
    if sum(cluster.num_tasks(name) for name in CHIEF_JOBS if name in jobs) > 1:
        raise ValueError(f'"{key}" may have only one chief or master')
    if job is None and not cluster:
        return TFConfig()
    if not isinstance(job, str) or type(index) is not int or index < 0:
        raise ValueError(f'"task" must be like {{"type": "worker", "index": 0}}, got {task}')
    if job == EVALUATOR_JOB:
        return TFConfig(cluster, job, index, key == _SPARSE)
    if not cluster:
        if key == _SPARSE or job == PS_JOB or index > 0:
            raise ValueError(f'the task {job}:{index} is one of several, but "{key}" lists none')
        return TFConfig(cluster, job, index)
    cluster.task_address(job, index)
    lists_only_itself = job != PS_JOB and index > 0 and cluster.num_tasks(job) == 1
    return TFConfig(cluster, job, index, key == _SPARSE or lists_only_itself)


def _cluster_key(settings: dict[str, object]) -> str:
    """Platforms add keys of their own. But with its cluster unread, each task would train alone."""
    if settings.get("cluster"):
        return "cluster"
    if _SPARSE in settings:
        return _SPARSE
    if unknown := [key for key in settings if "cluster" in key.lower() and key != "cluster"]:
        raise ValueError(f'it has "{unknown[0]}", but a cluster goes under "cluster"')
    return "cluster"


def _object(value: object, what: str) -> dict[str, Any]:
    if not isinstance(value, dict | None):
        raise ValueError(f"{what} must be a JSON object, got {value!r:.80}")
    return value or {}


def _integer(value: object) -> object:
    return int(value) if isinstance(value, str) and value.isdecimal() else value


def _numbered(tasks: Any) -> Any:
    """JSON writes the indices of a job with gaps as strings."""
    return {_integer(key): tasks[key] for key in tasks} if isinstance(tasks, dict) else tasks
