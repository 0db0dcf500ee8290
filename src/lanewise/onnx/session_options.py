"""ONNX Runtime's settings. Those for its optimiser, executor, arenas and log have no effect."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import IntEnum

from lanewise.base.errors import ArgumentError


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass(slots=True, kw_only=True)
class _Settings:
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    def _add_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def _entry(self, key: str) -> str:
        if key not in self._entries:
            raise ArgumentError(f"there is no entry {key!r}; expected one of {list(self._entries)}")
        return self._entries[key]


@dataclass(slots=True, kw_only=True)
class SessionOptions(_Settings):
    """`intra_op_num_threads` is the most threads that a run uses, and 0 leaves that to Lanewise."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    optimized_model_filepath: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    fixed_sizes: dict[str, int] = field(default_factory=dict, init=False, repr=False)

    add_session_config_entry, get_session_config_entry = _Settings._add_entry, _Settings._entry

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self.fixed_sizes[name] = size


@dataclass(slots=True, kw_only=True)
class RunOptions(_Settings):
    """With `terminate`, a run does not start."""

    terminate: bool = False
    only_execute_path_to_fetches: bool = False  # which Lanewise always does

    add_run_config_entry, get_run_config_entry = _Settings._add_entry, _Settings._entry


def set_default_logger_severity(level: int) -> None:
    """It has no effect: a model logs nothing unless `LANEWISE_VERBOSE` asks for it."""
