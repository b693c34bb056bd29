"""optimum's `ORTModel` classes, each with and without IO binding, and its use of the tools."""

import hashlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from optimum import onnxruntime as optimum
from optimum.onnxruntime.configuration import AutoQuantizationConfig, OptimizationConfig
from transformers import AutoFeatureExtractor, AutoProcessor, AutoTokenizer

from .material import QUERY, TEXTS, minilm
from .runner import Results

_MODELS = {
    "ranker": (optimum.ORTModelForSequenceClassification, "cross-encoder/ms-marco-MiniLM-L6-v2"),
    "gpt2": (optimum.ORTModelForCausalLM, "distilbert/distilgpt2"),
    "t5": (optimum.ORTModelForSeq2SeqLM, "google-t5/t5-small"),
    "whisper": (optimum.ORTModelForSpeechSeq2Seq, "openai/whisper-tiny"),
    "resnet": (optimum.ORTModelForImageClassification, "microsoft/resnet-50"),
}
_GREEDY = {"max_new_tokens": 12, "do_sample": False}


def exported(folder: Path, name: str) -> Path:
    """The folder of one of `_MODELS`, which optimum exports the first time."""
    kind, source = _MODELS[name]
    if not (target := folder / name).exists():
        draft = tempfile.mkdtemp(dir=folder)
        kind.from_pretrained(source, export=True).save_pretrained(draft)
        AutoProcessor.from_pretrained(source).save_pretrained(draft)
        Path(draft).rename(target)
    return target


def _opened(kind: Any, path: Path) -> Iterator[tuple[str, Any]]:
    for label, bound in (("plain", False), ("bound", True)):
        yield label, kind.from_pretrained(path, use_io_binding=bound)


def _tokens(path: Path, *texts: list[str]) -> Any:
    return AutoTokenizer.from_pretrained(path)(*texts, padding=True, return_tensors="pt")


def encoders(folder: Path) -> Results:
    path = minilm(folder)
    for label, model in _opened(optimum.ORTModelForFeatureExtraction, path):
        yield f"states, {label}", model(**_tokens(path, TEXTS)).last_hidden_state.numpy()
    path = exported(folder, "ranker")
    for label, model in _opened(optimum.ORTModelForSequenceClassification, path):
        yield f"scores, {label}", model(**_tokens(path, [QUERY] * len(TEXTS), TEXTS)).logits.numpy()


def images(folder: Path) -> Results:
    pixels = torch.randn(2, 3, 224, 224, generator=torch.Generator().manual_seed(0))
    for label, model in _opened(optimum.ORTModelForImageClassification, exported(folder, "resnet")):
        yield f"logits, {label}", model(pixel_values=pixels).logits.numpy()


def _generated(folder: Path, name: str, inputs: Any, **settings: Any) -> Results:
    path = exported(folder, name)
    tokenizer = AutoTokenizer.from_pretrained(path)
    for label, model in _opened(_MODELS[name][0], path):
        for beams in (1, 2):
            tokens = model.generate(**inputs, **_GREEDY, **settings, num_beams=beams)
            yield f"{beams} beams, {label}", tokenizer.decode(tokens[0], skip_special_tokens=True)


def causal(folder: Path) -> Results:
    path = exported(folder, "gpt2")
    inputs = AutoTokenizer.from_pretrained(path)(TEXTS[1], return_tensors="pt")
    yield from _generated(folder, "gpt2", inputs, no_repeat_ngram_size=2)
    for label, model in _opened(optimum.ORTModelForCausalLM, path):
        yield f"logits, {label}", model(**inputs).logits.numpy()


def seq2seq(folder: Path) -> Results:
    texts = [f"translate English to German: {text}" for text in TEXTS[1:3]]
    yield from _generated(folder, "t5", _tokens(exported(folder, "t5"), texts))


def speech(folder: Path) -> Results:
    from .speech import recording

    extractor = AutoFeatureExtractor.from_pretrained(exported(folder, "whisper"))
    features = extractor(recording(folder), sampling_rate=16000, return_tensors="pt")
    yield from _generated(folder, "whisper", features, language="en")


def tools(folder: Path) -> Results:
    """The files must be the same bytes, whichever engine has the name `onnxruntime`."""
    path = exported(folder, "ranker")
    inputs = _tokens(path, [QUERY] * len(TEXTS), TEXTS)
    with tempfile.TemporaryDirectory() as made:
        optimum.ORTOptimizer.from_pretrained(path).optimize(OptimizationConfig(2), made)
        optimum.ORTQuantizer.from_pretrained(path).quantize(
            AutoQuantizationConfig.avx2(False), made
        )
        for name in ("model_optimized.onnx", "model_quantized.onnx"):
            yield name, hashlib.sha256(Path(made, name).read_bytes()).hexdigest()
        model = optimum.ORTModelForSequenceClassification.from_pretrained(
            made, file_name="model_optimized.onnx"
        )
        yield "scores", np.asarray(model(**inputs).logits)
