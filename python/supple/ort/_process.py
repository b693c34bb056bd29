"""The settings that hold for all sessions that the process makes from now on."""

import operator
from dataclasses import dataclass, field
from typing import Any

from supple.ort._errors import TypeFault
from supple.ort._memory import OrtArenaCfg, OrtMemoryInfo


@dataclass
class Settings:
    compile_options: dict[str, Any] = field(default_factory=dict)
    seed: int | None = None
    threads: int = 0
    memory_limit: int = 0


settings = Settings()


def set_seed(seed: int, /) -> None:
    """Seeds the random operators that have no `seed`, in the sessions made from now on."""
    if not -(2**63) <= operator.index(seed) < 2**63:
        raise TypeFault(f"seed: expected an integer of 64 bits, got {seed}")
    settings.seed = operator.index(seed)


def set_global_thread_pool_sizes(
    intra_op_num_threads: int = 0, inter_op_num_threads: int = 0
) -> None:
    """The first is the number of threads of each later session that does not set its own."""
    settings.threads = operator.index(intra_op_num_threads)


def create_and_register_allocator(
    mem_info: OrtMemoryInfo, arena_cfg: OrtArenaCfg | None, /
) -> None:
    """`max_mem` limits each later session that has the entry "session.use_env_allocators"."""
    settings.memory_limit = arena_cfg.max_mem if arena_cfg else 0
