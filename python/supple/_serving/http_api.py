"""The protocol's paths in HTTP."""

import re
from collections.abc import Mapping
from typing import Any

from supple._serving import http_inference, metrics
from supple._serving.http_messages import Receive, Reply, json_reply, parameters_of, parse
from supple._serving.inference import Inference
from supple._serving.limits import Outcome, Refusal, message_of, outcome_of
from supple._serving.service import Service

_MODEL = re.compile(r"/v2/models/([^/]+)(?:/versions/([^/]+))?(|/infer|/ready|/config)")
_LOAD = re.compile(r"/v2/repository/models/([^/]+)/load")
_MOST_LOAD_BYTES = 4096


async def respond(service: Service, scope: Mapping[str, Any], receive: Receive) -> Reply:
    """The arguments are those of an ASGI application."""
    path = scope["path"].removeprefix(scope.get("root_path", "")).removesuffix("/")
    try:
        found = _MODEL.fullmatch(path)
        if found and found[3] == "/infer" and scope["method"] == "POST":
            with Inference(service, found[1], found[2] or "") as inference:
                return await http_inference.infer(inference, dict(scope["headers"]), receive)
        return await _other(service, scope["method"], path, receive)
    except Exception as error:
        outcome = outcome_of(error)
        reply = json_reply({"error": message_of(error)}, outcome.http)
        if outcome is Outcome.UNAVAILABLE:
            reply.headers.append((b"retry-after", b"1"))
        return reply


async def _other(service: Service, method: str, path: str, receive: Receive) -> Reply:
    if method in ("GET", "HEAD") and (found := _MODEL.fullmatch(path)):
        name, version, action = found.groups("")
        match action:
            case "/ready":
                service.model(name, version)
                return _readiness(service.is_ready(name, version), name=name)
            case "/config":
                return json_reply(service.model_config(name, version))
            case "":
                return json_reply(service.model_metadata(name, version))
    match method.replace("HEAD", "GET"), path:
        case "GET", "/v2":
            return json_reply(service.metadata())
        case "GET", "/v2/health/live":
            return json_reply({"live": True})
        case "GET", "/v2/health/ready":
            return _readiness(service.is_ready())
        case "GET", "/metrics":
            return Reply.of(service.metrics.text(), metrics.CONTENT_TYPE.encode())
        case "POST", "/v2/repository/index":
            return json_reply(service.index())
        case "POST", _ if found := _LOAD.fullmatch(path):
            await service.load(found[1], await _load_parameters(receive))
            return json_reply({})
    raise Refusal(
        f"there is no {method} {path or '/'}: a model runs at POST /v2/models/NAME/infer",
        Outcome.NOT_FOUND,
    )


def _readiness(is_ready: bool, **more: str) -> Reply:
    return json_reply({**more, "ready": is_ready}, 200 if is_ready else Outcome.UNAVAILABLE.http)


async def _load_parameters(receive: Receive) -> Mapping[str, Any]:
    body, has_more = b"", True
    while has_more:
        message = await receive()
        has_more = message.get("more_body", False)
        if len(body := body + message.get("body", b"")) > _MOST_LOAD_BYTES:
            raise Refusal("a model is loaded from the server's own file", Outcome.TOO_LARGE)
    return parameters_of(parse(body or b"{}"))
