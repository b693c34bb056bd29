"""Measures every model of the zoo and of the field, each in a process of its own."""

import sys
from collections.abc import Iterator
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import numpy as np

import supple

from .. import workloads
from ..agreement import Mismatch
from ..engines import ONNX_RUNTIME, OPENVINO
from ..generators import GENAI, measure_generation
from ..models import measure_apart
from ..processes import in_fresh_process
from ..workloads import Workload
from .results import Group, Results

PACKAGES = {ONNX_RUNTIME: "onnxruntime", OPENVINO: "openvino", GENAI: "onnxruntime-genai"}


def groups(threads: int) -> dict[str, Group]:
    return {
        "zoo": Group("The zoo", threads),
        "encoders": Group("Encoders", threads),
        "padding": Group("Encoders, with padding varied", threads, has_mean=False),
        "vision": Group("Vision", threads),
        # A call takes microseconds, so waking a second thread would be most of what is measured.
        "classical": Group("Classical models", 1),
        "prompt": Group("Reading a prompt", threads),
        "decoding": Group("Decoding a token", threads),
    }


def folders(zoo: Path, field: Path) -> dict[str, list[Path]]:
    """Those of the models, for each folder of models."""
    kinds = ("encoders", "vision", "classical", "decoders")
    roots = {"zoo": zoo} | {kind: field / kind for kind in kinds}
    return {key: [root / name for name in workloads.zoo_names(root)] for key, root in roots.items()}


def without_padding(workload: Workload) -> Workload:
    """The same batches, with a mask that makes every token real."""
    input_sets = {
        label: inputs | {"attention_mask": np.ones_like(inputs["attention_mask"])}
        for label, inputs in workload.input_sets.items()
    }
    return replace(workload, input_sets=input_sets)


def cases(key: str, folder: Path) -> Iterator[tuple[str, str, Workload]]:
    """The group, the label and the workload of each row that a model has."""
    workload = workloads.from_zoo(folder)
    yield key, folder.name, workload
    if (key, folder.name) == ("encoders", "reranker"):
        yield "padding", "reranker, every token real", without_padding(workload)
    if (key, folder.name) == ("encoders", "minilm"):
        yield "padding", "minilm, skip_padding", replace(workload, skip_padding=True)


@contextmanager
def noting_failure(results: Results, label: str) -> Iterator[None]:
    print(label, file=sys.stderr, flush=True)
    try:
        yield
    except (Mismatch, supple.Error, BrokenProcessPool) as error:
        print(f"  Supple fails: {error}", file=sys.stderr)
        results.failures[label] = " ".join(str(error).split())


def measure_all(
    chosen: dict[str, list[Path]], processor: str, threads: int, rounds: int
) -> Results:
    versions = {name: version(package) for name, package in PACKAGES.items()}
    results = Results(processor, versions, rounds, groups(threads))

    def add_model(key: str, folder: Path) -> None:
        for name, label, workload in cases(key, folder):
            group = results.groups[name]
            with noting_failure(results, label):
                group.rows[label] = measure_apart(workload, [OPENVINO], group.threads, rounds)

    def add_decoder(folder: Path) -> None:
        with noting_failure(results, folder.name):
            phases = in_fresh_process(measure_generation, folder, threads, rounds)
            for name, phase in zip(("prompt", "decoding"), phases, strict=True):
                results.groups[name].rows[folder.name] = phase

    for key, models in chosen.items():
        for folder in models:
            if key == "decoders":
                add_decoder(folder)
            else:
                add_model(key, folder)
    return replace(results, groups={key: each for key, each in results.groups.items() if each.rows})
