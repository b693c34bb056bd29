"""The Ray Serve application and the Ray Data job, each on a local instance of its own."""

import ipaddress
import json
import os
import re
import secrets
import signal
import socket
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

import numpy as np
import psutil
import pyarrow
import pyarrow.parquet
import pytest
from ray.data.extensions import ArrowTensorArray
from tritonclient.utils import InferenceServerException

import small_models
import supple
from apps.benchmark.engines import open_onnxruntime
from apps.benchmark.server_clients import PROTOCOLS, Server
from servers import ECHO, PATIENCE, ask, connect, echo_inputs, infer, saved, until
from single_node import floats
from supple.ray.data import Predictor

DATA, SERVE = ("-m", "supple.ray.data"), ("-m", "supple.ray.serve")
MODEL, REQUESTS = small_models.ranker()
BAD_ID = REQUESTS[0] | {"ids": np.int64([[3, 100]])}


def assert_right(outputs, inputs):
    want = open_onnxruntime(MODEL, 1)(inputs)["probability"]
    np.testing.assert_allclose(np.float32(outputs["probability"]), want, atol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ([[1.5]], "1.5 is no int64"),
        (pyarrow.array([[2**63]], pyarrow.list_(pyarrow.uint64())), "too large"),
        ([["1"]], '"1" is no int64'),
        ([[None]], "null is no int64"),
    ],
)
def test_values_that_do_not_fit_an_input_are_refused(value, words):
    with pytest.raises(supple.Error, match=f"input 'ids'.*{words}"):
        Predictor(supple.compile(MODEL), 1)(pyarrow.table({"dense": [[0] * 5], "ids": value}))


def test_a_row_gets_its_own_result_also_if_the_model_would_mix_rows():
    model = small_models.parsed("net (float[N,2] x) => (float[N,2] y) { y = Softmax<axis=0>(x) }")
    result = Predictor(supple.compile(model), 1)(pyarrow.table({"x": [[1, 2], [3, 4]]}))
    assert result["y"].to_pylist() == [[1, 1], [1, 1]]


DOUBLE = small_models.parsed("net (float[N,A,B] x) => (float[N,A,B] y) { y = Add(x, x) }")


@pytest.mark.parametrize(
    "to_column",
    [
        lambda x: pyarrow.array(x.tolist()),
        lambda x: pyarrow.array(x.tolist(), pyarrow.list_(pyarrow.list_(pyarrow.float32(), 3), 2)),
        pyarrow.FixedShapeTensorArray.from_numpy_ndarray,
        ArrowTensorArray.from_numpy,
    ],
    ids=["lists", "lists of a fixed size", "Arrow's tensors", "Ray's tensors"],
)
def test_a_worker_reads_each_form_of_column(to_column):
    x = floats(7, 2, 3)
    table = pyarrow.concat_tables(
        [pyarrow.table({"x": to_column(part)}) for part in (x[:4], x[4:])]
    )
    result = Predictor(supple.compile(DOUBLE), 1)(table.slice(1, 5))
    assert result["y"].to_pylist() == (2 * x[1:6]).tolist()


def test_a_worker_keeps_the_shape_of_each_row_and_refuses_missing_values():
    worker = Predictor(supple.compile(DOUBLE), 1)
    rows = [floats(*shape) for shape in [(1, 2), (3, 1), (1, 2), (2, 0)]]
    result = worker(pyarrow.table({"x": [row.tolist() for row in rows]}))
    assert result["y"].to_pylist() == [(2 * row).tolist() for row in rows]
    for missing in (None, [None], [[None]]):
        with pytest.raises(supple.Error, match="input 'x'"):
            worker(pyarrow.table({"x": [[[1.0]], missing]}))


