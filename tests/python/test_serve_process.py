"""A server's limits, its batches, the replacing of models, and its start and end."""

import gzip
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import onnx
import psutil
import pytest
from tritonclient.utils import InferenceServerException

import supple
from apps.benchmark.server_clients import PROTOCOLS, SUPPLE_SERVE, encoded, post, started
from onnx_text import parse
from servers import BRIEF, ENDLESS, SLOW, ask, infer, lookup, metric, saved, serving, until

LARGE = parse(
    """g (int64[1] size) => (float y) {
      x = ConstantOfShape(size)  s = CumSum(x, zero)  y = ReduceMax<keepdims=0>(s) }""",
    zero=np.int64(0),
)
LIMITS = ("--workers", 1, "--max-queue", 6, "--max-request-mib", 1, "--max-memory-mib", 64)

each_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    paths = saved(tmp_path_factory.mktemp("models"), slow=SLOW, lookup=lookup(0), large=LARGE)
    with serving(*paths, *LIMITS, "--timeout", 600) as server:
        yield server


def sent(server, request):
    """A connection on which `request` has gone out."""
    host, _, port = server.addresses["HTTP"].rpartition(":")
    connection = socket.create_connection((host, port))
    connection.sendall(request)
    return connection


def queued(server, count):
    until(lambda: metric(server, "supple_queued_requests") == count)


def occupied(server):
    """A connection that keeps the only worker busy until it is closed."""
    first = sent(server, encoded("slow", ENDLESS))
    # The worker has the first once another request has to wait.
    assert ask(server, "/v2/health/live")[0] == 200
    with sent(server, encoded("slow", ENDLESS)):
        queued(server, 1)
    queued(server, 0)
    return first


def refusal(*arguments, **options):
    with pytest.raises(InferenceServerException) as caught:
        infer(*arguments, **options)
    return f"{caught.value.status()} {caught.value.message()}"


def ids(*numbers):
    return {"ids": np.int64(numbers)}


def version_of(server, protocol="HTTP"):
    return 16 * infer(server, protocol, "lookup", ids(0)).as_numpy("y")[0, 0]


def test_an_oversized_request_is_refused_before_it_is_read(server):
    head = post("/v2/models/lookup/infer", b"").replace(b"Length: 0", b"Length: 9999999999999")
    with sent(server, head) as connection:
        assert connection.recv(12) == b"HTTP/1.1 413"
    large = {"ids": np.zeros(200_000, np.int64)}
    assert (
        refusal(server, "HTTP", "lookup", large)
        == "413 the request is larger than the limit of 1.0 MiB"
    )
    assert "RESOURCE_EXHAUSTED" in refusal(server, "gRPC", "lookup", large)


def test_so_is_one_that_does_not_say_its_size_or_hides_it(server):
    path = "/v2/models/lookup/infer"
    assert ask(server, path, iter([bytes(1 << 19)] * 3))[0] == 413
    assert ask(server, path, gzip.compress(bytes(1 << 28)), {"Content-Encoding": "gzip"})[0] == 413
    with sent(server, b"GET /v2 HTTP/1.1\r\nLong: " + b"a" * 70_000) as connection:
        assert connection.recv(12).endswith(b" 400")


def test_a_refusal_reaches_a_client_that_is_still_sending_or_waits_to_send(server):
    path = "/v2/models/lookup/infer"
    assert ask(server, path, bytes(12 << 20), {"Connection": "close"})[0] == 413
    with sent(
        server, post("/v2/models/other/infer", b"{}", "Expect: 100-continue")[:-2]
    ) as waiting:
        answer = waiting.recv(1000)
        assert answer.startswith(b"HTTP/1.1 404") and b"Connection: close" in answer
    with sent(server, post(path, b"{}", "Expect: 100-continue")[:-2]) as waiting:
        assert waiting.recv(1000) == b"HTTP/1.1 100 Continue\r\n\r\n"
        waiting.sendall(b"{}")
        assert waiting.recv(12) == b"HTTP/1.1 400"


@each_protocol
def test_a_small_request_cannot_take_all_memory(server, protocol):
    assert "limit" in refusal(server, protocol, "large", {"size": np.int64([2**33])})
    assert infer(server, protocol, "large", {"size": np.int64([5])}).as_numpy("y") == 0


