"""The compiler's own passes."""

from collections.abc import Sequence
from functools import partial
from typing import Any, overload

from supple import _core
from supple._compile import core_options
from supple._ir import passes
from supple._ir.passes import Pass


class Pipeline(Sequence[Pass]):
    """Passes in order. A name as the index stands for the first pass that has it."""

    def __init__(self, listed: Sequence[Pass]) -> None:
        self._passes = tuple(listed)

    @overload
    def __getitem__(self, key: int | str) -> Pass: ...
    @overload
    def __getitem__(self, key: slice) -> "Pipeline": ...
    def __getitem__(self, key: int | str | slice) -> "Pass | Pipeline":
        if isinstance(key, slice):
            ends = self._position(key.start), self._position(key.stop)
            return Pipeline(self._passes[slice(*ends, key.step)])
        return self._passes[self._position(key) if isinstance(key, str) else key]

    def _position(self, key: Any) -> Any:
        names = [each.name for each in self._passes]
        if isinstance(key, str) and key not in names:
            raise _core.Error(f"there is no pass '{key}' in {self}")
        return names.index(key) if isinstance(key, str) else key

    def __contains__(self, key: object) -> bool:
        return any(key is each or key == each.name for each in self._passes)

    def __len__(self) -> int:
        return len(self._passes)

    def __repr__(self) -> str:
        return f"[{', '.join(each.name for each in self._passes)}]"


def pipeline(**options: Any) -> Pipeline:
    """The passes that `supple.compile` runs with these options, `rewrites` among them."""
    rewrites = passes.checked(options.pop("rewrites", ()))
    make_options = partial(core_options, **options)
    listed = _core.list_passes(make_options(), passes.to_core(rewrites))
    return Pipeline([rewrites[x] if isinstance(x, int) else Pass(x, make_options) for x in listed])
