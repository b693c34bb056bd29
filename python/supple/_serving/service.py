"""What the protocol offers, whatever carries it."""

import logging
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from importlib.metadata import version
from typing import Any

from supple._serving.limits import Limits, Outcome, Refusal
from supple._serving.metrics import Metrics
from supple._serving.model import Model
from supple._serving.scheduler import Scheduler
from supple._serving.tensors import Tensor
from supple._text import listed

VERSION = "1"
"""Of every model. A replacement keeps it, so that clients which name it go on working."""

_NOT_OFFERED = {
    "sequence_id": "the server keeps no state between requests",
    "shared_memory_region": "the server reads no shared memory",
    "classification": "the server gives an output as the model has it",
}
"""Parameters of Triton's extensions. Ignoring one would give another answer than was asked for."""

log = logging.getLogger("supple.serve")


def check_parameters(parameters: Mapping[str, object]) -> None:
    for name in _NOT_OFFERED.keys() & parameters.keys():
        if parameters[name]:
            raise Refusal(f"the parameter '{name}' is not supported: {_NOT_OFFERED[name]}")


def check_name(name: str) -> None:
    if not name or "/" in name or not name.isprintable():
        raise Refusal(f"{name!r} cannot name a model: a name is printable text without a slash")


class Service:
    def __init__(
        self, names: Iterable[str], workers: int, limits: Limits, processors: Collection[int] = ()
    ) -> None:
        self.limits = limits
        self.memory_limit = limits.memory_for_each(workers)
        self.metrics = Metrics()
        self.scheduler = Scheduler(workers, limits, self.metrics, processors)
        self.is_draining = False
        self.held = 0
        """The bytes of the requests that have not been answered yet."""
        self.reload: Callable[[str], Awaitable[None]] | None = None
        """Replaces a model by what its file holds now, where models have files."""
        self._models: dict[str, Model | None] = dict.fromkeys(names)
        for name in self._models:
            check_name(name)

    def install(self, model: Model) -> None:
        self._models[model.name] = model
        self.metrics.count_load(model.name, model.level)

    def model(self, name: str, version: str = "") -> Model:
        if name not in self._models:
            known = listed([f"'{each}'" for each in self._models], 12)
            raise Refusal(f"unknown model {name!r}: the server has {known}", Outcome.NOT_FOUND)
        if version not in ("", VERSION):
            message = f"model '{name}' has no version {version!r}, only '{VERSION}'"
            raise Refusal(message, Outcome.NOT_FOUND)
        if (model := self._models[name]) is None:
            raise Refusal(f"model '{name}' is still being loaded", Outcome.UNAVAILABLE)
        return model

    def is_ready(self, name: str | None = None, version: str = "") -> bool:
        """Of one model, or of all."""
        models = self._models.values() if name is None else [self._models.get(name)]
        return all(models) and version in ("", VERSION) and not self.is_draining

    async def load(self, name: str, parameters: Collection[str]) -> None:
        self.model(name)
        if self.reload is None:
            raise Refusal("this server's models come from no files: deploy it again to replace one")
        if parameters:
            raise Refusal("a model is loaded from the server's own file, and takes no parameters")
        await self.reload(name)

    # The rest give the fields of the protocol's messages, which are the same in JSON and in gRPC.

    def metadata(self) -> dict[str, Any]:
        extensions = ["binary_tensor_data", "model_configuration", "model_repository"]
        return {"name": "supple", "version": version("supple"), "extensions": extensions}

    def model_metadata(self, name: str, version: str) -> dict[str, Any]:
        def described(tensors: Mapping[str, Tensor]) -> list[dict[str, Any]]:
            return [
                {"name": each.name, "datatype": each.datatype, "shape": each.shape}
                for each in tensors.values()
            ]

        interface = self.model(name, version).interface
        return {
            "name": name,
            "versions": [VERSION],
            "platform": "supple",
            "inputs": described(interface.inputs),
            "outputs": described(interface.outputs),
        }

    def model_config(self, name: str, version: str) -> dict[str, Any]:
        """As much of Triton's as its clients read. A shape includes its batch."""

        def described(tensor: Tensor) -> dict[str, Any]:
            kind = tensor.datatype.replace("BYTES", "STRING")
            return {"name": tensor.name, "data_type": f"TYPE_{kind}", "dims": tensor.shape}

        interface = self.model(name, version).interface
        inputs = interface.inputs.values()
        return {
            "name": name,
            "platform": "supple",
            "max_batch_size": 0,
            "input": [described(each) | {"optional": not each.required} for each in inputs],
            "output": [*map(described, interface.outputs.values())],
        }

    def index(self) -> list[dict[str, Any]]:
        return [
            {"name": name, "version": VERSION, "state": "READY" if model else "LOADING"}
            for name, model in self._models.items()
        ]
