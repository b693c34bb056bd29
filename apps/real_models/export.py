"""Exports pretrained models of the Hugging Face hub to FOLDER/NAME.onnx, unless they are there.

It runs in the environment of apps/zoo/environment.yml, which has PyTorch.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
import transformers

BATCH = {0: "batch"}
IMAGE = {0: "batch", 2: "height", 3: "width"}


@dataclass(frozen=True)
class Recipe:
    model: torch.nn.Module
    inputs: dict[str, tuple[torch.Tensor, dict[int, str]]]
    """An example of each, and its dynamic axes."""
    outputs: list[str]
    dynamo: bool = False


class Positional(torch.nn.Module):  # type: ignore[misc]
    """Takes and returns plain tensors, as the exporters require."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self.model = recipe.model
        self.inputs = list(recipe.inputs)
        self.outputs = recipe.outputs

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        result = self.model(**dict(zip(self.inputs, inputs, strict=True)))
        return tuple(result[name] for name in self.outputs)


def tokens(length: int, axis: str) -> tuple[torch.Tensor, dict[int, str]]:
    return torch.randint(5, 1000, (2, length)), {0: "batch", 1: axis}


def padding_mask(length: int, axis: str) -> tuple[torch.Tensor, dict[int, str]]:
    """It hides a token, so that tracing cannot take the path that ignores the mask."""
    mask = torch.ones(2, length, dtype=torch.int64)
    mask[1, -1] = 0
    return mask, {0: "batch", 1: axis}


def smollm2() -> Recipe:
    model = transformers.AutoModelForCausalLM.from_pretrained(
        "HuggingFaceTB/SmolLM2-135M-Instruct", dtype=torch.float32, use_cache=False
    )
    inputs = {"input_ids": tokens(7, "length"), "attention_mask": padding_mask(7, "length")}
    return Recipe(model, inputs, ["logits"])


class Cached(torch.nn.Module):  # type: ignore[misc]
    """A decoder whose key/value cache is plain inputs and outputs."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, **inputs: torch.Tensor) -> dict[str, torch.Tensor]:
        cache = transformers.DynamicCache()
        for i in range(self.model.config.num_hidden_layers):
            cache.update(inputs.pop(f"past.{i}.key"), inputs.pop(f"past.{i}.value"), i)
        outputs = {"logits": self.model(**inputs, past_key_values=cache, use_cache=True).logits}
        for i, layer in enumerate(cache.layers):
            outputs |= {f"present.{i}.key": layer.keys, f"present.{i}.value": layer.values}
        return outputs


def gpt2() -> Recipe:
    model = transformers.AutoModelForCausalLM.from_pretrained("openai-community/gpt2")
    config = model.config
    cache = [f"{i}.{part}" for i in range(config.n_layer) for part in ("key", "value")]
    shape = (2, config.n_head, 6, config.n_embd // config.n_head)
    inputs = {
        "input_ids": tokens(4, "length"),
        "attention_mask": padding_mask(10, "total_length"),
        "position_ids": tokens(4, "length"),
    } | {f"past.{name}": (torch.randn(shape), BATCH | {2: "past_length"}) for name in cache}
    return Recipe(Cached(model), inputs, ["logits", *(f"present.{name}" for name in cache)])


def t5() -> Recipe:
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(
        "google-t5/t5-small", use_cache=False
    )
    inputs = {
        "input_ids": tokens(7, "source"),
        "attention_mask": padding_mask(7, "source"),
        "decoder_input_ids": tokens(5, "target"),
    }
    return Recipe(model, inputs, ["logits"])


def whisper() -> Recipe:
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(
        "openai/whisper-tiny", use_cache=False
    )
    inputs = {
        "input_features": (torch.randn(2, 80, 3000), BATCH),
        "decoder_input_ids": tokens(5, "target"),
        "decoder_attention_mask": padding_mask(5, "target"),
    }
    return Recipe(model, inputs, ["logits"])


def wav2vec2() -> Recipe:
    model = transformers.AutoModelForCTC.from_pretrained("facebook/wav2vec2-base-960h")
    inputs = {"input_values": (torch.randn(2, 4000), {0: "batch", 1: "samples"})}
    return Recipe(model, inputs, ["logits"])


def dinov2() -> Recipe:
    model = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
    inputs = {"pixel_values": (torch.randn(2, 3, 70, 98), IMAGE)}
    return Recipe(model, inputs, ["last_hidden_state", "pooler_output"], dynamo=True)


def detr() -> Recipe:
    model = transformers.AutoModelForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    inputs = {"pixel_values": (torch.randn(2, 3, 96, 160), IMAGE)}
    return Recipe(model, inputs, ["logits", "pred_boxes"])


RECIPES: dict[str, Callable[[], Recipe]] = {
    recipe.__name__: recipe for recipe in (t5, whisper, wav2vec2, detr, smollm2, dinov2, gpt2)
}


def export(recipe: Recipe, path: Path) -> None:
    examples, axes = zip(*recipe.inputs.values(), strict=True)
    dynamic = (
        {"dynamic_shapes": (axes,), "external_data": False}
        if recipe.dynamo
        else {"dynamic_axes": dict(zip(recipe.inputs, axes, strict=True)), "opset_version": 17}
    )
    draft = path.with_suffix(".draft")
    with torch.no_grad():
        torch.onnx.export(
            Positional(recipe).eval(),
            examples,
            draft,
            input_names=list(recipe.inputs),
            output_names=recipe.outputs,
            dynamo=recipe.dynamo,
            **dynamic,
        )
    draft.rename(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: {' '.join(RECIPES)}")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in RECIPES]:
        parser.error(f"unknown model: {', '.join(unknown)}")
    args.folder.mkdir(parents=True, exist_ok=True)
    for name in args.names or RECIPES:
        if not (path := args.folder / f"{name}.onnx").exists():
            print(f"exporting {name}", flush=True)
            export(RECIPES[name](), path)


if __name__ == "__main__":
    main()
