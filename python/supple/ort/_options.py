"""ONNX Runtime's options. Those that only steer its own machinery are accepted without effect."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NoReturn

from numpy.typing import NDArray

from supple import _core
from supple._arguments import StrPath
from supple.ort import _errors
from supple.ort._errors import InvalidArgument, RuntimeFault, TypeFault
from supple.ort._value import OrtValue

PROVIDER = "CPUExecutionProvider"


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


class _Entries(dict[str, str]):
    def add(self, key: str, value: str) -> None:
        if not (isinstance(key, str) and isinstance(value, str)):
            raise TypeFault(f"a config entry is two strings, not {key!r} and {value!r}")
        if not key:
            raise RuntimeFault("the key of a config entry is empty")
        self[key] = value

    def __missing__(self, key: str) -> NoReturn:
        raise RuntimeFault(f"there is no config entry {key!r}")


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
    """Records each kernel call, for `InferenceSession.end_profiling`."""
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    optimized_model_filepath: StrPath = ""
    """The installed ONNX Runtime writes its optimized form of the model there, and runs nothing."""
    profile_file_prefix: StrPath = "onnxruntime_profile_"
    """The start of the profile's path."""
    use_deterministic_compute: bool = False
    """Supple always is."""
    use_per_session_threads: bool = True
    _entries: _Entries = field(default_factory=_Entries, init=False)
    _dims: dict[str, int] = field(default_factory=dict, init=False)
    _denoted_dims: dict[str, int] = field(default_factory=dict, init=False)
    _initializers: dict[str, NDArray[Any]] = field(default_factory=dict, init=False)
    _external_initializers: dict[str, NDArray[Any]] = field(default_factory=dict, init=False)
    _external_files: dict[str, memoryview] = field(default_factory=dict, init=False)
    _has_providers: bool = field(default=False, init=False)
    _load_cancelled: bool = field(default=False, init=False)

    def add_free_dimension_override_by_name(self, dim_name: str, dim_value: int) -> None:
        """Compiles for one size of that dim. A name that no input has is ignored."""
        self._dims[dim_name] = dim_value

    def add_free_dimension_override_by_denotation(self, denotation: str, dim_value: int) -> None:
        """Compiles for one size of the inputs' axes that are so denoted, such as "DATA_BATCH"."""
        self._denoted_dims[denotation.lower()] = dim_value

    def add_initializer(self, name: str, ortvalue: OrtValue) -> None:
        """Compiles the model with this value for that initializer, if it has one of the name."""
        _add_tensor(self._initializers, name, ortvalue)

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        """Gives the data that the model says is in other files, which then need not exist."""
        if len(names) != len(values):
            raise RuntimeFault(f"there are {len(names)} names for {len(values)} initializers")
        for name, value in zip(names, values, strict=True):
            _add_tensor(self._external_initializers, name, value)

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int]
    ) -> None:
        """Gives the content of the model's files of external data, which then need not exist."""
        if not len(names) == len(buffers) == len(lengths):
            raise RuntimeFault("the names, the buffers and the lengths must be equally many")
        for name, buffer, length in zip(names, buffers, lengths, strict=True):
            self._external_files[name] = memoryview(buffer).cast("B")[:length]

    def add_session_config_entry(self, key: str, value: str) -> None:
        """The key "supple.NAME" sets that option of `supple.compile`."""
        self._entries.add(key, value)

    def get_session_config_entry(self, key: str) -> str:
        return self._entries[key]

    def set_load_cancellation_flag(self, value: bool, /) -> None:
        """While it is set, no session is made. A compilation that has begun runs to its end."""
        self._load_cancelled = value

    def add_provider(self, provider: str, provider_options: Mapping[str, str], /) -> None:
        if provider != PROVIDER:
            raise InvalidArgument(f"provider '{provider}' is not available; there is {PROVIDER}")
        self._has_providers = True

    def has_providers(self) -> bool:
        return self._has_providers

    def register_custom_ops_library(self, path: str, /) -> NoReturn:
        raise _errors.NotImplemented(
            f"cannot load '{path}': a library of custom operators needs ONNX Runtime. Pass "
            "custom_operators to supple.ort.install, or use Supple's plugin for ONNX Runtime"
        )


def _add_tensor(tensors: dict[str, NDArray[Any]], name: str, value: OrtValue) -> None:
    if not isinstance(value, OrtValue):
        raise RuntimeFault(
            f"initializer '{name}': expected an OrtValue, got {type(value).__name__}"
        )
    if name in tensors:
        raise RuntimeFault(f"initializer '{name}' has been added already")
    tensors[name] = value.numpy()


@dataclass(slots=True, kw_only=True, eq=False)
class RunOptions:
    """Only `terminate` and the entry "memory.enable_memory_arena_shrinkage" have an effect."""

    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    _entries: _Entries = field(default_factory=_Entries, init=False)
    _terminate: _core.Flag = field(default_factory=_core.Flag, init=False)

    @property
    def terminate(self) -> bool:
        """While it is set, the runs that have these options fail, also those that have begun."""
        return self._terminate()

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._terminate.set(bool(value))

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries.add(key, value)

    def get_run_config_entry(self, key: str) -> str:
        return self._entries[key]

    def add_active_adapter(self, adapter: object, /) -> NoReturn:
        raise _errors.NotImplemented(
            "LoRA adapters are not supported: pass the adapter's tensors as inputs of the run"
        )
