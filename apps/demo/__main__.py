"""Embeds sentences with Supple, and compares the results and the times with ONNX Runtime's."""

import textwrap
import time
from itertools import combinations
from typing import Any

import numpy as np
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError
from numpy.typing import NDArray
from tokenizers import Tokenizer

import supple
from apps.benchmark import minilm
from apps.benchmark.agreement import require_agreement
from apps.benchmark.engines import ONNX_RUNTIME, SUPPLE, Arrays, Model, Runner, open_onnxruntime
from apps.benchmark.report import figure, table
from apps.benchmark.timing import speedup, time_interleaved

from . import small_transformer

THREADS = 2
ROUNDS = 5
PAIRS = 5
OUTPUT = "last_hidden_state"
SENTENCES = [sentence for batch in minilm.BATCHES for sentence in batch]


def load_encoder() -> tuple[Model, Tokenizer]:
    print(f"Fetching {minilm.REPOSITORY} from Hugging Face.", flush=True)
    try:
        return minilm.fetch()
    except (LocalEntryNotFoundError, HfHubHTTPError) as error:
        print(f"The hub cannot be reached ({type(error).__name__}).")
        print("Running a small built-in transformer instead. Its weights are random,")
        print("so the sentences that it finds near share words, not meaning.")
        tokenizer = small_transformer.make_tokenizer(SENTENCES)
        return small_transformer.make_model(tokenizer.get_vocab_size()), tokenizer


def embed(run: Runner, inputs: Arrays) -> NDArray[Any]:
    """One unit vector for each sentence: the mean direction of its tokens, padding aside."""
    sums = (run(inputs)[OUTPUT] * inputs["attention_mask"][..., None]).sum(axis=1)
    return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True))


def print_nearest_pairs(embeddings: NDArray[Any]) -> None:
    similarity = embeddings @ embeddings.T
    pairs = sorted(combinations(range(len(SENTENCES)), 2), key=lambda pair: -similarity[pair])
    print(f"\nThe nearest pairs among {len(SENTENCES)} sentences, by cosine:")
    for first, second in pairs[:PAIRS]:
        print(f"  {similarity[first, second]:.2f}  {textwrap.shorten(SENTENCES[first], 90)}")
        print(f"        {textwrap.shorten(SENTENCES[second], 90)}")


def print_comparison(run: Runner, reference: Runner, batches: list[Arrays]) -> None:
    labels = [" x ".join(map(str, inputs["input_ids"].shape)) for inputs in batches]
    require_agreement(run, reference, dict(zip(labels, batches, strict=True)))
    times = time_interleaved({SUPPLE: run, ONNX_RUNTIME: reference}, batches, ROUNDS)
    rows = []
    for index, (label, inputs) in enumerate(zip(labels, batches, strict=True)):
        difference = np.abs(run(inputs)[OUTPUT] - reference(inputs)[OUTPUT]).max()
        milliseconds = (figure(1e3 * np.median(each[:, index])) for each in times.values())
        rows.append([label, f"{difference:.1e}", *milliseconds])
    print(f"\nOne executable, {THREADS} threads, a different shape on every call:\n")
    header = ["sentences x tokens", "largest difference", *(f"{name}, ms" for name in times)]
    print(table(header, rows))
    ratio = speedup(times[SUPPLE], times[ONNX_RUNTIME])
    print(f"\nSupple runs at {ratio:.2f} times the speed of ONNX Runtime.")


def main() -> None:
    model, tokenizer = load_encoder()
    start = time.perf_counter()
    executable = supple.compile(model)
    print(
        f"Compiled once, for every batch size and length, in {time.perf_counter() - start:.1f} s."
    )
    vm = supple.VM(executable, threads=THREADS)

    batches = [minilm.encode(tokenizer, batch) for batch in minilm.BATCHES]
    print_nearest_pairs(np.concatenate([embed(vm.run, inputs) for inputs in batches]))
    print_comparison(vm.run, open_onnxruntime(model, THREADS), batches)


if __name__ == "__main__":
    main()
