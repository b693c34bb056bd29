"""Generates text with a decoder."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from supple import _arguments
from supple._arguments import StrPath
from supple._compile import compile
from supple._core import Error
from supple._language.decoder import Decoder
from supple._language.folder import read_folder
from supple._language.sampling import Sampler

if TYPE_CHECKING:
    from supple._language.text import ChatFormat


class LanguageModel:
    """A decoder with its key/value cache, which it keeps for any later prompt that starts alike.

    Any thread may call it, but generations that take turns push each other out of the cache.

    Args:
        folder: As onnxruntime-genai's model builder or Hugging Face's optimum wrote it.
        threads: As for a `VM`.
        file: The ONNX file within the folder, if it is not the usual one.
        device: The number of the CUDA device, with a `target` that has one.
        options: Those of `compile`. With `target="cuda"` the cache stays on the device.
    """

    def __init__(
        self,
        folder: StrPath,
        threads: int | None = None,
        *,
        file: StrPath | None = None,
        device: int = 0,
        **options: Any,
    ) -> None:
        self._folder = read_folder(
            _arguments.path("folder", folder),
            None if file is None else _arguments.path("file", file),
        )
        options["last_position"] = [self._folder.names.get("logits", "logits")]
        exe = compile(self._folder.model, **options)
        self._decoder = Decoder(exe, self._folder, threads, device)

    def generate(
        self,
        ids: Iterable[int],
        *,
        max_tokens: int | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        stop_tokens: Iterable[int] | None = None,
    ) -> Iterator[int]:
        """Yields the ids of the tokens that follow `ids`, each as soon as it is chosen.

        If the folder asks for sampling, its temperature, top-k and top-p are the defaults.
        Otherwise the likeliest token is taken.

        Args:
            ids: The prompt: one sequence, of at least one token.
            max_tokens: The most to yield. It also ends when the model's context is full.
            temperature: Divides the logits. 0 takes the likeliest token.
            top_k: Draws from so many of the likeliest tokens; 0 means all.
            top_p: Draws from the fewest likeliest tokens that hold this share of the probability.
            seed: Makes the draws repeat. By default they use the system's entropy.
            stop_tokens: Each ends the generation, and is not yielded. By default, the folder's.
        """
        tokens = self._ids("ids", ids)
        if not tokens:
            raise Error("ids: the prompt needs at least one token")
        room = (self._folder.context_length or 2**63) - len(tokens)
        if room < 1:
            raise Error(
                f"the prompt has {len(tokens)} tokens, which leaves no room in the model's "
                f"context of {self._folder.context_length}"
            )
        if max_tokens is not None:
            room = min(room, _arguments.integer("max_tokens", max_tokens, 0, 2**63 - 1))
        given = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "seed": seed}
        chosen = {name: value for name, value in given.items() if value is not None}
        sampler = Sampler(**self._folder.sampling | chosen)
        stops = self._folder.stop_tokens
        if stop_tokens is not None:
            stops = self._ids("stop_tokens", stop_tokens)
        return self._continuation(tokens, room, sampler, set(stops))

    def chat(self, messages: Sequence[Mapping[str, Any]], **options: Any) -> Iterator[str]:
        """Yields the text of the assistant's next message, in pieces. It needs `supple[chat]`.

        Args:
            messages: The whole conversation, such as `[{"role": "user", "content": "Hello"}]`.
                Only what follows the last call's tokens is computed.
            options: Those of `generate`.
        """
        is_list = isinstance(messages, Sequence) and len(messages) > 0
        if not is_list or not all(isinstance(one, Mapping) and "role" in one for one in messages):
            raise _arguments.refusal("messages", "a list of dicts with role and content", messages)
        if options.get("stop_tokens") is None:
            options["stop_tokens"] = self._folder.stop_tokens + self._format.stop_tokens
        return self._format.decode(self.generate(self._format.encode(messages), **options))

    @cached_property
    def _format(self) -> "ChatFormat":
        from supple._language.text import ChatFormat

        return ChatFormat(self._folder.path)

    def _ids(self, name: str, given: object) -> list[int]:
        if isinstance(given, str | bytes) or not isinstance(given, Iterable):
            raise _arguments.refusal(name, "a list of token ids", given)
        most = (self._decoder.vocabulary or 2**31) - 1
        return [_arguments.integer(name, each, 0, most) for each in given]

    def _continuation(
        self, tokens: list[int], most: int, sampler: Sampler, stops: set[int]
    ) -> Iterator[int]:
        for _ in range(most):
            token = sampler(self._decoder.logits(tokens))
            if token in stops:
                return
            yield token
            tokens.append(token)
