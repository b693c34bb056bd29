"""The traces of one graph, which outlast the reasons that Dynamo has to capture it again.

Dynamo starts anew for what matters only to PyTorch's own kernels, such as the grad mode, the number
of threads, or a batch of 16 in a convolution. The graph is then the same, and nothing is compiled.
"""

import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

import torch

from supple._core import Error
from supple._torch.executables import Executables
from supple._torch.graph import Graph, Input
from supple._torch.trace import Trace


class Traces:
    def __init__(self, graph: Graph, keywords: Mapping[str, Any]) -> None:
        self.keywords = keywords
        self._graph = graph
        self._known: list[Executables] = []
        self._fixed_floats = list(graph.floats)
        self._lock = threading.Lock()

    def executables_for(self, arguments: Sequence[Any]) -> Executables:
        with self._lock:
            floats = {each: arguments[each.position].item().hex() for each in self._fixed_floats}
            for known in self._known:
                if known.trace.fixed == floats and known.trace.holds_for(arguments):
                    return known
            trace = self._trace(arguments, floats)
            self._fixed_floats = list(trace.fixed)
            kept = [each for each in self._known if each.trace.fixed.keys() == trace.fixed.keys()]
            self._known = [Executables(trace, self.keywords), *kept]
            del self._known[torch._dynamo.config.recompile_limit :]
            return self._known[0]

    def _trace(self, arguments: Sequence[Any], floats: dict[Input, str]) -> Trace:
        """A float is a constant until it changes, and then too if an operator needs a constant."""
        last = self._known[0].trace.fixed if self._known else floats
        steady = {
            input: value
            for input, value in floats.items()
            if value == last[input] or not self._graph.floats[input]
        }
        if steady != floats:
            with suppress(Error):
                return Trace(self._graph, arguments, steady)
        return Trace(self._graph, arguments, floats)


_by_graph: WeakValueDictionary[object, Traces] = WeakValueDictionary()


def traces_of(graph: Graph, keywords: Mapping[str, Any]) -> Traces:
    autocast = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu")
    key = graph.identity(), autocast, torch.get_default_dtype()
    traces = _by_graph.get(key)
    if traces is None or traces.keywords != keywords:
        traces = _by_graph[key] = Traces(graph, keywords)
    return traces


def forget_all() -> None:
    _by_graph.clear()
