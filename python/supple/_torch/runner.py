"""Runs one of Dynamo's graphs: finds or compiles its executable, and rebuilds its outputs."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from supple import _arguments
from supple._compile import compile, core_options
from supple._core import Error
from supple._torch.graph import Graph, Input, Output, Result
from supple._torch.trace import in_user_order
from supple._torch.traces import traces_of

# With these, the graph would no longer compute what Dynamo captured.
_CHANGE_THE_MODEL = ("dynamic", "initializers", "last_position", "skip_unsupported")


@dataclass(frozen=True)
class Options:
    keywords: Mapping[str, Any]
    threads: int | None

    @staticmethod
    def of(mode: str | None, options: Mapping[str, Any]) -> "Options":
        if mode is not None:
            raise Error(f"mode={mode!r} is Inductor's; Supple takes options={{...}}")
        keywords = dict(options)
        if (threads := keywords.pop("threads", None)) is not None:
            threads = _arguments.integer("threads", threads, 1, 1024)
        for name in keywords:
            if name in _CHANGE_THE_MODEL:
                raise Error(f"options: {name} needs supple.compile(torch.export.export(...))")
            if name == "model" or name not in inspect.signature(compile).parameters:
                raise Error(f"options: {name!r} is neither threads nor a keyword of supple.compile")
        core_options(**keywords)
        return Options(keywords, threads)


class Runner:
    def __init__(self, graph: Graph, options: Options) -> None:
        self._graph = graph
        self._threads = options.threads
        self._traces = traces_of(graph, options.keywords)

    def __call__(self, *arguments: Any) -> list[Any]:
        graph = self._graph
        arguments += graph.held
        executables = self._traces.executables_for(arguments)
        changed = executables.trace.changed
        _check_unshared(changed, graph.tensors, arguments)
        kinds = [*graph.results, *(graph.new_values[input.position] for input in changed)]
        threads = self._threads or torch.get_num_threads()
        results = _rebuilt(executables.run(arguments, threads) if kinds else [], kinds, arguments)
        for index, message in graph.assertions.items():
            if not results[index]:
                raise Error(f"an assertion of the model failed: {message}")
        for input, result in zip(changed, results[len(graph.results) :], strict=True):
            with torch.set_grad_enabled(result.requires_grad):
                arguments[input.position].copy_(result)
        outputs = [self._output(output, arguments, results) for output in graph.outputs]
        if graph.grad_mode is not None:
            torch.set_grad_enabled(graph.grad_mode)
        return outputs

    def _output(self, output: Output, arguments: Sequence[Any], results: Sequence[Any]) -> Any:
        answer = output.formula and self._graph.evaluate(output.formula, arguments)
        if output.argument is not None:
            base = arguments[output.argument]
        elif output.result is not None:
            base = results[output.result]
        else:
            return torch.scalar_tensor(answer, dtype=torch.float64) if output.is_wrapped else answer
        if answer is None:
            return base
        sizes, strides, offset = answer
        base = base if output.requires_grad else base.detach()
        with torch.set_grad_enabled(output.requires_grad):
            return base.as_strided(sizes, strides, base.storage_offset() + offset)


class _NoBackward(torch.autograd.Function):  # type: ignore[misc]
    """Stands in autograd's graph wherever eager PyTorch would have a gradient."""

    @staticmethod
    def forward(context: Any, get: Callable[[], Any], *sources: Any) -> Any:
        return get()  # An argument would come back as a view, which may not change in place.

    @staticmethod
    def backward(context: Any, gradient: Any) -> None:
        raise Error('torch.compile(backend="supple") is for inference, and has no backward pass')


def _rebuilt(values: list[Any], kinds: list[Result], arguments: Sequence[Any]) -> list[Any]:
    """The results with the types, the strides and the need for gradients that Dynamo traced."""
    sources = []
    if any(kind.requires_grad for kind in kinds):
        sources = [each for each in arguments if getattr(each, "requires_grad", False)]
        sources = sources or [torch.empty(0, requires_grad=True)]
    results = []
    for value, kind in zip(values, kinds, strict=True):
        if kind.order is None:
            results.append(value.item())
            continue
        if value.dtype != kind.dtype:
            raise Error(f"PyTorch's ONNX exporter turned a result of {kind.dtype} to {value.dtype}")
        result = in_user_order(value, kind.order)
        if kind.requires_grad:
            with torch.enable_grad():
                result = _NoBackward.apply(result.detach, *sources)
        results.append(result)
    return results


def _check_unshared(changed: list[Input], inputs: list[Input], arguments: Sequence[Any]) -> None:
    """The ONNX model would not show a change of one input in another."""
    for input in changed:
        span = _span(arguments[input.position])
        for other in inputs:
            start, end = _span(arguments[other.position])
            if other.position != input.position and max(start, span[0]) < min(end, span[1]):
                raise Error(
                    f"the model changes {input.name!r} in place, which shares memory with "
                    f"{other.name!r}: clone one of them"
                )


def _span(tensor: Any) -> tuple[int, int]:
    start = tensor.const_data_ptr()
    axes = zip(tensor.shape, tensor.stride(), strict=True)
    count = tensor.numel() and 1 + sum((size - 1) * stride for size, stride in axes)
    return start, start + count * tensor.element_size()
