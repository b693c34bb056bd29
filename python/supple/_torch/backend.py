"""What `torch.compile(model, backend="supple")` calls, through the package's entry point."""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from supple._core import Error
from supple._torch import require_exporter


def backend(
    module: Any,
    examples: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """Returns what runs one of Dynamo's graphs. It compiles at its first call.

    Errors wait for that call too. Here Dynamo would wrap them in a class of its own, or if it is
    told to suppress errors, run the graph eagerly.
    """
    try:
        require_exporter()
        from supple._torch.graph import Graph
        from supple._torch.retrace import retrace_unless_dynamic
        from supple._torch.runner import Options, Runner

        checked = Options.of(mode, options or {})
        retrace_unless_dynamic()
        return Runner(Graph(module, examples), checked)
    except Error as error:
        message = str(error)

        def refuse(*arguments: Any) -> None:
            raise Error(message)

        return refuse


def _reset() -> None:
    if traces := sys.modules.get("supple._torch.traces"):
        traces.forget_all()


# `torch.compiler.reset` calls this.
backend.reset = _reset  # type: ignore[attr-defined]
