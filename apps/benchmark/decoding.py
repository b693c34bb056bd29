"""Times the pretrained GPT-2 as it decodes with narrow weights, and measures its perplexity.

`python -m apps.real_models.export FOLDER gpt2` writes the model. The MatMulNBits models are made
from it by ONNX Runtime's quantizer, with 4 bits in blocks of 32.
"""

import argparse
import logging
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import onnx
from huggingface_hub import hf_hub_download

from .engines import ONNX_RUNTIME, SUPPLE, Arrays, Runner, open_onnxruntime, open_supple
from .perplexity import Tokens, language_reference, perplexity
from .report import benchmark_parser
from .timing import REST_SECONDS, interleave, speedup

LAYERS, HEADS, HEAD_SIZE = 12, 12, 64
PROMPT, STEPS = 32, 64


def step_inputs(tokens: Tokens, outputs: Arrays | None = None) -> Arrays:
    """The inputs that continue with `tokens` after the step that gave `outputs`."""
    empty = np.zeros((1, HEADS, 0, HEAD_SIZE), np.float32)
    cache = {
        f"past.{layer}.{part}": outputs[f"present.{layer}.{part}"] if outputs else empty
        for layer in range(LAYERS)
        for part in ("key", "value")
    }
    past = cache["past.0.key"].shape[2]
    return cache | {
        "input_ids": tokens[None],
        "attention_mask": np.ones((1, past + len(tokens)), np.int64),
        "position_ids": np.arange(past, past + len(tokens))[None],
    }


def perplexity_of(run: Runner, text: Tokens) -> float:
    return perplexity(lambda window: run(step_inputs(window)), text)


def time_decoding(run: Runner, text: Tokens) -> list[float]:
    """The median seconds for a token. All engines are fed the same ones, and their own caches."""
    time.sleep(REST_SECONDS)
    outputs = run(step_inputs(text[:PROMPT]))
    seconds = []
    for position in range(PROMPT, PROMPT + STEPS):
        inputs = step_inputs(text[position : position + 1], outputs)
        start = time.perf_counter()
        outputs = run(inputs)
        seconds.append(time.perf_counter() - start)
    return [median(seconds)]


def with_n_bits(source: Path, accuracy_level: int) -> Path:
    """Level 4 lets an engine round the activations to 8 bits, and both do."""
    path = source.with_name(f"gpt2-nbits-{accuracy_level}.onnx")
    if not path.exists():
        from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

        model = onnx.load(source)
        model.graph.node.extend(list(gemms_as_products(model.graph)))
        quantizer = MatMulNBitsQuantizer(
            model, block_size=32, is_symmetric=True, accuracy_level=accuracy_level
        )
        quantizer.process()
        quantizer.model.save_model_to_file(str(path))
    return path


def gemms_as_products(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    """Takes the nodes out of `graph`. The quantizer knows only MatMul, and GPT-2 exports Gemm."""
    nodes = list(graph.node)
    del graph.node[:]
    for node in nodes:
        if node.op_type != "Gemm":
            yield node
            continue
        product = f"{node.name}/product"
        yield onnx.helper.make_node("MatMul", node.input[:2], [product], product)
        yield onnx.helper.make_node("Add", [product, node.input[2]], node.output, node.name)


def compare(title: str, runners: dict[str, Runner], text: Tokens, args: argparse.Namespace) -> None:
    """The first runner is the baseline."""
    turns = {name: partial(time_decoding, run, text) for name, run in runners.items()}
    times = interleave(turns, args.rounds)
    baseline = next(iter(times.values()))
    scores = [perplexity_of(run, text) if args.perplexity else np.nan for run in runners.values()]
    for (name, own), score in zip(times.items(), scores, strict=True):
        print(
            f"| {title} | {name} | {np.median(own) * 1e3:.2f} | {speedup(own, baseline):.2f} | "
            f"{score:.3f} | {score / scores[0] - 1:+.3%} |",
            flush=True,
        )


def main() -> None:
    parser = benchmark_parser(__doc__)
    parser.add_argument("folder", type=Path, help="the folder that holds gpt2.onnx")
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--perplexity", action=argparse.BooleanOptionalAction, default=True)
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    model = args.folder / "gpt2.onnx"
    text = language_reference(Path(hf_hub_download("openai-community/gpt2", "tokenizer.json")))
    own = partial(open_supple, threads=args.threads, target=args.target)
    print("| model | engine | ms a token | speed-up | perplexity | change |\n" + "| --- " * 6 + "|")
    runners = {ONNX_RUNTIME: open_onnxruntime(model, args.threads), SUPPLE: own(model)}
    runners |= {f"{SUPPLE}, {to}": own(model, weights=to) for to in ("float16", "int8", "int4")}
    compare("float32", runners, text, args)
    for level in (0, 4):
        path = with_n_bits(model, level)
        runners = {ONNX_RUNTIME: open_onnxruntime(path, args.threads), SUPPLE: own(path)}
        compare(f"MatMulNBits, level {level}", runners, text, args)


if __name__ == "__main__":
    main()
