"""Exports a tiny decoder of each family with onnxruntime-genai's model builder, at its defaults.

The weights are random. Each export goes to FOLDER/NAME_PRECISION, unless it is there. This runs in
the environment of apps/zoo/environment.yml, with onnxruntime-genai added.
"""

import argparse
import contextlib
import importlib
import io
import os
import sys
import tempfile
import traceback
from pathlib import Path
from typing import Any

import torch
import transformers

Settings = dict[str, Any]

PRECISIONS = ("fp32", "int4")
VOCABULARY = 256
SIZES: Settings = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 128,
    "initializer_range": 0.1,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
}
HEAD: Settings = {"head_dim": 16}
WINDOW: Settings = {
    **HEAD,
    "sliding_window": 8,
    "layer_types": ["sliding_attention", "full_attention"],
}
EXPERTS: Settings = {"num_experts_per_tok": 2, "moe_intermediate_size": 32, "num_experts": 4}
LOCAL_EXPERTS: Settings = {"num_experts_per_tok": 2, "num_local_experts": 4}
LONG_ROPE: Settings = {
    "original_max_position_embeddings": 16,
    "rope_parameters": {
        "rope_type": "longrope",
        "type": "longrope",
        "rope_theta": 1e4,
        "short_factor": [1 + i / 8 for i in range(8)],
        "long_factor": [2.0 + i for i in range(8)],
    },
}
CONVOLUTION: Settings = {"layer_types": ["conv", "full_attention"]}
SECTIONS: Settings = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [4, 2, 2]}
INTERLEAVED: Settings = {**SECTIONS, "mrope_interleaved": True}
LINEAR: Settings = {
    "head_dim": 64,
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "rope_parameters": INTERLEAVED,
}
GEMMA4: Settings = {
    **WINDOW,
    "global_head_dim": 32,
    "num_global_key_value_heads": 1,
    "attention_k_eq_v": True,
    "hidden_size_per_layer_input": 0,
    "allow_global_per_layer_attribute_access": True,
}
VISION: Settings = {
    "vision_config": {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2}
}

# Each family's class in transformers, and the settings of its decoder beside `SIZES`. A model that
# also sees has a third entry, with the settings around the decoder's.
FAMILIES: dict[str, tuple[str, Settings] | tuple[str, Settings, Settings]] = {
    "ernie": ("Ernie4_5ForCausalLM", HEAD),
    "gemma": ("GemmaForCausalLM", HEAD),
    "gemma2": ("Gemma2ForCausalLM", WINDOW),
    "gemma3": ("Gemma3ForCausalLM", WINDOW),
    "gemma4": ("Gemma4UnifiedForConditionalGeneration", GEMMA4, {}),
    "gemma4_moe": (
        "Gemma4ForConditionalGeneration",
        {**GEMMA4, **EXPERTS, "enable_moe_block": True, "top_k_experts": 2},
        {},
    ),
    "gpt_oss": ("GptOssForCausalLM", {**WINDOW, **LOCAL_EXPERTS, "intermediate_size": 64}),
    "granite": ("GraniteForCausalLM", {"residual_multiplier": 0.5, "logits_scaling": 2.0}),
    "granite_moe": (
        "GraniteMoeHybridForCausalLM",
        {
            **LOCAL_EXPERTS,
            "layer_types": ["attention"] * 2,
            "shared_intermediate_size": 64,
            "position_embedding_type": "rope",
        },
    ),
    "hunyuan": ("HunYuanDenseV1ForCausalLM", HEAD),
    "lfm2": ("Lfm2ForCausalLM", CONVOLUTION),
    "lfm2_moe": ("Lfm2MoeForCausalLM", {**CONVOLUTION, **EXPERTS, "num_dense_layers": 1}),
    "llama": ("LlamaForCausalLM", {}),
    "mistral": ("MistralForCausalLM", {"sliding_window": 8}),
    "nemotron": ("NemotronForCausalLM", {"head_dim": 32}),
    "olmo": ("OlmoForCausalLM", {}),
    "phi": ("PhiForCausalLM", {"hidden_size": 128}),
    "phi3": ("Phi3ForCausalLM", {"original_max_position_embeddings": 128}),
    "phi3_long": ("Phi3ForCausalLM", LONG_ROPE),
    "qwen2": ("Qwen2ForCausalLM", {}),
    "qwen2_5_vl": ("Qwen2_5_VLForConditionalGeneration", {"rope_parameters": SECTIONS}, VISION),
    "qwen3": ("Qwen3ForCausalLM", HEAD),
    "qwen3_vl": (
        "Qwen3VLForConditionalGeneration",
        {**HEAD, "rope_parameters": INTERLEAVED},
        VISION,
    ),
    "qwen3_5": ("Qwen3_5ForConditionalGeneration", LINEAR, VISION),
    "qwen3_5_moe": (
        "Qwen3_5MoeForConditionalGeneration",
        {**LINEAR, **EXPERTS, "shared_expert_intermediate_size": 32},
        VISION,
    ),
    # The builder fails on a layer without a rotary embedding.
    "smollm3": ("SmolLM3ForCausalLM", {"no_rope_layers": [1, 1]}),
}


