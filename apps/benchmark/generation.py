"""Times greedy generation beside onnxruntime-genai, on a float32 or int4 folder of its builder.

It also gives the share of the memory's bandwidth that decoding reaches, the time of a token in a
short and in a long buffer, and the perplexity beside ONNX Runtime's.
"""

import argparse
import json
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count, islice
from pathlib import Path
from statistics import median

import numpy as np
import onnxruntime_genai as genai

import supple

from .engines import ONNX_RUNTIME, SUPPLE, Arrays, Runner, open_onnxruntime
from .perplexity import Tokens, language_reference, perplexity
from .report import benchmark_parser, conditions, figure, positive, table
from .timing import REST_SECONDS, interleave, time_interleaved

PEER = "onnxruntime-genai"
STEPS = 24
POSITION, BUFFERS = 8, (16, 4096)
Generate = Callable[[list[int]], Iterator[int]]


def open_peer(folder: Path, threads: int) -> Generate:
    config = genai.Config(str(folder))
    session = {"intra_op_num_threads": threads}
    config.overlay(json.dumps({"model": {"decoder": {"session_options": session}}}))
    model = genai.Model(config)

    def generate(prompt: list[int]) -> Iterator[int]:
        search = genai.GeneratorParams(model)
        search.set_search_options(**dict.fromkeys(("min_length", "max_length"), len(prompt) + 32))
        generator = genai.Generator(model, search)
        generator.append_tokens(prompt)
        while True:
            generator.generate_next_token()
            yield int(generator.get_next_tokens()[0])

    return generate


def time_generation(generate: Generate, prompts: Iterator[Tokens]) -> list[float]:
    """The seconds to the first token, and the median of those to each later one."""
    prompt = next(prompts).tolist()
    time.sleep(REST_SECONDS)
    start = time.perf_counter()
    moments = [time.perf_counter() for _ in islice(generate(prompt), STEPS)]
    return [moments[0] - start, median(np.diff(moments))]


def prompts_of(text: Tokens, length: int) -> Iterator[Tokens]:
    """Each starts elsewhere, so that no cached prefix helps."""
    return (np.resize(np.roll(text, -101 * turn), length) for turn in count(length))


def read_bandwidth(threads: int) -> float:
    """Bytes a second at which so many threads read 1 GiB, at best."""
    parts = np.ones((threads, 2**30 // threads), np.uint8)
    seconds = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(10):
            start = time.perf_counter()
            list(pool.map(np.max, parts))
            seconds.append(time.perf_counter() - start)
    return parts.nbytes / min(seconds)


def pasts(folder: Path, positions: int) -> Arrays:
    decoder = json.loads((folder / "genai_config.json").read_bytes())["model"]["decoder"]
    shape = (1, decoder["num_key_value_heads"], positions, decoder["head_size"])
    return {
        f"past_key_values.{layer}.{part}": np.zeros(shape, np.float32)
        for layer in range(decoder["num_hidden_layers"])
        for part in ("key", "value")
    }


def speed_table(args: argparse.Namespace, text: Tokens, weights_bytes: int) -> str:
    model = supple.LanguageModel(args.folder, args.threads)
    engines: dict[str, Generate] = {
        SUPPLE: partial(model.generate, temperature=0, stop_tokens=[]),
        PEER: open_peer(args.folder, args.threads),
    }
    for generate in engines.values():
        time_generation(generate, prompts_of(text, 7))
    rows, rates, bandwidth = [], [], read_bandwidth(args.threads)
    for length in args.contexts:
        turns = {
            name: partial(time_generation, generate, prompts_of(text, length))
            for name, generate in engines.items()
        }
        times = interleave(turns, args.rounds)
        own, peer = np.median(times[SUPPLE], axis=0), np.median(times[PEER], axis=0)
        read = weights_bytes + sum(past.nbytes for past in pasts(args.folder, length).values())
        row = [str(length)]
        for ours, theirs in zip(own, peer, strict=True):
            row += [f"{figure(1e3 * ours)} / {figure(1e3 * theirs)}", f"{theirs / ours:.2f}"]
        rows.append(row)
        rates.append(read / own[1])
        bandwidth = max(bandwidth, read_bandwidth(args.threads))
    for row, rate in zip(rows, rates, strict=True):
        row.append(f"{rate / bandwidth:.0%}")
    header = ["prompt", "prefill, ms", "speed-up", "decode, ms", "speed-up"]
    return table([*header, f"of {bandwidth / 1e9:.1f} GB/s"], rows)


def in_buffers(vm: supple.VM, cache: Arrays) -> Runner:
    buffers = {name.replace("past_key_values", "present"): past for name, past in cache.items()}
    return lambda inputs: vm.run(inputs | cache, buffers=buffers)


def inputs_of(tokens: Tokens, before: int = 0) -> Arrays:
    mask = np.ones((1, before + len(tokens)), np.int64)
    return {"input_ids": tokens[None], "attention_mask": mask}


def main() -> None:
    parser = benchmark_parser(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--contexts", type=positive, nargs="+", default=[32, 512, 2048])
    args = parser.parse_args()
    print(conditions(["supple", PEER], args.threads, args.rounds))
    text = language_reference(args.folder / "tokenizer.json")
    exe = supple.compile(args.folder / "model.onnx")
    weights_bytes = supple.inspect(exe).to_dict()["memory"]["weights_bytes"]
    print(f"Times are Supple's / {PEER}'s.\n\n{speed_table(args, text, weights_bytes)}\n")

    vm = supple.VM(exe, args.threads)
    steps = {str(size): in_buffers(vm, pasts(args.folder, size)) for size in BUFFERS}
    step = inputs_of(text[:1], before=POSITION)
    for size, times in time_interleaved(steps, [step], args.rounds).items():
        print(f"At position {POSITION} of {size}, a token takes {1e3 * np.median(times):.2f} ms.")

    def logits(run: Runner, window: Tokens) -> Arrays:
        return run(inputs_of(window) | pasts(args.folder, 0))

    reference = open_onnxruntime(args.folder / "model.onnx", args.threads)
    for name, run in {SUPPLE: vm.run, ONNX_RUNTIME: reference}.items():
        print(f"{name}'s perplexity is {perplexity(partial(logits, run), text):.3f}.")


if __name__ == "__main__":
    main()