@contextmanager
def started(*arguments, log, expected=0):
    """Runs an app, and interrupts it at the end as Ctrl-C would."""
    command = [sys.executable, *map(str, arguments)]
    # pytest's folders have paths too long for Ray's sockets.
    with tempfile.TemporaryDirectory() as folder, log.open("w") as output:
        # Without a token, Ray would write one into the home folder.
        own = {"RAY_TMPDIR": folder, "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        own["RAY_worker_niceness"] = "0"  # Otherwise any other work starves the workers.
        app = psutil.Popen(command, cwd=folder, env=os.environ | own, stdout=output, stderr=output)
        try:
            yield app
        finally:
            processes = list(survey(app))
            if app.poll() is None:
                app.send_signal(signal.SIGINT)
            status = app.wait(PATIENCE)
            print(log.read_text())
            until(lambda: not any(map(is_alive, processes)))
    assert status == expected


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def survey(app):
    """The command line and the sockets of each process of the app."""
    found = {}
    with suppress(psutil.NoSuchProcess):
        for process in [app, *app.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess, psutil.AccessDenied):  # It has just ended.
                found[process] = " ".join(process.cmdline()), process.net_connections("inet")
    return found


def assert_local(app):
    """Returns how many sockets listen."""
    listening = 0
    for command, sockets in survey(app).values():
        assert "dashboard.py" not in command, "this process queries cloud metadata services"
        for each in sockets:
            listening += each.status == psutil.CONN_LISTEN
            for end in filter(None, [each.laddr, each.raddr]):
                assert ipaddress.ip_address(end.ip.removeprefix("::ffff:")).is_loopback, command
    return listening


# Before the server starts, so that one instance runs at a time.
def test_data_job_adds_the_outputs_to_rows_of_several_shapes(tmp_path):
    rows = [
        {"dense": dense.tolist(), "ids": ids.tolist()}
        for request in REQUESTS
        for dense, ids in zip(request["dense"], request["ids"], strict=True)
    ]
    table = pyarrow.Table.from_pylist([row | {"key": key} for key, row in enumerate(rows)])
    model, source, result = (tmp_path / name for name in ("model.supple", "in.parquet", "out"))
    pyarrow.parquet.write_table(table, source)
    supple.compile(MODEL).save(model)
    with started(*DATA, model, source, result, "--batch-size", 16, log=tmp_path / "log") as app:
        until(lambda: assert_local(app) is not None and app.poll() is not None)

    got = pyarrow.parquet.read_table(result).sort_by("key")
    assert got["key"].to_pylist() == list(range(len(rows)))
    assert got["ids"].to_pylist() == table["ids"].to_pylist()
    ends = np.cumsum([len(request["ids"]) for request in REQUESTS])
    for part, inputs in zip(np.split(got["probability"].to_numpy(), ends), REQUESTS, strict=False):
        assert_right({"probability": part}, inputs)


@pytest.mark.deep
def test_data_job_names_the_cause_of_a_bad_row_and_leaves_nothing(tmp_path):
    model, source, log = (tmp_path / name for name in ("model.supple", "rows.pq", "log"))
    pyarrow.parquet.write_table(pyarrow.table({k: x.tolist() for k, x in BAD_ID.items()}), source)
    supple.compile(MODEL).save(model)
    with started(
        *DATA, model, source, tmp_path / "out", "--workers", 1, log=log, expected=1
    ) as app:
        app.wait(PATIENCE)
    assert re.search(r"^node .*Gather.*100", log.read_text(), re.MULTILINE)
    assert set(tmp_path.iterdir()) == {model, source, log}


HANDLE = """
import numpy as np, pytest, supple
from ray import serve
from supple.ray._local import local_ray
from supple.ray.serve import application

exe = supple.compile("def @main(%x: f32[?]) -> (y: f32[?]) {\\n%0 = neg(%x)\\n%1 = (%0,)\\n%1\\n}")
with local_ray(2, serves=True):
    serve.start(proxy_location="Disabled")
    handle = serve.run(application(exe, replicas=1, threads=2, max_batch=32))
    assert handle.run.remote({"x": np.float32([1, 2])}).result()["y"].tolist() == [-1, -2]
    with pytest.raises(supple.Error, match="input 'x'"):
        handle.run.remote({"x": np.int64([1])}).result()
"""


@pytest.mark.deep
def test_a_handle_runs_as_a_vm_does(tmp_path):
    with started("-c", HANDLE, log=tmp_path / "log") as app:
        app.wait(PATIENCE)


def test_serve_refuses_a_port_that_is_taken(tmp_path):
    model, log = tmp_path / "model.supple", tmp_path / "log"
    supple.compile(MODEL).save(model)
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        started(*SERVE, model, "--port", taken.getsockname()[1], log=log, expected=1) as app,
    ):
        app.wait(PATIENCE)
    assert log.read_text().count("\n") == 1 and "already in use" in log.read_text()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("serve")
    model, log = folder / "model.supple", folder / "log"
    supple.compile(MODEL).save(model)
    with started(*SERVE, model, *saved(folder, echo=ECHO), "--port", 0, log=log) as app:
        until(lambda: "Serving HTTP" in log.read_text() or app.poll() is not None)
        assert app.poll() is None, log.read_text()
        model.unlink()  # Replicas get the executable from Ray.
        line = re.search("Serving HTTP.*", log.read_text())[0]
        yield Server(app, dict(re.findall(r"(HTTP|gRPC) on (\S+)", line)))


def answering_replicas(server):
    """Checks the answers to a burst of requests in JSON."""

    def replica_for(inputs):
        tensors = [
            {
                "name": name,
                "datatype": kind,
                "shape": inputs[name].shape,
                "data": inputs[name].tolist(),
            }
            for name, kind in (("dense", "FP32"), ("ids", "INT64"))
        ]
        with closing(connect(server)) as connection:
            connection.request("POST", "/v2/models/model/infer", json.dumps({"inputs": tensors}))
            response = connection.getresponse()
            assert_right({"probability": json.load(response)["outputs"][0]["data"]}, inputs)
            return response.headers["Replica"]

    with ThreadPoolExecutor(24) as pool:
        return {*pool.map(replica_for, 4 * REQUESTS)}


def test_serve_stays_on_loopback(server):
    assert assert_local(server.process) >= 8


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_serve_speaks_the_protocol(server, protocol):
    for inputs in (echo_inputs(3, 5), echo_inputs(0, 2)):
        result = infer(server, protocol, "echo", inputs)
        for name, want in inputs.items():
            np.testing.assert_array_equal(result.as_numpy(f"same_{name}"), want, strict=True)
    with pytest.raises(InferenceServerException, match="400.*Gather.*100|INVALID.*Gather.*100"):
        infer(server, protocol, "model", BAD_ID)
    with closing(server.client(protocol)) as client:
        assert client.is_server_ready() and "probability" in str(client.get_model_metadata("model"))
    assert "supple_requests_total" in ask(server, "/metrics")[1]


def test_two_replicas_answer_also_after_one_is_killed(server):
    def both():
        return replicas if len(replicas := answering_replicas(server)) == 2 else None

    before = until(both)
    found = survey(server.process).items()
    victim, _ = [process for process, (command, _) in found if "ServeReplica" in command]
    victim.kill()
    # A request that is already on its way to a dying replica is lost, so these come after.
    victim.wait(PATIENCE)
    assert answering_replicas(server)
    assert len(until(both) & before) == 1
    assert_local(server.process)
