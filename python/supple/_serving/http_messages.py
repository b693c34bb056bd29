"""A request, its JSON, and the reply to it."""

import json
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple

from supple._serving.limits import Refusal
from supple._serving.service import check_parameters

_KINDS = {dict: "an object", list: "a list", str: "a string", int: "an integer", bool: "a boolean"}


class Request(NamedTuple):
    """What any library for HTTP gives."""

    method: str
    path: str
    headers: Mapping[str, str]
    """In any case of letters."""
    read: Callable[[], Awaitable[bytes]]
    """Gives the next piece of the body, and nothing at its end."""


class Reply(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes


def json_reply(content: object, status: int = 200) -> Reply:
    return Reply(status, {"Content-Type": "application/json"}, json.dumps(content).encode())


def parse(text: bytes) -> dict[str, Any]:
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Refusal(f"the request is not JSON: {error}") from None
    if not isinstance(fields, dict):
        raise Refusal("the request must be a JSON object")
    return fields


def field(fields: Mapping[str, Any], name: str, kind: type, default: Any = None) -> Any:
    """Many clients write null for what they leave out."""
    if (value := fields.get(name)) is None:
        return default
    if type(value) is not kind:
        raise Refusal(f'"{name}" must be {_KINDS[kind]}')
    return value


def objects(fields: Mapping[str, Any], name: str) -> list[dict[str, Any]]:
    items: list[Any] = field(fields, name, list, [])
    if not {*map(type, items)} <= {dict}:
        raise Refusal(f'"{name}" must be a list of objects')
    return items


def parameters_of(fields: Mapping[str, Any]) -> Mapping[str, Any]:
    parameters: dict[str, Any] = field(fields, "parameters", dict, {})
    check_parameters(parameters)
    return parameters
