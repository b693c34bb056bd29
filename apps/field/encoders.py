"""Pretrained encoders of text and of speech. A batch of texts is padded to its longest one."""

import shutil
from pathlib import Path

import torch
import transformers
from huggingface_hub import hf_hub_download

from .layout import ORIGINAL, Inputs, export, write_inputs
from .texts import paragraphs

RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
EMBEDDER = "Xenova/all-MiniLM-L6-v2"
BATCH_SIZES = (4, 16, 32)


class OneOutput(torch.nn.Module):  # type: ignore[misc]
    """Returns one field of a transformers model's result."""

    def __init__(self, model: torch.nn.Module, name: str) -> None:
        super().__init__()
        self.model, self.name = model, name

    def forward(self, x: torch.Tensor, *masks: torch.Tensor) -> torch.Tensor:
        named = dict(zip(("attention_mask", "token_type_ids"), masks, strict=False))
        return getattr(self.model(x, **named), self.name)


def write(root: Path) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(RERANKER)
    texts = paragraphs()

    def batch(*columns: list[str]) -> Inputs:
        ids = tokenizer(
            *columns, padding=True, truncation=True, max_length=256, return_tensors="np"
        )
        return {key: ids[key] for key in ("input_ids", "attention_mask", "token_type_ids")}

    reranker = transformers.AutoModelForSequenceClassification.from_pretrained(RERANKER)
    pairs = [batch(n * ["How do I catch an exception?"], texts[:n]) for n in BATCH_SIZES]
    export(root / "reranker", OneOutput(reranker, "logits"), pairs, {0: "batch", 1: "length"})

    sentences = [batch(texts[:n]) for n in BATCH_SIZES]
    embedder = hf_hub_download(EMBEDDER, "onnx/model.onnx")
    quantized = hf_hub_download(EMBEDDER, "onnx/model_quantized.onnx")
    shutil.copyfile(embedder, write_inputs(root / "minilm", sentences))
    shutil.copyfile(quantized, write_inputs(root / "minilm_int8", sentences))
    shutil.copyfile(embedder, root / "minilm_int8" / ORIGINAL)

    whisper = transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    spectra = [{"x": (torch.randn(n, 80, 3000) / 2).numpy()} for n in (1, 2, 1)]
    export(root / "whisper_encoder", OneOutput(whisper, "last_hidden_state"), spectra, {0: "batch"})
