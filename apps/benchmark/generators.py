"""Greedy generation in Supple and in onnxruntime-genai, checked and then timed in turns."""

import json
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import count, islice
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

import supple

from .agreement import Mismatch
from .engines import SUPPLE
from .measurement import Measurement
from .perplexity import Tokens, language_reference
from .timing import REST_SECONDS, interleave

GENAI = "onnxruntime-genai"
CONTEXTS = (32, 512, 2048)
STEPS = 24
# With 4-bit weights the engines round differently, so near ties may go either way.
LOGIT_MARGIN = 1.0
Generate = Callable[[list[int]], Iterator[int]]


class Peer:
    def __init__(self, folder: Path, threads: int) -> None:
        import onnxruntime_genai

        self.genai = onnxruntime_genai
        config = self.genai.Config(str(folder))
        session = {"intra_op_num_threads": threads}
        config.overlay(json.dumps({"model": {"decoder": {"session_options": session}}}))
        self.model = self.genai.Model(config)

    def start(self, prompt: list[int]) -> Any:
        search = self.genai.GeneratorParams(self.model)
        length = len(prompt) + STEPS + 1
        search.set_search_options(do_sample=False, min_length=length, max_length=length)
        generator = self.genai.Generator(self.model, search)
        generator.append_tokens(prompt)
        return generator

    def generate(self, prompt: list[int]) -> Iterator[int]:
        generator = self.start(prompt)
        while True:
            generator.generate_next_token()
            yield int(generator.get_next_tokens()[0])

    def require_likely(self, prompt: list[int], tokens: list[int]) -> None:
        """Each token must be the peer's best, or nearly, given the same tokens before it."""
        generator = self.start(prompt)
        for position, token in enumerate(tokens, len(prompt)):
            logits = generator.get_logits().ravel()
            if not (shortfall := logits.max() - logits[token]) <= LOGIT_MARGIN:
                raise Mismatch(f"token {position} has a logit {shortfall:.2f} below the best")
            generator.append_tokens([token])


def prompts_of(text: Tokens, length: int) -> Iterator[list[int]]:
    """Each starts elsewhere, so that no cached prefix helps."""
    return (np.resize(np.roll(text, -101 * turn), length).tolist() for turn in count(length))


def time_generation(generate: Generate, prompts: Iterator[list[int]]) -> list[float]:
    """The seconds to the first token, and the median of those to each later one."""
    prompt = next(prompts)
    time.sleep(REST_SECONDS)
    start = time.perf_counter()
    moments = [time.perf_counter() for _ in islice(generate(prompt), STEPS)]
    return [moments[0] - start, median(np.diff(moments))]


def measure_generation(
    folder: Path, threads: int, rounds: int, contexts: Sequence[int] = CONTEXTS
) -> tuple[Measurement, Measurement]:
    """Reading a prompt of each length in `contexts`, and decoding one token after it."""
    start = time.perf_counter()
    model = supple.LanguageModel(folder, threads)
    compile_seconds = time.perf_counter() - start
    peer = Peer(folder, threads)
    engines: dict[str, Generate] = {
        SUPPLE: partial(model.generate, temperature=0, stop_tokens=[]),
        GENAI: peer.generate,
    }
    text = language_reference(folder / "tokenizer.json")
    by_context = []
    for length in contexts:
        prompts = {name: prompts_of(text, length) for name in engines}
        # Both engines see this prompt in the check, which also warms them up.
        first, _ = map(next, prompts.values())
        peer.require_likely(first, list(islice(engines[SUPPLE](first), STEPS)))
        turns = {name: partial(time_generation, engines[name], prompts[name]) for name in engines}
        by_context.append(interleave(turns, rounds))

    def phase(index: int) -> Measurement:
        times = {
            name: np.column_stack([each[name][:, index] for each in by_context]) for name in engines
        }
        return Measurement(times, compile_seconds)

    return phase(0), phase(1)