@each_protocol
def test_a_request_may_shorten_its_time(server, protocol):
    assert refusal(server, protocol, "slow", ENDLESS, timeout=20_000).endswith("limit of 0.02 s")
    assert infer(server, protocol, "slow", BRIEF).as_numpy("y") == 1


def test_a_run_ends_when_its_client_leaves(server):
    before = metric(server, "supple_requests_total", outcome="abandoned")
    occupied(server).close()
    assert "DEADLINE_EXCEEDED" in refusal(server, "gRPC", "slow", ENDLESS, client_timeout=0.3)
    with sent(server, encoded("slow", ENDLESS)[:-3]), sent(server, encoded("slow", ENDLESS) * 2):
        assert ask(server, "/v2")[0] == 200
    assert infer(server, "HTTP", "slow", BRIEF).as_numpy("y") == 1
    until(lambda: metric(server, "supple_requests_total", outcome="abandoned") == before + 5)


def test_a_full_queue_refuses_and_then_runs_as_one_batch_in_which_a_bad_request_fails_alone(server):
    # A slow run has been seen, so the model's batches may take as long.
    infer(server, "HTTP", "lookup", ids(*range(40_000)))
    runs = metric(server, "supple_batch_requests_count", model="lookup")
    requests = [ids(1), ids(2, 3), ids(50_000), ids(4), ids(5, 6, 7), ids(8)]
    with ThreadPoolExecutor(6) as pool:
        with occupied(server):
            protocols = [*PROTOCOLS] * 3
            answers = [
                *map(pool.submit, [infer] * 6, [server] * 6, protocols, ["lookup"] * 6, requests)
            ]
            queued(server, 6)
            for protocol, status in zip(PROTOCOLS, ["503", "StatusCode.UNAVAILABLE"], strict=True):
                words = f"{status} the server is overloaded: 6 requests are waiting"
                assert refusal(server, protocol, "lookup", ids(9)).startswith(words)
            assert ask(server, "/v2/health/live")[0] == 200
        assert "50000" in str(answers.pop(2).exception())
        got = [answer.result().as_numpy("y")[:, 0].tolist() for answer in answers]
    assert got == [[1], [2, 3], [4], [5, 6, 7], [8]]
    assert metric(server, "supple_batch_requests_count", model="lookup") == runs + 1
    assert version_of(server) == 0


def test_the_time_limit_covers_the_upload_and_the_run(tmp_path):
    with serving(*saved(tmp_path, slow=SLOW), "--timeout", 0.3) as server:
        with sent(server, encoded("slow", BRIEF)[:-3]) as connection:
            assert connection.recv(12) == b"HTTP/1.1 504"
        with sent(server, post("/v2/repository/models/slow/load", b"{}")[:-2]) as connection:
            assert connection.recv(12) == b"HTTP/1.1 504"
        assert (
            refusal(server, "HTTP", "slow", ENDLESS)
            == "504 the request took longer than its limit of 0.3 s"
        )
        assert "DEADLINE_EXCEEDED" in refusal(server, "gRPC", "slow", ENDLESS)


def test_an_answer_that_is_not_read_is_dropped(tmp_path):
    zeros = parse("g (int64[1] size) => (float[n] y) { y = ConstantOfShape(size) }")
    request = encoded("zeros", {"size": np.int64([10 << 20])})
    with (
        serving(*saved(tmp_path, zeros=zeros), "--timeout", 3) as server,
        sent(server, request) as connection,
    ):
        assert connection.recv(12) == b"HTTP/1.1 200"
        process = psutil.Process(server.process.pid)
        until(lambda: all(each.status == psutil.CONN_LISTEN for each in process.net_connections()))


def test_a_model_follows_its_file_unless_that_is_damaged(tmp_path):
    path, log = tmp_path / "lookup.supple", tmp_path / "log"
    supple.compile(lookup(0)).save(path)
    with log.open("w") as file, serving(path, log=file) as server:
        supple.compile(lookup(1)).save(path)
        until(lambda: version_of(server) == 1)
        whole = supple.compile(lookup(2))._core.to_bytes()
        foreign = supple.compile(lookup(3), target="cpu:aarch64")._core.to_bytes()
        for content, words in ((whole[:-99], "truncated"), (foreign, "is for aarch64")):
            path.write_bytes(content)
            until(lambda words=words: words in log.read_text())
            for protocol in PROTOCOLS:
                with (
                    closing(server.client(protocol)) as client,
                    pytest.raises(InferenceServerException, match=f"serves as before.*{words}"),
                ):
                    client.load_model("lookup")
                assert version_of(server, protocol) == 1
        assert metric(server, "supple_model_loads_total", outcome="failed") == 6
        path.unlink()
        assert ask(server, "/v2/repository/models/lookup/load", b"")[0] == 400
        path.write_bytes(whole)
        parameters = {"parameters": {"config": "{}"}}
        assert "no parameters" in ask(server, "/v2/repository/models/lookup/load", parameters)[1]
        assert ask(server, "/v2/repository/models/lookup/load", b"")[0] == 200
        assert version_of(server) == 2


