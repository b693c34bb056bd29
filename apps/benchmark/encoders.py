"""Times pretrained encoders beside ONNX Runtime and OpenVINO, the text models on padded batches.

`python -m apps.real_models.export FOLDER reranker whisper_encoder` writes two of the models. The
texts are paragraphs of Python's language reference, padded to the longest of their batch.
"""

import argparse
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np

from . import minilm
from .agreement import require_agreement
from .engines import ENGINES, ONNX_RUNTIME, OPENVINO, SUPPLE, Arrays, open_supple
from .report import benchmark_parser, conditions, figure, table
from .timing import speedup, time_interleaved

PEERS = (ONNX_RUNTIME, OPENVINO)
BATCH_SIZES = (4, 16, 32)
LONGEST = 256


def paragraphs() -> list[str]:
    """In an order that is random but fixed."""
    parts = {" ".join(part.split()) for text in topics.values() for part in text.split("\n\n")}
    sentences = sorted(part for part in parts if part[:1].isupper() and part.endswith("."))
    return [sentences[i] for i in np.random.default_rng(0).permutation(len(sentences))]


def compare(
    model: Path, batches: list[Arrays], args: argparse.Namespace, **options: Any
) -> list[str]:
    """The cells of a row. `options` are those of `supple.compile`."""
    runners = {SUPPLE: open_supple(model, args.threads, **options)}
    runners |= {peer: ENGINES[peer](model, args.threads) for peer in PEERS}

    def expected(inputs: Arrays) -> Arrays:
        outputs = runners[ONNX_RUNTIME](inputs)
        if not options.get("skip_padding"):
            return outputs
        is_real = inputs["attention_mask"][..., None] != 0
        return {name: rows * is_real for name, rows in outputs.items()}

    require_agreement(runners[SUPPLE], expected, {str(i): each for i, each in enumerate(batches)})
    times = time_interleaved(runners, batches, args.rounds)
    shares = [1 - each["attention_mask"].mean() for each in batches if "attention_mask" in each]
    return [
        " / ".join(f"{share:.0%}" for share in shares),
        f"{min(speedup(times[SUPPLE], times[peer]) for peer in PEERS):.2f}",
        *(" / ".join(map(figure, 1e3 * np.median(each, axis=0))) for each in times.values()),
    ]


def main() -> None:
    parser = benchmark_parser(__doc__)
    parser.add_argument("folder", type=Path, help="holds reranker.onnx and whisper_encoder.onnx")
    args = parser.parse_args()
    print(conditions(["supple", "onnxruntime", "openvino"], args.threads, args.rounds))
    embedder, tokenizer = minilm.fetch()
    tokenizer.enable_truncation(LONGEST)
    texts = [minilm.encode(tokenizer, paragraphs()[:size]) for size in BATCH_SIZES]
    full = [each | {"attention_mask": np.ones_like(each["attention_mask"])} for each in texts]
    sound = {"input_features": np.random.default_rng(0).standard_normal((1, 80, 3000), np.float32)}
    reranker = args.folder / "reranker.onnx"
    rows = [
        ["reranker", *compare(reranker, texts, args)],
        ["reranker, no padding", *compare(reranker, full, args)],
        ["minilm, `skip_padding`", *compare(embedder, texts, args, skip_padding=True)],
        ["whisper_encoder", *compare(args.folder / "whisper_encoder.onnx", [sound], args)],
    ]
    print(table(["model", "padding", "speed-up", *(f"{e}, ms" for e in (SUPPLE, *PEERS))], rows))


if __name__ == "__main__":
    main()
