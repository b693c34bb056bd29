"""Compiles through the cache on disk, which the plugin for ONNX Runtime shares."""

import logging
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from types import MappingProxyType
from typing import Any

from supple import Executable, _core
from supple._compile import compile_with

_logger = logging.getLogger("supple")


def compile_cached(
    model: Path | bytes,
    options: Mapping[str, Any],
    texts: Mapping[str, str] = MappingProxyType({}),
) -> Executable:
    """As `supple.compile` with the keywords `options`, on top of which `texts` are parsed."""

    def compilation(native: _core.CompileOptions) -> Callable[[], _core.Executable]:
        return partial(_core.compile_cached, model, _core.parse_options(dict(texts), native), _log)

    return compile_with(compilation, options)


def _log(is_warning: bool, message: str) -> None:
    _logger.log(logging.WARNING if is_warning else logging.INFO, "supple: %s", message)
