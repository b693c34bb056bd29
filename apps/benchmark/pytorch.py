"""Checks `torch.compile(backend="supple")` on BERT and ResNet-50, and times it beside Inductor.

Each model runs at ten shapes, and then at two with a batch of 1, for which Dynamo traces again. It
exits with 1 unless Supple agrees with eager PyTorch at all of them, and compiles once for the ten
and once for the two. Each engine has a process of its own, and empty caches. Inductor gets
dynamic=True and frozen weights. For example:
./dev.sh torch -m apps.benchmark.pytorch --rounds 3
"""

import logging
import os
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from logging.handlers import BufferingHandler
from multiprocessing import get_context
from typing import Any

import numpy as np
import torch
from torch._inductor import config as inductor_config

from .agreement import difference
from .engines import SUPPLE, Arrays
from .report import benchmark_parser, conditions, figure, table
from .timing import interleave, speedup, time_turn

EAGER, INDUCTOR = "eager", "Inductor"
BERT, RESNET = "bert", "resnet50"
# Batch and length, or batch, height and width. The first has equal sizes, which tempt Dynamo.
SHAPES: dict[str, list[tuple[int, ...]]] = {
    BERT: [
        (8, 8),
        (2, 16),
        (3, 25),
        (4, 32),
        (2, 47),
        (6, 20),
        (2, 64),
        (16, 9),
        (3, 90),
        (2, 128),
    ],
    RESNET: [
        *[(2, 224, 224), (2, 160, 192), (3, 128, 128), (2, 200, 150), (4, 96, 128)],
        *[(2, 256, 256), (8, 64, 64), (3, 177, 211), (16, 64, 80), (2, 120, 300)],
    ],
}
SINGLE: dict[str, list[tuple[int, ...]]] = {
    BERT: [(1, 12), (1, 128)],
    RESNET: [(1, 224, 224), (1, 160, 288)],
}


def load(name: str) -> Any:
    import huggingface_hub
    import safetensors.torch
    import torchvision
    import transformers

    if name == BERT:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        return transformers.AutoModel.from_pretrained("google-bert/bert-base-uncased")
    model = torchvision.models.resnet50()
    weights = huggingface_hub.hf_hub_download("timm/resnet50.a1_in1k", "model.safetensors")
    model.load_state_dict(safetensors.torch.load_file(weights))
    return model.eval()


def inputs_for(name: str, shape: tuple[int, ...]) -> Arrays:
    random = np.random.default_rng(shape)
    if name == RESNET:
        return {"x": random.standard_normal((shape[0], 3, *shape[1:]), np.float32)}
    mask = np.ones(shape, np.int64)
    mask[-1, -3:] = 0
    return {"input_ids": random.integers(1000, 30000, shape) * mask, "attention_mask": mask}


@dataclass
class FirstCalls:
    """One call at each of some shapes."""

    outputs: list[Arrays]
    seconds: float
    compilations: int


class Engine:
    """Lives in a process of its own."""

    current: "Engine"

    def __init__(self, name: str, engine: str, threads: int) -> None:
        torch.set_num_threads(threads)
        torch.set_grad_enabled(False)
        self._name, self._engine = name, engine
        self._model = load(name)
        self._log = BufferingHandler(sys.maxsize)
        logging.getLogger("supple.torch").addHandler(self._log)
        logging.getLogger("supple.torch").setLevel(logging.INFO)
        if engine == SUPPLE:
            self._model = torch.compile(self._model, backend="supple")
        elif engine == INDUCTOR:
            inductor_config.freezing = True
            self._model = torch.compile(self._model, dynamic=True)
        Engine.current = self

    def run(self, inputs: Arrays) -> Arrays:
        outputs = self._model(**{name: torch.from_numpy(array) for name, array in inputs.items()})
        named = {"output": outputs} if isinstance(outputs, torch.Tensor) else outputs
        return {name: tensor.numpy() for name, tensor in named.items()}

    def first_calls(self, shapes: list[tuple[int, ...]]) -> FirstCalls:
        input_sets = [inputs_for(self._name, shape) for shape in shapes]
        before, start = self._compilations(), time.perf_counter()
        outputs = [self.run(inputs) for inputs in input_sets]
        return FirstCalls(outputs, time.perf_counter() - start, self._compilations() - before)

    def turn(self, shapes: list[tuple[int, ...]]) -> list[float]:
        return time_turn(self.run, [inputs_for(self._name, shape) for shape in shapes])

    def _compilations(self) -> int:
        if self._engine == SUPPLE:
            return len(self._log.buffer)
        return int(torch._dynamo.utils.counters["stats"]["unique_graphs"])


