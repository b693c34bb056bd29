"""The sizes at which a model is likely to be used, from its dims' names and its inputs' layouts."""

from collections.abc import Mapping
from enum import Enum, auto
from typing import Any

from supple._made_up.meanings import is_of_attention, is_sound, table_of
from supple._made_up.names import mentions, words_of
from supple._made_up.trial_sizes import names_one_size
from supple._report.formulas import Formulas
from supple._report.sizes import input_dims


class Kind(Enum):
    BATCH = auto()
    CHANNELS = auto()
    CROP = auto()
    """A side of an image that is classified as a whole."""
    SCENE = auto()
    """A side of an image in which things are found, or whose pixels get results."""
    LINE_HEIGHT = auto()
    LINE_WIDTH = auto()
    FEATURE_MAP = auto()
    CLIP_FRAMES = auto()
    CLIP_SIDE = auto()
    TOKENS = auto()
    SPEECH_FRAMES = auto()
    SAMPLES = auto()
    CHUNK = auto()
    """The samples that a model with a state takes at once."""


SIZES = {
    Kind.BATCH: 1,
    Kind.CHANNELS: 3,
    Kind.CROP: 224,
    Kind.SCENE: 640,
    Kind.LINE_HEIGHT: 32,
    Kind.LINE_WIDTH: 320,
    Kind.FEATURE_MAP: 32,
    Kind.CLIP_FRAMES: 16,
    Kind.CLIP_SIDE: 112,
    Kind.TOKENS: 128,
    Kind.SPEECH_FRAMES: 512,
    Kind.SAMPLES: 65_536,
    Kind.CHUNK: 512,
}
UNSCALED = {Kind.BATCH, Kind.CHANNELS, Kind.LINE_HEIGHT}
"""What keeps its size where the others shrink."""

_MEL_BANDS = (40, 64, 80, 128)
_MOST_COLOURS = 4
_MOST_LAYERS = 16
_ITEMS = "seq sequence len length time frame step token sample node edge point track box query"

Report = Mapping[str, Any]


def kinds_of(report: Report) -> dict[str, Kind]:
    """By the dim's name. Dims that the model names alike are of one kind."""
    ports = {port["name"]: port for port in report["inputs"]}
    shaping = _dims_that_shape_outputs(report)
    has_named_batch = any(mentions(dim["name"], "batch") for dim in input_dims(report))
    kinds: dict[str, Kind] = {}
    by_name: dict[str, Kind] = {}
    for dim in input_dims(report):
        # The input of the highest rank says most.
        axis = max(dim["axes"], key=lambda each: len(ports[each["input"]]["shape"] or ()))
        port, name = ports[axis["input"]], dim["name"]
        if (
            mentions(name, "batch bs")
            or (
                axis["axis"] == 0
                and len(port["shape"] or ()) > 1
                and not (has_named_batch or mentions(name, _ITEMS))
            )
            or _is_state(port)
            and axis["axis"] == 1
        ):
            kind = Kind.BATCH
        elif mentions(name, "channel"):
            kind = Kind.CHANNELS
        else:
            kind = _by_layout(port, axis["axis"], name, shaping)
        if kind == Kind.SAMPLES and any(map(_is_state, ports.values())):
            kind = Kind.CHUNK
        if axis["name"] and names_one_size(report, axis["name"]):
            kind = by_name.setdefault(axis["name"], kind)
        kinds[name] = kind
    return kinds


def _is_state(port: Report) -> bool:
    """That of a recurrence, as [layers, batch, features]."""
    shape = port["shape"] or []
    is_named = bool(
        words_of(port["name"]) & {"state", "h", "c", "hn", "cn", "cell"}
    ) and not mentions(port["name"], "last encoder")
    return is_named and len(shape) == 3 and isinstance(shape[0], int) and shape[0] <= _MOST_LAYERS


def _by_layout(port: Report, axis: int, name: str, shaping: set[str] | None) -> Kind:
    shape = port["shape"] or [name]
    is_float = "float" in port["type"].partition("[")[0]
    is_picture = (is_float or port["type"].startswith("uint8")) and not is_of_attention(
        port["name"]
    )
    colours = [size for size in (shape[0], shape[-1]) if size in (1, 3)]
    if is_picture and len(shape) == 3 and 3 in colours and mentions(port["name"], "image img"):
        return _side(shape, axis, shaping)
    if is_picture and len(shape) == 4 and axis > 0:
        return _side(shape[1:], axis - 1, shaping)
    if is_picture and len(shape) == 5 and axis > 0:
        is_time = mentions(name, "frame time depth t") or axis < 3
        return Kind.CLIP_FRAMES if is_time else Kind.CLIP_SIDE
    if not is_float or table_of(port):
        return Kind.TOKENS
    fixed = [size for size in shape[1:] if isinstance(size, int) and size > 2]
    if not fixed and axis == len(shape) - 1:
        is_signal = len(shape) > 1 or is_sound(port["name"]) or is_sound(name)
        return Kind.SAMPLES if is_signal else Kind.TOKENS
    is_speech = mentions(name, "frame") or any(size in _MEL_BANDS for size in fixed)
    return Kind.SPEECH_FRAMES if is_speech and len(shape) == 3 else Kind.TOKENS


def _side(image: list[str | int], axis: int, shaping: set[str] | None) -> Kind:
    """`image` has three axes, with the channels first or last."""
    first, _, last = image
    is_last = isinstance(last, int) and (last <= _MOST_COLOURS or isinstance(first, str))
    channels, (height, width) = (last, image[:2]) if is_last else (first, image[1:])
    if axis == (2 if is_last else 0):
        return Kind.CHANNELS
    if isinstance(channels, int) and channels > _MOST_COLOURS:
        return Kind.FEATURE_MAP
    if isinstance(height, int):
        return Kind.LINE_WIDTH
    if shaping is None or height in shaping:
        return Kind.SCENE
    if width in shaping:
        return Kind.LINE_WIDTH if image[axis] == width else Kind.LINE_HEIGHT
    return Kind.CROP


def _dims_that_shape_outputs(report: Report) -> set[str] | None:
    """None if data decides the size of an output, as a detector's does."""
    formulas = Formulas(report)
    sizes = [size for port in report["outputs"] for size in port["shape"] or () if size]
    used = {name for size in sizes for name in formulas.dims_in(size)}
    return used if used <= {dim["name"] for dim in input_dims(report)} else None
