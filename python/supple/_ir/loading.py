"""Models as modules."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from supple import _core, _custom
from supple._compile import Model, core_options, opened
from supple._custom import CustomOperator
from supple._interrupt import interruptibly
from supple._ir.module import Module


def load(
    model: Model,
    *,
    dims: Mapping[str, int] | None = None,
    bounds: Mapping[str, tuple[int | None, int | None]] | None = None,
    dynamic: Mapping[str, str] | None = None,
    skip_unsupported: bool = False,
    custom_operators: Iterable[CustomOperator] = (),
    initializers: Mapping[str, Any] | None = None,
) -> Module:
    """Anything that `supple.compile` takes, as a module. The options are those of `compile` that
    concern the reading, and the module remembers them."""
    options = {name: value for name, value in locals().items() if name != "model"}
    with opened(model, options) as (source, options):
        operators = _custom.checked(options["custom_operators"])
        native, stop = core_options(**options | {"custom_operators": operators}), _core.Flag()
        native.stop_at(stop)
        return Module(interruptibly(partial(_core.IrModule.load, source, native), stop), operators)