def _call(method: Callable[..., Any], *arguments: Any) -> Any:
    return method(Engine.current, *arguments)


def call(process: ProcessPoolExecutor, method: Callable[..., Any], *arguments: Any) -> Any:
    return process.submit(_call, method, *arguments).result()


def faults(shapes: list[tuple[int, ...]], own: FirstCalls, eager: FirstCalls) -> list[str]:
    found = [
        f"{shape}: {name}: {text}"
        for shape, got, want in zip(shapes, own.outputs, eager.outputs, strict=True)
        for name in want
        if (text := difference(got[name], want[name]))
    ]
    if own.compilations != 1:
        found.append(f"{own.compilations} compilations for the shapes {shapes}")
    return found


def measure(name: str, engines: list[str], threads: int, rounds: int) -> list[str]:
    """Prints the model's tables, and returns what is wrong with Supple."""
    groups = SHAPES[name], SINGLE[name]
    shapes = [*groups[0], *groups[1]]
    with ExitStack() as stack:
        cache = stack.enter_context(tempfile.TemporaryDirectory())
        # Inductor keeps its precompiled headers under TMPDIR, wherever its cache is.
        os.environ.update(TMPDIR=cache, TORCHINDUCTOR_CACHE_DIR=cache)
        processes = {
            engine: stack.enter_context(
                ProcessPoolExecutor(1, get_context("spawn"), Engine, (name, engine, threads))
            )
            for engine in engines
        }
        first = {
            engine: [call(process, Engine.first_calls, group) for group in groups]
            for engine, process in processes.items()
        }
        turns = {
            engine: partial(call, processes[engine], Engine.turn, shapes) for engine in engines
        }
        times = interleave(turns, rounds)

    rows = [
        [engine, *(text for c in calls for text in (figure(c.seconds), str(c.compilations)))]
        for engine, calls in first.items()
    ]
    header = ["ten shapes, s", "compilations", "batch of 1, s", "compilations"]
    print(table([f"{name}, first calls", *header], rows) + "\n")
    rows = [
        ["×".join(map(str, shape)), *(figure(1e3 * np.median(times[e][:, i])) for e in engines)]
        for i, shape in enumerate(shapes)
    ]
    rows.append(["Supple's speed-up", *(figure(speedup(times[SUPPLE], times[e])) for e in engines)])
    print(table([f"{name}, later calls, ms", *engines], rows) + "\n", flush=True)
    found = map(faults, groups, first[SUPPLE], first[EAGER])
    return [f"{name}: {fault}" for group in found for fault in group]


def main() -> None:
    parser = benchmark_parser(__doc__)
    parser.add_argument("--models", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--no-inductor", action="store_true", help="it takes most of the time")
    args = parser.parse_args()
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    engines = [EAGER, SUPPLE] if args.no_inductor else [EAGER, INDUCTOR, SUPPLE]

    print(conditions(["supple", "torch", "transformers"], args.threads, args.rounds) + "\n")
    found = [f for name in args.models for f in measure(name, engines, args.threads, args.rounds)]
    if found:
        sys.exit("\n".join(found))


if __name__ == "__main__":
    main()
