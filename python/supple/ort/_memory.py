"""ONNX Runtime's descriptions of devices and allocators. The only device is the processor."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Self

from supple.ort._errors import RuntimeFault


def require_cpu(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise RuntimeFault(f"device_type: expected 'cpu', got {device_type!r}")


class OrtAllocatorType(IntEnum):
    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(IntEnum):
    CPU_INPUT = -2
    CPU_OUTPUT = -1
    CPU = -1
    DEFAULT = 0


class OrtDevice:
    @classmethod
    def make(cls, ort_device_name: str, device_id: int, vendor_id: int = -1) -> Self:
        require_cpu(ort_device_name)
        return cls()

    def device_id(self) -> int:
        return 0

    def device_type(self) -> int:
        """ONNX Runtime's number for the processor."""
        return 0


@dataclass(frozen=True)
class OrtMemoryInfo:
    name: str
    allocator_type: OrtAllocatorType
    device_id: int
    mem_type: OrtMemType

    def __post_init__(self) -> None:
        require_cpu(self.name)


class OrtArenaCfg:
    """Only `max_mem` has an effect, and 0 is no limit. The rest says how an arena grows."""

    def __init__(self, max_mem: int | Mapping[str, int], /, *growth: int) -> None:
        self.max_mem = max_mem.get("max_mem", 0) if isinstance(max_mem, Mapping) else max_mem
