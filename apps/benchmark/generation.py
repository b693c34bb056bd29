"""Times greedy generation beside onnxruntime-genai, on a float32 or int4 folder of its builder.

It also gives the share of the memory's bandwidth that decoding reaches, the time of a token in a
short and in a long buffer, and the perplexity beside ONNX Runtime's.
"""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

import supple

from .engines import ONNX_RUNTIME, SUPPLE, Arrays, Runner, open_onnxruntime
from .generators import CONTEXTS, GENAI, measure_generation
from .measurement import measurements_table
from .perplexity import Tokens, language_reference, perplexity
from .report import benchmark_parser, conditions, positive
from .timing import time_interleaved

POSITION, BUFFERS = 8, (16, 4096)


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


def bytes_read(folder: Path, exe: supple.Executable, positions: int) -> int:
    """For one token: all the weights, and a cache of that length."""
    weights: int = supple.inspect(exe).to_dict()["memory"]["weights_bytes"]
    return weights + sum(past.nbytes for past in pasts(folder, positions).values())


def in_buffers(vm: supple.VM, cache: Arrays) -> Runner:
    buffers = {name.replace("past_key_values", "present"): past for name, past in cache.items()}
    return lambda inputs: vm.run(inputs | cache, buffers=buffers)


def inputs_of(tokens: Tokens, before: int = 0) -> Arrays:
    mask = np.ones((1, before + len(tokens)), np.int64)
    return {"input_ids": tokens[None], "attention_mask": mask}


def main() -> None:
    parser = benchmark_parser(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--contexts", type=positive, nargs="+", default=CONTEXTS)
    args = parser.parse_args()
    print(conditions(["supple", GENAI], args.threads, args.rounds))
    before = read_bandwidth(args.threads)
    prompt, decoding = measure_generation(args.folder, args.threads, args.rounds, args.contexts)
    bandwidth = max(before, read_bandwidth(args.threads))
    print(f"Times are for prompts of {' / '.join(map(str, args.contexts))} tokens.\n")
    print(measurements_table({"prompt": prompt, "decoding": decoding}))

    text = language_reference(args.folder / "tokenizer.json")
    exe = supple.compile(args.folder / "model.onnx")
    sizes = np.array([bytes_read(args.folder, exe, length) for length in args.contexts])
    rates = sizes / np.median(decoding.times[SUPPLE], axis=0)
    shares = " / ".join(f"{rate / bandwidth:.0%}" for rate in rates)
    print(f"\nDecoding reaches {shares} of {bandwidth / 1e9:.1f} GB/s.")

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
