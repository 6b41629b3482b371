"""Settings objects that refuse unknown names, and the TensorFlow settings that change nothing."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any, NoReturn

# The fields of TensorFlow 2.21's messages. "name:Kind" holds a message, and "name*" a list.
_MESSAGES = {
    "GPUOptions": """
        per_process_gpu_memory_fraction allow_growth allocator_type deferred_deletion_bytes
        visible_device_list polling_active_delay_usecs polling_inactive_delay_msecs
        force_gpu_compatible experimental:GPUOptions.Experimental""",
    "GPUOptions.Experimental": """
        virtual_devices* num_virtual_devices_per_gpu use_unified_memory
        num_dev_to_dev_copy_streams collective_ring_order timestamped_allocator
        kernel_tracker_max_interval kernel_tracker_max_bytes kernel_tracker_max_pending
        internal_fragmentation_fraction use_cuda_malloc_async
        disallow_retry_on_allocation_failure gpu_host_mem_limit_in_mb
        gpu_host_mem_disallow_growth gpu_system_memory_size_in_mb
        populate_pjrt_gpu_client_creation_info node_id
        stream_merge_options:GPUOptions.Experimental.StreamMergeOptions""",
    "GPUOptions.Experimental.StreamMergeOptions": """
        merge_host_to_device_stream merge_device_to_host_stream merge_device_to_device_stream""",
    "GraphOptions": """
        enable_recv_scheduling optimizer_options:OptimizerOptions build_cost_model
        build_cost_model_after infer_shapes place_pruned_graph enable_bfloat16_sendrecv
        timeline_step rewrite_options:RewriterConfig""",
    "OptimizerOptions": """
        do_common_subexpression_elimination do_constant_folding max_folded_constant_in_bytes
        do_function_inlining opt_level global_jit_level cpu_global_jit""",
    "RewriterConfig": """
        cpu_layout_conversion layout_optimizer constant_folding shape_optimization remapping
        common_subgraph_elimination arithmetic_optimization dependency_optimization
        loop_optimization function_optimization debug_stripper disable_model_pruning
        scoped_allocator_optimization pin_to_host_optimization implementation_selector
        auto_mixed_precision auto_mixed_precision_mkl auto_mixed_precision_onednn_bfloat16
        auto_mixed_precision_cpu disable_meta_optimizer disable_tfg_optimizer
        use_plugin_optimizers experimental_conditional_code_motion meta_optimizer_iterations
        min_graph_nodes experimental_disable_compressed_tensor_optimization
        experimental_disable_folding_quantization_emulation memory_optimization
        memory_optimizer_target_node_name_scope meta_optimizer_timeout_ms
        auto_parallel:AutoParallelOptions fail_on_optimizer_errors
        scoped_allocator_opts:ScopedAllocatorOptions optimizers* custom_optimizers*
        inter_optimizer_verifier_config:VerifierConfig
        post_optimization_verifier_config:VerifierConfig""",
    "AutoParallelOptions": "enable num_replicas",
    "ScopedAllocatorOptions": "enable_op*",
    "VerifierConfig": "verification_timeout_in_ms structure_verifier",
    "RPCOptions": """
        use_rpc_for_inprocess_master compression_algorithm compression_level cache_rpc_response
        disable_session_connection_sharing num_channels_per_target""",
    "ClusterDef": "job*",
    "ConfigProto.Experimental": """
        collective_group_leader executor_type recv_buf_max_chunk use_numa_affinity
        collective_deterministic_sequential_execution collective_nccl
        share_session_state_in_clusterspec_propagation disable_thread_spinning
        share_cluster_devices_in_session session_metadata:SessionMetadata
        optimize_for_static_graph enable_mlir_bridge mlir_bridge_rollout
        enable_mlir_graph_optimization disable_output_partition_graphs
        xla_fusion_autotuner_thresh use_tfrt enable_multi_host tfrt_use_ifrt backend_server_port
        target_tpu target_gpu stream_merge_threshold disable_functional_ops_lowering
        xla_prefer_single_graph_cluster coordination_config:CoordinationServiceConfig
        disable_optimize_for_static_graph disable_eager_executor_streaming_enqueue
        finalize_function_library_runtime finalize_resource_manager tf2xla_dump_dir
        online_cost_analysis""",
    "SessionMetadata": "name version",
    "CoordinationServiceConfig": """
        service_type service_leader enable_health_check cluster_register_timeout_in_ms
        cluster_register_with_barrier heartbeat_timeout_in_ms coordinated_job_list*
        shutdown_barrier_timeout_in_ms agent_destruction_without_shutdown recoverable_jobs*
        allow_new_incarnation_to_reconnect force_disable poll_for_error_from_service_at_startup""",
    "DebugOptions": "debug_tensor_watch_opts* global_step reset_disk_byte_usage",
    "RunOptions.Experimental": """
        collective_graph_key use_run_handler_pool
        run_handler_pool_options:RunOptions.Experimental.RunHandlerPoolOptions""",
    "RunOptions.Experimental.RunHandlerPoolOptions": "priority",
}


def _refuse(kind: str, name: str, known: Collection[str]) -> NoReturn:
    import difflib  # Only a mistake needs it.

    close = difflib.get_close_matches(name, known, 1)
    advice = f"did you mean {close[0]!r}?" if close else f"it has {', '.join(known)}"
    raise AttributeError(f"{kind} has no setting {name!r}; {advice}")


class Ignored:
    """One of TensorFlow's messages of settings. It takes that message's names, to no effect."""

    _kind: str

    def __init__(self, kind: str, settings: Mapping[str, Any] | None = None) -> None:
        vars(self)["_kind"] = kind
        for name, value in (settings or {}).items():
            setattr(self, name, value)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return vars(self).setdefault(name, self._default(name))

    def __setattr__(self, name: str, value: Any) -> None:
        vars(self)[name] = _like(self._default(name), value)

    def __eq__(self, other: object) -> bool:
        """Settings that have no effect make no difference between two configurations."""
        return isinstance(other, Ignored) and other._kind == self._kind

    def _default(self, name: str) -> Any:
        entries = [entry.partition(":") for entry in _MESSAGES[self._kind].split()]
        for field, _, kind in entries:
            if field.rstrip("*") == name:
                return Ignored(kind) if kind else [] if field.endswith("*") else 0
        _refuse(self._kind, name, [field.rstrip("*") for field, _, _ in entries])


def _like(default: object, value: Any) -> Any:
    """A setting's value, where a dict may stand for a message, as in TensorFlow."""
    if isinstance(default, Ignored) and isinstance(value, Mapping):
        return Ignored(default._kind, value)
    return value


@dataclasses.dataclass
class Settings:
    """A dataclass on which a misspelt name is an error, not a new attribute that nothing reads."""

    def __setattr__(self, name: str, value: Any) -> None:
        fields = self.__dataclass_fields__
        if name not in fields:
            _refuse(type(self).__name__, name, [field.name for field in dataclasses.fields(self)])
        make = fields[name].default_factory
        super().__setattr__(name, _like(make(), value) if callable(make) else value)
