"""Runs one of Dynamo's graphs: finds or compiles its executable, and rebuilds its outputs."""

import inspect
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch

from supple import _arguments
from supple._compile import compile, core_options
from supple._core import Error
from supple._torch.executables import Executables
from supple._torch.graph import Graph, Input, Output, Result
from supple._torch.tensors import to_tensor
from supple._torch.trace import Trace, array_for, in_user_order

# They would give the code after the graph other outputs than Dynamo promised it.
_CHANGE_THE_OUTPUTS = ("dynamic", "last_position", "skip_unsupported")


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
            if name in _CHANGE_THE_OUTPUTS:
                raise Error(f"options: {name} needs supple.compile(torch.export.export(...))")
            if name == "model" or name not in inspect.signature(compile).parameters:
                raise Error(f"options: {name!r} is neither threads nor a keyword of supple.compile")
        core_options(**keywords)
        return Options(keywords, threads)


class Runner:
    def __init__(self, graph: Graph, options: Options) -> None:
        self._graph = graph
        self._options = options
        self._traces: list[tuple[Trace, Executables]] = []
        self._fixed_floats = list(graph.floats)
        self._lock = threading.Lock()

    def __call__(self, *arguments: Any) -> list[Any]:
        graph = self._graph
        with self._lock:
            trace, executables = self._trace_for(arguments)
            _check_unshared(trace.changed, graph.tensors, arguments)
            threads = self._options.threads or torch.get_num_threads()
            has_work = graph.results or trace.changed
            vm, inputs = executables.vm_for(arguments, threads) if has_work else (None, [])
        feed = {input.name: array_for(input, arguments[input.position]) for input in inputs}
        values = [to_tensor(array) for array in vm.run(feed).values()] if vm else []
        kinds = [*graph.results, *(input.after for input in trace.changed)]
        results = _rebuilt(values, kinds, arguments)
        for input, result in zip(trace.changed, results[len(graph.results) :], strict=True):
            with torch.set_grad_enabled(result.requires_grad):
                arguments[input.position].copy_(result)
        outputs = [self._output(output, arguments, results) for output in graph.outputs]
        if graph.grad_mode is not None:
            torch.set_grad_enabled(graph.grad_mode)
        return outputs

    def _trace_for(self, arguments: Sequence[Any]) -> tuple[Trace, Executables]:
        floats = {input: arguments[input.position].item().hex() for input in self._fixed_floats}
        for trace, executables in self._traces:
            if trace.fixed == floats and trace.holds_for(arguments):
                return trace, executables
        trace = self._new_trace(arguments, floats)
        self._fixed_floats = list(trace.fixed)
        kept = [each for each in self._traces if each[0].fixed.keys() == trace.fixed.keys()]
        self._traces = [(trace, Executables(trace, self._options.keywords)), *kept]
        del self._traces[torch._dynamo.config.recompile_limit :]
        return self._traces[0]

    def _new_trace(self, arguments: Sequence[Any], floats: dict[Input, str]) -> Trace:
        """A float is a constant until it changes, and then too if an operator needs a constant."""
        last = self._traces[0][0].fixed if self._traces else floats
        steady = {
            input: value
            for input, value in floats.items()
            if value == last[input] or not self._graph.floats[input]
        }
        if steady != floats:
            with suppress(Error):
                return Trace(self._graph, arguments, steady)
        return Trace(self._graph, arguments, floats)

    def _output(self, output: Output, arguments: Sequence[Any], results: Sequence[Any]) -> Any:
        answer = output.formula and self._graph.evaluate(output.formula, arguments)
        if output.argument is not None:
            base = arguments[output.argument]
        elif output.result is not None:
            base = results[output.result]
        else:
            return answer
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
            if other is not input and max(start, span[0]) < min(end, span[1]):
                raise Error(
                    f"the model changes {input.name!r} in place, which shares memory with "
                    f"{other.name!r}: clone one of them"
                )


def _span(tensor: Any) -> tuple[int, int]:
    start = tensor.const_data_ptr()
    axes = zip(tensor.shape, tensor.stride(), strict=True)
    count = tensor.numel() and 1 + sum((size - 1) * stride for size, stride in axes)
    return start, start + count * tensor.element_size()
