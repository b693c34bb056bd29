"""ONNX Runtime's options. Most steer its own machinery, and are accepted without effect."""

from dataclasses import dataclass, field
from enum import IntEnum

from supple import _core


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


@dataclass(slots=True, kw_only=True, eq=False)
class SessionOptions:
    """Only the members that are described here have an effect."""

    intra_op_num_threads: int = 0
    """0 is one for each processor."""
    inter_op_num_threads: int = 0
    enable_cpu_mem_arena: bool = True
    """If False, each run gives its memory back when it ends."""
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    optimized_model_filepath: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    _entries: dict[str, str] = field(default_factory=dict, init=False)
    _dims: dict[str, int] = field(default_factory=dict, init=False)

    def add_free_dimension_override_by_name(self, dim_name: str, dim_value: int) -> None:
        """Compiles for one size of that dim. A name that no input has is ignored."""
        self._dims[dim_name] = dim_value

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self._entries[key]


@dataclass(slots=True, kw_only=True, eq=False)
class RunOptions:
    """Only `terminate` and the entry "memory.enable_memory_arena_shrinkage" have an effect."""

    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    _entries: dict[str, str] = field(default_factory=dict, init=False)
    _terminate: _core.Flag = field(default_factory=_core.Flag, init=False)

    @property
    def terminate(self) -> bool:
        """While it is set, the runs that have these options fail, also those that have begun."""
        return self._terminate()

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._terminate.set(bool(value))

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return self._entries[key]
