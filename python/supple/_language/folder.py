"""What a folder of onnxruntime-genai's builder, or of optimum, says about its model."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from supple._core import Error
from supple._text import listed

_USUAL_FILES = ("model.onnx", "decoder_model_merged.onnx")


@dataclass(frozen=True)
class Folder:
    path: Path
    model: Path
    context_length: int | None
    stop_tokens: list[int]
    sampling: dict[str, Any]
    """Its `temperature`, `top_k` and `top_p`, if it asks for sampling."""
    head_size: int | None
    sliding_length: int | None = None
    names: dict[str, str] = field(default_factory=dict)
    """Of the inputs and outputs that do not have their usual ones."""


def read_folder(path: Path, file: Path | None) -> Folder:
    if not path.is_dir():
        raise Error(f"'{path}' is not a folder")
    if (path / "genai_config.json").exists():
        name, read = "genai_config.json", _from_builder
    elif (path / "config.json").exists():
        name, read = "config.json", _from_optimum
    else:
        raise Error(f"'{path}' holds no language model: it lacks genai_config.json and config.json")
    try:
        return read(path, read_json(path / name), file)
    except KeyError as key:
        raise Error(f"'{path / name}' lacks the field {key}") from None
    except (AttributeError, TypeError, ValueError) as error:
        raise Error(f"'{path / name}' has a field of the wrong type: {error}") from None


def read_json(path: Path) -> dict[str, Any]:
    """Empty if there is no such file."""
    try:
        content = json.loads(path.read_bytes()) if path.exists() else {}
    except (OSError, ValueError) as error:
        raise Error(f"cannot read '{path}': {error}") from None
    if not isinstance(content, dict):
        raise Error(f"cannot read '{path}': it must hold a JSON object")
    return content


def _from_builder(path: Path, config: dict[str, Any], file: Path | None) -> Folder:
    model = config["model"]
    decoder = model["decoder"]
    window = decoder.get("sliding_window")
    return Folder(
        path,
        path / (file or decoder["filename"]),
        _whole("context_length", model["context_length"]),
        _tokens(model.get("eos_token_id")),
        _sampling(config.get("search", {})),
        _number(decoder, "head_size"),
        _sliding_length(window) if window else None,
        decoder.get("inputs", {}) | decoder.get("outputs", {}),
    )


def _from_optimum(path: Path, config: dict[str, Any], file: Path | None) -> Folder:
    config |= config.get("text_config") or {}
    generation = read_json(path / "generation_config.json")
    return Folder(
        path,
        path / file if file else _find_model(path),
        _number(config, "max_position_embeddings") or _number(config, "n_positions"),
        _tokens(generation.get("eos_token_id", config.get("eos_token_id"))),
        _sampling(generation),
        _number(config, "head_dim"),
    )


def _find_model(path: Path) -> Path:
    found = sorted([*path.glob("*.onnx"), *path.glob("onnx/*.onnx")])
    usual = [each for name in _USUAL_FILES for each in found if each.name == name]
    if usual or len(found) == 1:
        return (usual or found)[0]
    if not found:
        raise Error(f"'{path}' has no ONNX file: export the model first")
    names = [str(each.relative_to(path)) for each in found]
    raise Error(f"'{path}' has several ONNX files, so name one as the file: {listed(names, 8)}")


def _whole(name: str, value: Any) -> int:
    try:
        return int(value)
    except (OverflowError, TypeError, ValueError):
        raise TypeError(f"{name} must be a whole number, and is {json.dumps(value)}") from None


def _number(fields: dict[str, Any], name: str) -> int | None:
    return None if fields.get(name) is None else _whole(name, fields[name])


def _sliding_length(window: dict[str, Any]) -> int:
    return _whole("window_size", window["window_size"]) + (_number(window, "cache_slack") or 0)


def _tokens(value: Any) -> list[int]:
    tokens = [] if value is None else value if isinstance(value, list) else [value]
    return [_whole("eos_token_id", token) for token in tokens]


def _sampling(settings: dict[str, Any]) -> dict[str, Any]:
    if not settings.get("do_sample"):
        return {}
    given = {name: settings.get(name) for name in ("temperature", "top_k", "top_p")}
    return {"temperature": 1.0} | {name: value for name, value in given.items() if value}