def test_a_model_of_several_files_waits_for_a_signal(tmp_path):
    path, log = tmp_path / "lookup.onnx", tmp_path / "log"

    def save(version):
        onnx.save(lookup(version), path, save_as_external_data=True, location=f"weights{version}")

    save(0)
    with log.open("w") as file, serving(path, log=file) as server:
        save(1)
        until(lambda: "send SIGHUP" in log.read_text())
        assert version_of(server) == 0
        server.process.send_signal(signal.SIGHUP)
        until(lambda: version_of(server) == 1)


def test_sigterm_answers_what_has_begun(tmp_path):
    paths = saved(tmp_path, slow=SLOW, lookup=lookup(0))
    with serving(*paths, *LIMITS, "--timeout", 600) as server, ThreadPoolExecutor() as pool:
        with occupied(server), sent(server, encoded("lookup", ids(3))[:-3]) as uploading:
            answers = [pool.submit(version_of, server, protocol) for protocol in PROTOCOLS]
            queued(server, 2)
            server.process.terminate()
            until(lambda: not listening(server))
            uploading.sendall(bytes(3))
            assert not any(answer.done() for answer in answers)
            rest = uploading.dup()
        with rest:
            assert rest.recv(12) == b"HTTP/1.1 200"
        assert [answer.result() for answer in answers] == [0, 0]
        assert server.process.wait() == 0


def listening(server):
    sockets = psutil.Process(server.process.pid).net_connections("inet")
    return any(each.status == psutil.CONN_LISTEN for each in sockets)


def test_a_second_signal_does_not_wait(tmp_path):
    with (
        started(*SUPPLE_SERVE, *saved(tmp_path, slow=SLOW), *LIMITS, "--timeout", 600) as server,
        occupied(server),
    ):
        server.process.send_signal(signal.SIGINT)
        until(lambda: not listening(server))
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait() == -signal.SIGINT


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="it needs two processors")
def test_workers_and_the_network_are_pinned_apart(tmp_path):
    *others, last = sorted(os.sched_getaffinity(0))
    with serving(*saved(tmp_path, lookup=lookup(0)), "--pin-workers", last) as server:
        assert version_of(server, "gRPC") == 0
        threads = psutil.Process(server.process.pid).threads()
        masks = [sorted(os.sched_getaffinity(each.id)) for each in threads]
    assert masks.count([last]) == 1 and masks.count(others) == len(masks) - 1


def test_what_cannot_be_served_is_refused_at_the_start(tmp_path):
    sequence = parse("g (float[n] x) => (seq(float[n]) y) { y = SequenceConstruct(x) }")
    good, listed = saved(tmp_path, good=lookup(0), listed=sequence)
    (tmp_path / "empty.onnx").touch()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        for arguments, words in [
            ([good, "--port", port], f"127.0.0.1:{port}: Address already in use"),
            ([good, "--grpc-port", port], f"127.0.0.1:{port}: Address already in use"),
            ([good, good], "two models are named 'good'"),
            ([f"a/b={good}"], "cannot name a model"),
            ([good, "missing.onnx"], "cannot read 'missing.onnx'"),
            ([good, tmp_path / "empty.onnx"], "empty"),
            ([listed], "output 'y' is sequence of float32"),
            ([good, "--pin-workers", "0-8000"], "leave at least one for the network"),
        ]:
            command = [sys.executable, "-m", *SUPPLE_SERVE, *map(str, arguments)]
            done = subprocess.run(command, capture_output=True, text=True)
            assert done.returncode == 1 and words in done.stderr.splitlines()[-1], done.stderr
            assert "Traceback" not in done.stderr and not done.stdout
