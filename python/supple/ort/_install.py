"""Gives the name `onnxruntime` to `supple.ort`, for libraries that import it themselves."""

import sys
import warnings
from collections.abc import Iterator, Sequence
from copy import deepcopy
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from supple import _core
from supple._compile import core_options
from supple.ort import _original, capi
from supple.ort._original import PACKAGE
from supple.ort._process import settings

_LISTS = ("last_position", "custom_operators")
_HINTS = ("dims", "bounds", "preferred", "dynamic")


def install(**options_of_compile: Any) -> None:
    """Makes `import onnxruntime` give `supple.ort`. Call it before importing what uses that.

    ONNX Runtime's tools, such as `onnxruntime.quantization`, still come from its package.

    Args:
        options_of_compile: Those of `supple.compile`, for every session made from now on, in place
            of any from an earlier call. A dim, an axis or an output that they name applies to the
            models that have it.
    """
    options = {name: value for name, value in options_of_compile.items() if value is not None}
    for name in _LISTS:
        if isinstance(options.get(name), Iterator):
            options[name] = list(options[name])
    _core.parse_options({}, core_options(**options))  # Refuses wrong ones now.
    settings.compile_options = {
        name: deepcopy(value) if name in _HINTS else value for name, value in options.items()
    }

    own, replaced = sys.modules[__package__], sys.modules.get(PACKAGE)
    _original.remember_extension()
    sys.modules[PACKAGE] = own
    sys.modules[f"{PACKAGE}.capi"] = capi
    for name in capi.__all__:
        sys.modules[f"{PACKAGE}.capi.{name}"] = getattr(capi, name)
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
    if replaced not in (None, own) and (holders := _holders(replaced)):
        warnings.warn(
            f"{', '.join(holders)} imported onnxruntime before supple.ort.install(), and will go "
            "on using ONNX Runtime. Call install() first",
            stacklevel=2,
        )


def _holders(replaced: Any) -> list[str]:
    """The top-level packages with a module that has the replaced one, or its class of sessions."""
    held = {id(replaced), id(getattr(replaced, "InferenceSession", replaced))}
    packages = {
        name.partition(".")[0]
        for name, module in list(sys.modules.items())
        # Asking a lazy module for anything, even through `vars`, would load it.
        if issubclass(type(module), ModuleType)
        and not held.isdisjoint(map(id, list(object.__getattribute__(module, "__dict__").values())))
    }
    return sorted(packages - {PACKAGE, "supple"})


class _Finder:
    """Finds the installed package's tools. Without that package, it answers for its metadata."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        parent, _, last = name.partition(".")
        if parent == PACKAGE and last in _original.SUBPACKAGES and (folder := _original.folder()):
            return PathFinder.find_spec(name, [folder])
        return None

    @staticmethod
    def find_distributions(context: Any) -> Iterator[Any]:
        if (context.name or PACKAGE).lower() == PACKAGE and _original.folder() is None:
            # importlib.metadata is slow to import, and whoever asks has done that.
            from supple.ort._distribution import StandIn

            yield StandIn()
