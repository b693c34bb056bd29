"""Scenarios that embed, translate and continue text."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from apps.benchmark import minilm

from .material import SENTENCES
from .runner import Results


def minilm_quantized(folder: Path) -> Results:
    return _embeddings(Path(hf_hub_download(minilm.REPOSITORY, "onnx/model_quantized.onnx")))


def minilm_float16(folder: Path) -> Results:
    """Not the hub's file, but a twin that ONNX Runtime's converter makes of the float32 model."""
    path = folder / "minilm_float16.onnx"
    if not path.exists():
        from onnxruntime.transformers.onnx_model import OnnxModel

        model = OnnxModel(onnx.load(minilm.fetch()[0]))
        model.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
        onnx.save(model.model, path)
    return _embeddings(path)


def _embeddings(model: Path) -> Results:
    """Each sentence's embedding is the mean of its tokens' states."""
    # With that fusion, ONNX Runtime fails to load the float16 model.
    session = onnxruntime.InferenceSession(model, disabled_optimizers=["SimplifiedLayerNormFusion"])
    _, tokenizer = minilm.fetch()
    embeddings = []
    for batch in minilm.BATCHES:
        feed = minilm.encode(tokenizer, batch)
        (states,) = session.run(None, feed)
        sums = (states * feed["attention_mask"][..., None]).sum(axis=1)
        embeddings.append(sums / np.linalg.norm(sums, axis=1, keepdims=True))
        yield f"batch of {len(batch)}", embeddings[-1]
    rows = np.vstack(embeddings)
    yield "nearest sentences", str((rows @ rows.T - np.eye(len(rows))).argmax(axis=1))


def t5(folder: Path) -> Results:
    """Translates padded batches greedily, so that the target grows from one token."""
    session = onnxruntime.InferenceSession(folder / "t5.onnx")
    tokenizer = Tokenizer.from_file(hf_hub_download("google-t5/t5-small", "tokenizer.json"))
    tokenizer.enable_padding()
    for batch in (SENTENCES[1:2], SENTENCES[:3]):
        sources = tokenizer.encode_batch([f"translate English to German: {each}" for each in batch])
        feed = {
            "input_ids": [each.ids for each in sources],
            "attention_mask": [each.attention_mask for each in sources],
        }
        target = np.zeros((len(batch), 1), np.int64)
        for step in range(10):
            (logits,) = session.run(None, feed | {"decoder_input_ids": target})
            target = np.column_stack([target, logits[:, -1].argmax(axis=1)])
            yield f"batch of {len(batch)}, step {step}", logits
        yield f"batch of {len(batch)}: text", tokenizer.decode(target[-1])


def smollm2(folder: Path) -> Results:
    """Continues batches that are padded on the left."""
    session = onnxruntime.InferenceSession(folder / "smollm2.onnx")
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    tokenizer = Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
    tokenizer.enable_padding(direction="left")
    for batch in (["Once"], [SENTENCES[2], "The capital of France is"]):
        prompts = tokenizer.encode_batch(batch)
        tokens = np.array([each.ids for each in prompts])
        mask = np.array([each.attention_mask for each in prompts])
        for step in range(5):
            (logits,) = session.run(None, {"input_ids": tokens, "attention_mask": mask})
            yield f"batch of {len(batch)}, step {step}", logits
            tokens = np.column_stack([tokens, logits[:, -1].argmax(axis=1)])
            mask = np.pad(mask, ((0, 0), (0, 1)), constant_values=1)
        yield f"batch of {len(batch)}: text", tokenizer.decode(tokens[-1])
