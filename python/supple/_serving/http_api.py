"""The protocol's paths in HTTP."""

import asyncio
import re
from collections.abc import Mapping
from typing import Any

from supple._serving import http_inference, metrics
from supple._serving.http_messages import Reply, Request, json_reply, parameters_of, parse
from supple._serving.inference import Inference
from supple._serving.limits import Outcome, Refusal, message_of, outcome_of
from supple._serving.service import Service

_MODEL = re.compile(r"/v2/models/([^/]+)(?:/versions/([^/]+))?(|/infer|/ready|/config)")
_LOAD = re.compile(r"/v2/repository/models/([^/]+)/load")
_MOST_LOAD_BYTES = 4096


async def respond(service: Service, request: Request) -> Reply:
    path = request.path.removesuffix("/")
    try:
        found = _MODEL.fullmatch(path)
        if found and found[3] == "/infer" and request.method == "POST":
            with Inference(service, found[1], found[2] or "") as inference:
                return await http_inference.infer(inference, request)
        return await _other(service, path, request)
    except Exception as error:
        outcome = outcome_of(error)
        reply = json_reply({"error": message_of(error)}, outcome.http)
        if outcome is Outcome.UNAVAILABLE:
            reply.headers["Retry-After"] = "1"
        return reply


async def _other(service: Service, path: str, request: Request) -> Reply:
    method = request.method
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
            return Reply(200, {"Content-Type": metrics.CONTENT_TYPE}, service.metrics.text())
        case "POST", "/v2/repository/index":
            return json_reply(service.index())
        case "POST", _ if found := _LOAD.fullmatch(path):
            await service.load(found[1], await _load_parameters(request, service.limits.seconds))
            return json_reply({})
    raise Refusal(
        f"there is no {method} {path or '/'}: a model runs at POST /v2/models/NAME/infer",
        Outcome.NOT_FOUND,
    )


def _readiness(is_ready: bool, **more: str) -> Reply:
    return json_reply({**more, "ready": is_ready}, 200 if is_ready else Outcome.UNAVAILABLE.http)


async def _load_parameters(request: Request, seconds: float) -> Mapping[str, Any]:
    body = b""
    try:
        async with asyncio.timeout(seconds):
            while chunk := await request.read():
                if len(body := body + chunk) > _MOST_LOAD_BYTES:
                    raise Refusal("a model is loaded from the server's own file", Outcome.TOO_LARGE)
    except TimeoutError:
        raise Refusal(f"the body has not come within {seconds:g} s", Outcome.TIMEOUT) from None
    return parameters_of(parse(body or b"{}"))