def published_experts(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Random MXFP4 experts, as GPT-OSS is published with. The builder quantizes only those."""
    tensors = {}
    for name, weights in model.named_parameters():
        if name.endswith(("experts.gate_up_proj", "experts.down_proj")):
            experts, inputs, outputs = weights.shape
            shape = (experts, outputs, inputs // 32)
            tensors[f"{name}_blocks"] = torch.randint(256, (*shape, 16), dtype=torch.uint8)
            tensors[f"{name}_scales"] = torch.randint(121, 124, shape, dtype=torch.uint8)
    return tensors


def write_checkpoint(name: str, folder: str) -> None:
    """All parameters get noise, as biases of 0 and scales of 1 would hide mistakes."""
    class_name, decoder, *outer = FAMILIES[name]
    model_class = getattr(transformers, class_name)
    settings = {**outer[0], "text_config": SIZES | decoder} if outer else SIZES | decoder
    torch.manual_seed(0)
    model = model_class(model_class.config_class(**settings))
    for parameter in model.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    added = published_experts(model) if name == "gpt_oss" else {}
    model.save_pretrained(folder, state_dict=model.state_dict() | added)
    words = ["<pad>", "<s>", "</s>", *(f"w{i}" for i in range(3, VOCABULARY))]
    tokenizer = transformers.GPT2Tokenizer(
        vocab={word: i for i, word in enumerate(words)},
        merges=[],
        unk_token=words[0],
        bos_token=words[1],
        eos_token=words[2],
    )
    tokenizer.save_pretrained(folder)


def respell(config: Any) -> None:
    """Gives the builder the settings of Gemma 3 and 4 as earlier versions of transformers did."""
    if config.model_type == "gemma3_text":
        config.rope_local_base_freq = config.rope_parameters["sliding_attention"]["rope_theta"]
        config.rope_parameters = config.rope_parameters["full_attention"]
    elif config.model_type.startswith("gemma4"):
        config.allow_global_per_layer_attribute_access = True
        for key in ("global_head_dim", "num_global_key_value_heads"):
            setattr(config, key, GEMMA4[key])


def export(checkpoint: str, precision: str, folder: Path) -> None:
    builder = importlib.import_module("onnxruntime_genai.models.builder")
    with tempfile.TemporaryDirectory() as cache:
        arguments = (None, checkpoint, str(folder), precision, "cpu", cache)
        options = builder.parse_extra_options(*arguments, ["hf_token=false"])
        respell(options["hf_details"]["hf_config"])
        builder.create_model(*arguments, **options)
        os.makedirs(cache, exist_ok=True)  # The builder removes it.


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: all")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(FAMILIES):
        parser.error(f"there is no family {min(unknown)}; there are {', '.join(FAMILIES)}")
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    failures = 0
    for name in arguments.names or FAMILIES:
        for precision in PRECISIONS:
            folder = arguments.folder / f"{name}_{precision}"
            if (folder / "genai_config.json").exists():
                continue
            log = io.StringIO()
            try:
                with (
                    tempfile.TemporaryDirectory() as checkpoint,
                    contextlib.redirect_stdout(log),
                    contextlib.redirect_stderr(log),
                ):
                    write_checkpoint(name, checkpoint)
                    export(checkpoint, precision, folder)
            except Exception:
                failures += 1
                print(f"{folder.name}: FAILED\n{traceback.format_exc()}", flush=True)
            else:
                print(folder.name, flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
