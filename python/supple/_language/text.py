"""Turns messages into tokens by a folder's chat template, and tokens into text."""

import json
import re
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn

from supple._core import Error
from supple._language.folder import read_json

try:
    import jinja2
    from jinja2.sandbox import ImmutableSandboxedEnvironment
    from tokenizers import Tokenizer
    from tokenizers.decoders import DecodeStream
except ImportError as missing:
    raise Error(f"chat needs the package {missing.name}: pip install 'supple[chat]'") from None

# These tags mark the assistant's words for training, and write nothing.
_GENERATION_TAG = re.compile(r"(\{%-?\s*)(end)?generation(\s*-?%\})")


class ChatFormat:
    def __init__(self, folder: Path) -> None:
        config = read_json(folder / "tokenizer_config.json")
        self._tokenizer, self._literal = (_tokenizer(folder / "tokenizer.json") for _ in range(2))
        self._literal.encode_special_tokens = True
        added = self._tokenizer.get_added_tokens_decoder().values()
        special = sorted((token.content for token in added if token.special), key=len, reverse=True)
        self._special = re.compile("|".join(map(re.escape, special)) or "(?!)")
        self._names = {
            name: value.get("content") if isinstance(value, dict) else value
            for name, value in (read_json(folder / "special_tokens_map.json") | config).items()
            if name.endswith("_token") and isinstance(value, str | dict)
        }
        self._template = _template(folder, config)
        end = self._tokenizer.token_to_id(self._names.get("eos_token") or "")
        self.stop_tokens: list[int] = [] if end is None else [end]

    def encode(self, messages: Sequence[Mapping[str, Any]]) -> list[int]:
        """A message that spells a special token has only that text, and cannot end its turn."""
        mark, spelled = uuid.uuid4().hex, list[str]()

        def hide(found: re.Match[str]) -> str:
            spelled.append(found[0])
            return f"{mark}{len(spelled) - 1}{mark}"

        hidden = _map_text(messages, lambda text: self._special.sub(hide, text))
        try:
            prompt = self._template.render(
                self._names, messages=hidden, add_generation_prompt=True, tools=None
            )
        except (jinja2.TemplateError, TypeError) as error:
            raise Error(f"the model's chat template refuses these messages: {error}") from None
        tokens = []
        for number, part in enumerate(prompt.split(mark)):
            tokenizer = self._literal if number % 2 else self._tokenizer
            text = spelled[int(part)] if number % 2 else part
            tokens += tokenizer.encode(text, add_special_tokens=False).ids
        return tokens

    def decode(self, tokens: Iterable[int]) -> Iterator[str]:
        """Gives the text as soon as its characters are whole."""
        stream = DecodeStream(skip_special_tokens=True)
        return filter(None, (stream.step(self._tokenizer, token) for token in tokens))


def _tokenizer(path: Path) -> Tokenizer:
    try:
        tokenizer = Tokenizer.from_str(path.read_text("utf-8-sig"))
    except Exception as error:  # The library has no error class of its own.
        raise Error(f"cannot read '{path}': {error}") from None
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def _template(folder: Path, config: dict[str, Any]) -> jinja2.Template:
    """It comes with a model, so it runs in Jinja's sandbox."""
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = _to_json
    environment.globals.update(raise_exception=_refuse, strftime_now=_today)
    file = folder / "chat_template.jinja"
    try:
        text = file.read_text("utf-8-sig") if file.exists() else config.get("chat_template")
        if isinstance(text, list):
            text = {each["name"]: each["template"] for each in text}.get("default")
        if not isinstance(text, str):
            raise Error(f"'{folder}' has no chat template, so its model can only generate")
        return environment.from_string(_GENERATION_TAG.sub(_plain_tag, text))
    except (OSError, ValueError, KeyError, jinja2.TemplateError) as error:
        raise Error(f"cannot read the chat template of '{folder}': {error}") from None


def _plain_tag(found: re.Match[str]) -> str:
    return found[1] + ("endif" if found[2] else "if true") + found[3]


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own escapes for HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _refuse(reason: str) -> NoReturn:
    raise jinja2.TemplateError(reason)


def _today(form: str) -> str:
    return datetime.now().strftime(form)


def _map_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, Mapping):
        return {key: _map_text(each, change) for key, each in value.items()}
    return [_map_text(each, change) for each in value] if isinstance(value, Sequence) else value
