"""An estimator's settings, and this process's part in the cluster."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field
from typing import Any

from systoflow.cluster.server import SCHEME, running_servers
from systoflow.cluster.spec import PS_JOB, ClusterSpec
from systoflow.cluster.tf_config import TFConfig
from systoflow.execution.options import ConfigProto
from systoflow.framework.paths import PathLike


@dataclass(frozen=True)
class RunConfig:
    """Where and how often an estimator saves. The cluster comes from `TF_CONFIG`.

    `save_checkpoints_steps` takes the place of `save_checkpoints_secs`. With both None, no
    checkpoint is written. `model_dir` is by default that of `TF_CONFIG`, if it names one.
    """

    model_dir: PathLike | None = None
    tf_random_seed: int | None = None
    save_summary_steps: int | None = 100
    save_checkpoints_steps: int | None = None
    save_checkpoints_secs: float | None = 600
    session_config: ConfigProto | None = None
    keep_checkpoint_max: int | None = 5
    keep_checkpoint_every_n_hours: float = 10000
    log_step_count_steps: int | None = 100
    task: TFConfig = field(default_factory=TFConfig.from_environment, kw_only=True)

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name != "tf_random_seed" and isinstance(value, int | float) and value < 0:
                raise ValueError(f"{name} cannot be negative, got {value}")
        object.__setattr__(self, "model_dir", self.model_dir or self.task.model_dir)
        if self.save_checkpoints_steps:
            object.__setattr__(self, "save_checkpoints_secs", None)

    def replace(self, **changes: Any) -> RunConfig:
        """A copy with other settings."""
        if changes.get("save_checkpoints_secs"):
            changes.setdefault("save_checkpoints_steps", None)
        return dataclasses.replace(self, **changes)

    @property
    def cluster_spec(self) -> ClusterSpec:
        """The cluster's jobs and their tasks' addresses. It is empty outside a cluster."""
        return self.task.cluster

    @property
    def task_type(self) -> str:
        """This task's job, such as "worker" or "ps"."""
        return self.task.task_type

    @property
    def task_id(self) -> int:
        """This task's number within its job."""
        return self.task.task_id

    @property
    def is_chief(self) -> bool:
        """Whether this task initialises, saves and exports: worker 0, if no job says so."""
        return self.task.is_chief

    @property
    def num_worker_replicas(self) -> int:
        """How many tasks train, the chief included."""
        return self.task.num_workers

    @property
    def num_ps_replicas(self) -> int:
        """How many parameter servers there are."""
        cluster = self.task.cluster
        return cluster.num_tasks(PS_JOB) if PS_JOB in cluster.jobs else 0

    @property
    def global_id_in_cluster(self) -> int | None:
        """This task's place among those that train, for `Dataset.shard`; None for the others."""
        return self.task.worker_index

    @property
    def master(self) -> str:
        """The target of this task's own server; empty outside a cluster."""
        if not self.task.is_distributed:
            return ""
        return SCHEME + self.task.cluster.task_address(self.task_type, self.task_id)


def session_config_of(config: RunConfig) -> ConfigProto:
    """The session's settings. By default, a graph that asks for a missing device still runs."""
    return config.session_config or ConfigProto(allow_soft_placement=True)


def join_cluster(config: RunConfig) -> str:
    """Start this task's server if it needs one, and give the target to train on.

    A parameter server serves here until it is stopped.
    """
    if not config.task.is_distributed:
        return ""
    if not config.num_ps_replicas:
        if config.task.is_sparse or config.num_worker_replicas > 1:
            raise ValueError(f"several workers need a {PS_JOB!r} job, which TF_CONFIG lacks")
        return ""
    server = running_servers.get(config.master) or config.task.start_server(config.session_config)
    if config.task_type == PS_JOB:
        server.join()
    return server.target
