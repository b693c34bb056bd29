"""The values that a program would feed an input, as far as its name and type tell."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from supple._made_up.decoders import find_decoder
from supple._made_up.names import mentions, words_of
from supple._types import holds_strings

_SAMPLE_RATE = 16_000
_MOST_SETTINGS = 4
"""An input with no more values than this holds settings, and no signal."""
_LENGTHS = "len length seqlen lengths"

Arrays = Mapping[str, np.ndarray]


def is_mask(name: str) -> bool:
    return mentions(name, "mask")


def is_of_attention(name: str) -> bool:
    """Such a tensor has four axes, and is no image."""
    return mentions(name, "past cache mask key value bias") and not mentions(name, "pixel")


def table_of(port: Mapping[str, Any]) -> int:
    """The rows of the table that a batch of floats indexes, as Keras feeds tokens. Otherwise 0."""
    sizes = port.get("indexes") or [None]
    is_tokens = len(port["shape"] or ()) == 2 and all(isinstance(size, int) for size in sizes)
    return int(min(size or 0 for size in sizes)) if is_tokens else 0


def is_sound(name: str) -> bool:
    return mentions(name, "audio wav wave waveform pcm sample speech signal")


def usual_values(
    report: Mapping[str, Any],
    sizes: Mapping[str, int],
    drawn: Arrays,
    random: np.random.Generator,
) -> dict[str, np.ndarray]:
    """`drawn`, with other values for the inputs whose meaning shows. No row is padded."""
    decoder = find_decoder(report)
    past = decoder.past_size(sizes) if decoder else 0
    total = decoder.total_size(sizes) if decoder else None
    tables = {port["name"]: table_of(port) for port in report["inputs"]}
    inputs = {}
    for name, array in drawn.items():
        if array.dtype.kind in "iu":
            value = _integers(name, array, past, total, report, drawn)
        elif array.dtype.kind == "b":
            value = _flags(name, array, past)
        elif holds_strings(array.dtype):
            value = array
        elif tables[name] and not is_mask(name):
            value = random.integers(0, tables[name], array.shape)
        else:
            value = _floats(name, array, drawn, random)
        inputs[name] = np.array(np.broadcast_to(value, array.shape)).astype(array.dtype)
    return inputs


def _flags(name: str, array: np.ndarray, past: int) -> Any:
    if is_mask(name):
        return not mentions(name, "pad padding")  # Such a mask marks what to leave out.
    return past > 0 if mentions(name, "cache") else array


def _integers(
    name: str,
    array: np.ndarray,
    past: int,
    total: int | None,
    report: Mapping[str, Any],
    drawn: Arrays,
) -> Any:
    if is_mask(name):
        return not mentions(name, "pad padding")
    if mentions(name, "sr rate"):
        return _SAMPLE_RATE
    if mentions(name, "type segment") and array.ndim > 1:
        return 0
    if mentions(name, "position pos"):
        return past + np.arange(array.shape[-1]) if array.ndim else past
    if mentions(name, "sid speaker offset"):
        return 0
    if mentions(name, _LENGTHS) and array.ndim <= 2 and array.shape[1:] in ((), (1,)):
        if total is None or mentions(name, "max min"):
            return _measured(name, report, drawn) or array
        if mentions(name, "past cache"):
            return past
        # GroupQueryAttention's seqlens_k is the last position.
        return total - 1 if mentions(name, "k") else total
    return _image_size(name, array, drawn)


def _floats(name: str, array: np.ndarray, drawn: Arrays, random: np.random.Generator) -> Any:
    if is_mask(name):
        return not mentions(name, "pad padding causal additive")
    if mentions(name, "sr rate") and array.size == 1:
        return _SAMPLE_RATE
    if (size := _image_size(name, array, drawn)) is not array:
        return size
    if array.ndim <= 2 and array.size <= _MOST_SETTINGS:
        if mentions(name, "iou noise"):
            return 0.5
        if mentions(name, "threshold thresh thres conf confidence"):
            return 0.25
        if array.ndim <= 1 or mentions(name, "scale factor ratio speed temperature"):
            return 1
    if is_sound(name) and array.ndim <= 3:
        return random.standard_normal(array.shape) / 10
    return array


def _is_image(name: str, array: np.ndarray) -> bool:
    if array.ndim != 4 or is_of_attention(name):
        return False
    return bool({array.shape[1], array.shape[3]} & {1, 3})


def _image_size(name: str, array: np.ndarray, drawn: Arrays) -> Any:
    """A detector's input for the height and width of its image. Otherwise `array`."""
    image = next((each for other, each in drawn.items() if _is_image(other, each)), None)
    if image is None or array.shape[-1:] != (2,) or not mentions(name, "size shape hw"):
        return array
    return image.shape[2:] if image.shape[1] in (1, 3) else image.shape[1:3]


def _measured(name: str, report: Mapping[str, Any], drawn: Arrays) -> int:
    """The longest axis of the input that is named most like `name`. A dynamic one comes first."""
    axes = [
        (len(words_of(name) & words_of(port["name"])), isinstance(formula, str), size)
        for port in report["inputs"]
        if port["name"] in drawn and not mentions(port["name"], _LENGTHS)
        for formula, size in [*zip(port["shape"] or (), drawn[port["name"]].shape, strict=False)][
            1:
        ]
    ]
    return int(max(axes, default=(0, False, 0))[2])
