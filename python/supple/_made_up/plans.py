"""The sizes to try for a realistic run, in their order."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from supple._made_up.decoders import find_decoder
from supple._made_up.fitting import fit
from supple._made_up.trial_sizes import names_one_size
from supple._made_up.usual_sizes import SIZES, UNSCALED, Kind, kinds_of
from supple._report.sizes import input_dims

_OTHER_SIDES = (224, 256, 384, 512)
"""For a model that takes images of one size only, though it does not declare that."""
_SIDES = (Kind.CROP, Kind.SCENE)
_MOST_DISTORTION = 1.25
_HALVINGS = 10

Sizes = dict[str, int]


@dataclass(frozen=True)
class Plan:
    """One set of inputs."""

    exact: Sizes
    wishes: Sizes
    """For the other dims, where they are not the usual ones."""
    purpose: str = ""


def plans_for(report: Mapping[str, Any], exact: Sizes, is_asked: bool) -> list[Plan]:
    """One, or for a decoder whose sizes nobody has asked for, two: it has two kinds of run."""
    exact = _with_namesakes(report, exact)
    decoder = find_decoder(report)
    if decoder is None:
        return [Plan(exact, {})]
    if past := [exact[name] for name in decoder.past if name in exact]:
        wishes = dict.fromkeys(decoder.past, past[0])
        return [Plan(exact, wishes | ({decoder.new: 1} if decoder.new and past[0] else {}))]
    step = Plan(exact, {decoder.new: 1} if decoder.new else {}, "the next token")
    if decoder.new is None:
        return [step]
    prompt = Plan(exact, dict.fromkeys(decoder.past, 0), "a prompt")
    if not is_asked:
        return [prompt, step]
    if total := next((exact[name] for name in decoder.totals if name in exact), None):
        past_size = max(total - exact.get(decoder.new, total), 0)
        return [Plan(exact, {decoder.new: total} | dict.fromkeys(decoder.past, past_size))]
    return [Plan(exact, prompt.wishes)]


def _with_namesakes(report: Mapping[str, Any], exact: Sizes) -> Sizes:
    """Dims that the model names alike get one size, though no check may ask for that."""
    named = [(dim["name"], axis["name"]) for dim in input_dims(report) for axis in dim["axes"]]
    by_name = {name: exact[dim] for dim, name in named if name and dim in exact}
    shared = {name for name in by_name if names_one_size(report, name)}
    return {dim: by_name[name] for dim, name in named if name in shared} | exact


def sizes_for(report: Mapping[str, Any], plan: Plan) -> list[Sizes]:
    """The realistic sizes, and then ever smaller ones. There is at least one set.

    If none meets the model's checks, it is the wish itself, so that a run says what is wrong.
    """
    kinds = kinds_of(report)
    decoder = find_decoder(report)

    def wishes(halvings: int, side: int | None = None) -> Sizes:
        sizes = {}
        for name, kind in kinds.items():
            size = side if side and kind in _SIDES else SIZES[kind]
            if decoder and name in (*decoder.past, decoder.new):
                size = SIZES[Kind.TOKENS]
            sizes[name] = size if kind in UNSCALED else max(size >> halvings, 1)
        sizes |= _with_namesakes(report, plan.wishes) | plan.exact
        return (decoder.with_totals(sizes) if decoder else sizes) | plan.exact

    def fitting() -> Iterator[tuple[bool, Sizes]]:
        ladder = [wishes(halvings) for halvings in range(_HALVINGS)]
        others = [wishes(0, side) for side in _OTHER_SIDES]
        tried: list[Sizes] = []
        for wish in (*ladder[:2], others[0], *ladder[2:], *others[1:]):
            if wish in tried:
                continue
            tried.append(wish)
            sizes = fit(report, wish, plan.exact)
            if sizes and decoder and (moved := decoder.with_totals(sizes) | plan.exact) != sizes:
                sizes = fit(report, moved, plan.exact)
            if sizes is not None:
                sides = [
                    size
                    for name, size in sizes.items()
                    if kinds[name] in _SIDES and name not in plan.exact
                ]
                yield max(sides, default=1) > _MOST_DISTORTION * min(sides, default=1), sizes

    found: list[Sizes] = []
    for _, sizes in sorted(fitting(), key=lambda each: each[0]):  # Distorted images come last.
        if sizes not in found:
            found.append(sizes)
    return found or [wishes(0)]
