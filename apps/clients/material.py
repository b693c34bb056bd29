"""The models and texts that both engines get. Models come only from Hugging Face."""

import shutil
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from onnx import numpy_helper

TEXTS = [
    "Where is my parcel?",
    "The train to Berlin leaves at noon.",
    "Whisk the eggs with the sugar, then fold in the flour.",
    "A compiler turns a program into machine code.",
    "Rain is expected in the north on Tuesday, and it will stay cold for the rest of the week.",
]
QUERY = "When does the train leave?"

_MINILM_FILES = (
    "config.json",
    "onnx/model.onnx",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "vocab.txt",
)
_STYLE_HALF = 128
_MOST_PHONEMES = 510


def minilm(folder: Path) -> Path:
    """all-MiniLM-L6-v2, laid out as chromadb's archive is, so that chromadb downloads nothing."""
    target = folder / "minilm" / "onnx"
    target.mkdir(parents=True, exist_ok=True)
    for name in _MINILM_FILES:
        if not (copy := target / Path(name).name).exists():
            shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", name), copy)
    return target


def kokoro_model() -> str:
    return hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")


def kokoro_voices(folder: Path) -> Path:
    """A file with the one voice "average", which is worked out from the model's weights."""
    path = folder / "voices.npz"
    if not path.exists():
        np.savez(path, average=np.tile(_average_style(), (_MOST_PHONEMES, 1, 1)))
    return path


def _average_style() -> NDArray[np.float32]:
    """A random style gives noise. This one gives speech.

    Training adds to a layer's weights what it adds to its bias, times the layer's input. So the
    weights of the layers that read a style, summed by their biases, point to the average style.
    """
    graph = onnx.load(kokoro_model()).graph
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    style = np.zeros(2 * _STYLE_HALF, np.float32)
    for half in (node for node in graph.node if "style" in node.input):
        layers = [node for node in graph.node if half.output[0] in node.input]
        direction = sum(
            numpy_helper.to_array(tensors[bias]) @ numpy_helper.to_array(tensors[weights])
            for _, weights, bias in (layer.input for layer in layers if layer.op_type == "Gemm")
        )
        start = numpy_helper.to_array(tensors[half.input[1]]).item()
        style[start : start + _STYLE_HALF] = direction / np.linalg.norm(direction)
    return style
