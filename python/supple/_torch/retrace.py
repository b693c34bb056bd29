"""Makes Dynamo trace a frame for all sizes the first time that it sees it.

Left alone, Dynamo fixes each size until it has seen it change, and with `dynamic=True` it takes
sizes that happen to be equal for one. Either way a later shape compiles again. `torch.compile`
hides a backend's `backend_ctx_ctor` from Dynamo, so the backend cannot set options before the
trace. But it can tell Dynamo that every size has changed, and ask for the trace again.
"""

import torch
from torch._dynamo import pgo
from torch._dynamo.exc import TensorifyScalarRestartAnalysis
from torch._dynamo.symbolic_convert import InstructionTranslator


def retrace_unless_dynamic() -> None:
    """Raises the one exception by which a backend restarts Dynamo, if that would free a size."""
    if not torch._dynamo.config.automatic_dynamic_shapes:  # As with `dynamic=False`.
        return
    frame = InstructionTranslator.current_tx()
    seen = pgo.get_code_state()[pgo.CodeId.make(frame.f_code, frame.closure)].automatic_dynamic
    is_freed = False
    for entry in seen.values():
        if isinstance(entry.size, tuple) and any(isinstance(size, int) for size in entry.size):
            entry.size = (pgo.auto_dynamic,) * len(entry.size)
            is_freed = True
        # A size crosses a graph break as an integer.
        if isinstance(entry.scalar, int):
            entry.scalar = pgo.auto_dynamic
            is_freed = True
    if is_freed:
        frame.speculation_log.clear()  # The new trace may record other steps.
        raise TensorifyScalarRestartAnalysis(restart_reason="Supple compiles for all sizes")
