"""Models for the server's tests, and ways to talk to a server."""

import http.client
import json
import re
import time
from contextlib import closing, contextmanager

import numpy as np
import onnx
from tritonclient.utils import triton_to_np_dtype

from apps.benchmark.server_clients import SUPPLE_SERVE, started, tensors
from onnx_text import parse

PATIENCE = 400  # seconds

ELEMENTS = {
    "BOOL": "bool",
    **{
        f"{kind}{bits}": f"{kind.lower()}{bits}"
        for kind in ("INT", "UINT")
        for bits in (8, 16, 32, 64)
    },
    "FP16": "float16",
    "FP32": "float",
    "FP64": "double",
    "BF16": "bfloat16",
    "BYTES": "string",
}
ECHO = parse(
    "g ({}) => ({}) {{ {} }}".format(
        ", ".join(f"{kind}[n, m] {name}" for name, kind in ELEMENTS.items()),
        ", ".join(f"{kind}[n, m] same_{name}" for name, kind in ELEMENTS.items()),
        " ".join(f"same_{name} = Identity({name})" for name in ELEMENTS),
    )
)
# It takes as long as a request asks.
SLOW = parse(
    """g (int64 trips) => (float y) {
      y = Loop<body = body (int64 i, bool go, float a) => (bool on, float b) {
        on = Identity(go)  b = Cos(a) }>(trips, yes, zero) }""",
    yes=True,
    zero=np.float32(0),
)
BRIEF, ENDLESS = ({"trips": np.array(trips)} for trips in (1, 2**60))


def lookup(version):
    """Each row's answer is its own id, and tells which version gave it."""
    table = np.float32(np.arange(50_000)[:, None] + np.zeros(16)) + version / 16
    return parse("g (int64[n] ids) => (float[n, 16] y) { y = Gather(table, ids) }", table=table)


def echo_inputs(rows, columns):
    numbers = np.arange(rows * columns).reshape(rows, columns)
    inputs = {name: numbers.astype(triton_to_np_dtype(name)) for name in ELEMENTS}
    texts = np.array([b"", "日本".encode(), b"a\0b\0", b"<b>\n"], object)
    return inputs | {"BYTES": texts[numbers % 4]}


def saved(folder, **models):
    paths = [folder / f"{name}.onnx" for name in models]
    for model, path in zip(models.values(), paths, strict=True):
        onnx.save(model, path)
    return paths


@contextmanager
def serving(*arguments, log=None):
    """At the end, it must have drained without a complaint."""
    with started(*SUPPLE_SERVE, *arguments, log=log) as server:
        yield server
    assert server.process.returncode == 0


def infer(server, protocol, model, inputs, **options):
    with closing(server.client(protocol)) as client:
        return client.infer(model, tensors(protocol, inputs), **options)


def connect(server):
    return http.client.HTTPConnection(server.addresses["HTTP"], timeout=PATIENCE)


def ask(server, path, body=None, headers=None):
    """The status and the text of the answer. With a body, it is a POST."""
    content = json.dumps(body) if isinstance(body, dict | list) else body
    with closing(connect(server)) as connection:
        connection.request("GET" if body is None else "POST", path, content, headers or {})
        response = connection.getresponse()
        return response.status, response.read().decode()


def metric(server, name, **labels):
    """The sum of those that have these labels."""
    lines = re.findall(rf"^{name}(\{{.*\}})? (\S+)$", ask(server, "/metrics")[1], re.MULTILINE)
    wanted = [f'{label}="{value}"' for label, value in labels.items()]
    return sum(float(value) for found, value in lines if all(each in found for each in wanted))


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result
