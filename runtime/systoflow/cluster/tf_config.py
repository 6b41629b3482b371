"""`TF_CONFIG`, with which `launch`, Vertex AI and Kubeflow tell a process its part in a cluster."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from systoflow.cluster.server import Server
from systoflow.cluster.spec import PS_JOB, ClusterSpec, task_addresses
from systoflow.execution.options import ConfigProto

VARIABLE = "TF_CONFIG"
EVALUATOR_JOB = "evaluator"
_CHIEF_JOBS = ("chief", "master")  # Cloud ML Engine says "master".


class Role(NamedTuple):
    job: str
    index: int  # type: ignore[assignment]

    def __str__(self) -> str:
        return f"{self.job}:{self.index}"


@dataclass(frozen=True)
class TFConfig:
    """One process's part in training. With no cluster, it trains alone and is the chief."""

    cluster: ClusterSpec = field(default_factory=lambda: ClusterSpec({}))
    task_type: str = "worker"
    task_id: int = 0

    @classmethod
    def from_environment(cls) -> TFConfig:
        """Read `TF_CONFIG`. Unset or empty means local."""
        text = os.environ.get(VARIABLE, "")
        try:
            return _parse(json.loads(text) if text.strip() else {})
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
        return len(self._trainers())

    @property
    def worker_index(self) -> int | None:
        """This task's place among those that train, the chief first; None if it does not train."""
        trainers, role = self._trainers(), Role(self.task_type, self.task_id)
        return trainers.index(role) if role in trainers else None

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
        task = {"type": self.task_type, "index": self.task_id}
        return json.dumps({"cluster": self.cluster.as_dict(), "task": task})

    def _trainers(self) -> list[Role]:
        if not self.cluster:
            return [] if self.task_type == EVALUATOR_JOB else [Role(self.task_type, self.task_id)]
        jobs = set(self.cluster.jobs) - {PS_JOB, EVALUATOR_JOB}
        ordered = sorted(jobs, key=lambda job: (job not in _CHIEF_JOBS, job))
        return [Role(job, index) for job in ordered for index in self.cluster.task_indices(job)]


def _parse(settings: Any) -> TFConfig:
    jobs = _object(_object(settings, "its value").get("cluster"), '"cluster"')
    task = _object(settings.get("task"), '"task"')
    cluster = ClusterSpec({job: _numbered(tasks) for job, tasks in jobs.items()})
    task_addresses(cluster)
    if sum(cluster.num_tasks(job) for job in _CHIEF_JOBS if job in jobs) > 1:
        raise ValueError('"cluster" may have only one chief or master')
    job, index = task.get("type"), _integer(task.get("index", 0))
    if job is None and not cluster:
        return TFConfig()
    if not isinstance(job, str) or type(index) is not int or index < 0:
        raise ValueError(f'"task" must be like {{"type": "worker", "index": 0}}, got {task}')
    config = TFConfig(cluster, job, index)
    if config.is_distributed:
        cluster.task_address(job, index)
    if EVALUATOR_JOB in jobs:  # Some platforms list it, but it runs no server.
        training = {
            name: tasks for name, tasks in cluster.as_dict().items() if name != EVALUATOR_JOB
        }
        return replace(config, cluster=ClusterSpec(training))
    return config


def _object(value: Any, what: str) -> dict[str, Any]:
    if not isinstance(value, dict | None):
        raise ValueError(f"{what} must be a JSON object, got {value!r:.80}")
    return value or {}


def _integer(value: Any) -> Any:
    return int(value) if isinstance(value, str) and value.isdecimal() else value


def _numbered(tasks: Any) -> Any:
    """JSON writes the indices of a job with gaps as strings."""
    return {_integer(key): tasks[key] for key in tasks} if isinstance(tasks, dict) else tasks
