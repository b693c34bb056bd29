"""The Open Inference Protocol, as tritonclient and plainer clients speak it."""

import gzip
import json
from contextlib import closing

import grpc
import numpy as np
import onnx
import psutil
import pytest
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException

import small_models
from apps.benchmark.engines import open_onnxruntime
from apps.benchmark.server_clients import PROTOCOLS, tensors
from onnx_text import parse
from servers import ECHO, ELEMENTS, ask, echo_inputs, infer, metric, saved, serving

RANKER, REQUESTS = small_models.ranker()
MAPS = parse(
    """g (map(string, float) x, float[n, 2] rows) => (float[1, 2] y, seq(map(int64, float)) z) {
      y = ai.onnx.ml.DictVectorizer<string_vocabulary = ["a", "b"]>(x)
      z = ai.onnx.ml.ZipMap<classlabels_int64s = [7, 9]>(rows) }""",
    {"ai.onnx.ml": 3},
)
SCALE = parse("g (float[n] x, float gain) => (float[n] y) { y = Mul(x, gain) }", gain=np.float32(2))

each_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    ranker = onnx.load_from_string(RANKER)
    *paths, scale = saved(
        tmp_path_factory.mktemp("models"), ranker=ranker, echo=ECHO, maps=MAPS, s=SCALE
    )
    with serving(*paths, f"größe x={scale}") as server:
        yield server


def test_it_listens_on_the_loopback_address(server):
    sockets = psutil.Process(server.process.pid).net_connections("inet")
    places = [each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN]
    assert [place.removeprefix("::ffff:") for place in places] == ["127.0.0.1"] * 2


@each_protocol
def test_answers_are_those_of_onnx_runtime(server, protocol):
    for inputs in REQUESTS:
        got = infer(server, protocol, "ranker", inputs, model_version="1").as_numpy("probability")
        want = open_onnxruntime(RANKER, 1)(inputs)["probability"]
        np.testing.assert_allclose(got, want, atol=1e-5, strict=True)


@each_protocol
@pytest.mark.parametrize("shape", [(3, 5), (0, 5), (2, 0), (300, 101)])
def test_every_datatype_passes_whole(server, protocol, shape):
    inputs = echo_inputs(*shape)
    inputs["BYTES"].ravel()[:1] = b"\xff\xfe"
    result = infer(server, protocol, "echo", inputs)
    for name, want in inputs.items():
        np.testing.assert_array_equal(result.as_numpy(f"same_{name}"), want, strict=True)


@pytest.mark.parametrize("shape", [(3, 5), (0, 5)])
def test_json_and_bytes_may_be_mixed(server, shape):
    inputs = echo_inputs(*shape)
    inputs["FP32"].ravel()[:2] = [np.nan, -np.inf][: shape[0]]
    inputs["UINT64"].ravel()[:1] = 2**64 - 1
    as_bytes = {"BF16": inputs.pop("BF16")}
    given = tensors("HTTP", inputs, binary_data=False) + tensors("HTTP", as_bytes)
    output = PROTOCOLS["HTTP"].InferRequestedOutput
    asked = [output(f"same_{name}", binary_data=name == "INT8") for name in inputs]
    with closing(server.client("HTTP")) as client:
        result = client.infer("echo", given, outputs=asked, request_id="a «b»")
    assert result.get_response()["id"] == "a «b»" and result.as_numpy("same_BF16") is None
    inputs["BYTES"] = np.vectorize(bytes.decode, [object])(inputs["BYTES"])
    for name, want in inputs.items():
        np.testing.assert_array_equal(result.as_numpy(f"same_{name}"), want, strict=True)


def grpc_infer(server, request):
    with grpc.insecure_channel(server.addresses["gRPC"]) as channel:
        return service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer(request)


def test_grpc_takes_typed_contents(server):
    request = service_pb2.ModelInferRequest(model_name="maps", id="7")
    request.inputs.add(name="x.keys", datatype="BYTES", shape=[1]).contents.bytes_contents.append(
        b"b"
    )
    request.inputs.add(name="x.values", datatype="FP32", shape=[1]).contents.fp32_contents.append(3)
    request.inputs.add(name="rows", datatype="FP32", shape=[0, 2])
    request.outputs.add(name="y")
    response = grpc_infer(server, request)
    assert (response.id, [*response.raw_output_contents]) == ("7", [np.float32([0, 3]).tobytes()])
    request.raw_input_contents.append(b"")
    with pytest.raises(grpc.RpcError, match="3 inputs, but 1 raw_input_contents"):
        grpc_infer(server, request)


@each_protocol
@pytest.mark.parametrize("rows", [0, 3])
def test_a_map_is_its_keys_and_its_values(server, protocol, rows):
    values = np.float32(np.arange(2 * rows).reshape(rows, 2))
    inputs = {
        "x.keys": np.array(["b", "?"], object),
        "x.values": np.float32([5, 6]),
        "rows": values,
    }
    result = infer(server, protocol, "maps", inputs)
    assert result.as_numpy("y").tolist() == [[0, 5]]
    assert result.as_numpy("z.keys").tolist() == [7, 9][:rows]
    assert result.as_numpy("z.values").tolist() == values.tolist()


@each_protocol
def test_an_input_with_a_default_may_be_left_out(server, protocol):
    x = {"x": np.float32([1, 2])}
    assert infer(server, protocol, "größe x", x).as_numpy("y").tolist() == [2, 4]
    given = x | {"gain": np.array(3, np.float32)}
    assert infer(server, protocol, "größe x", given).as_numpy("y").tolist() == [3, 6]


@pytest.mark.parametrize(
    ("protocol", "option"),
    [("HTTP", "request_compression_algorithm"), ("gRPC", "compression_algorithm")],
)
@pytest.mark.parametrize("algorithm", ["gzip", "deflate"])
def test_a_request_may_be_compressed(server, protocol, option, algorithm):
    result = infer(server, protocol, "größe x", {"x": np.float32([1, 2])}, **{option: algorithm})
    assert result.as_numpy("y").tolist() == [2, 4]


@each_protocol
def test_health_and_metadata(server, protocol):
    plain = {"as_json": True} if protocol == "gRPC" else {}
    with closing(server.client(protocol)) as client:
        assert client.is_server_live() and client.is_server_ready()
        assert client.is_model_ready("ranker", "1")
        assert not client.is_model_ready("ranker", "2") and not client.is_model_ready("other")
        assert "binary_tensor_data" in client.get_server_metadata(**plain)["extensions"]
        metadata = client.get_model_metadata("ranker", **plain)
        config = client.get_model_config("echo", **plain)
        index = client.get_model_repository_index(**plain)
    described = [
        (each["name"], each["datatype"], [*map(int, each["shape"])])
        for each in metadata["inputs"] + metadata["outputs"]
    ]
    assert described == [
        ("dense", "FP32", [-1, 5]),
        ("ids", "INT64", [-1, -1]),
        ("probability", "FP32", [-1]),
    ]
    kinds = [each["data_type"] for each in config.get("config", config)["input"]]
    assert kinds == [f"TYPE_{name}".replace("BYTES", "STRING") for name in ELEMENTS]
    assert {each["state"] for each in (index["models"] if plain else index)} == {"READY"}


@each_protocol
@pytest.mark.parametrize(
    ("model", "inputs", "options", "statuses", "words"),
    [
        ("other", {}, {}, "404 NOT_FOUND", "unknown model 'other': the server has 'ranker'"),
        ("ranker", {}, {"model_version": "2"}, "404 NOT_FOUND", "no version '2'"),
        ("ranker", {"idz": np.int64([[1]])}, {}, "400 INVALID_ARGUMENT", "takes 'dense', 'ids'"),
        ("ranker", {"ids": np.int32([[1]])}, {}, "400 INVALID_ARGUMENT", "INT64, got 'INT32'"),
        ("ranker", {"ids": np.int64([1])}, {}, "400 INVALID_ARGUMENT", "input 'ids'"),
        ("ranker", {"ids": np.int64([[100]])}, {}, "400 INVALID_ARGUMENT", "Gather.*100"),
        ("ranker", {}, {"sequence_id": 4}, "400 INVALID_ARGUMENT", "keeps no state"),
    ],
)
def test_a_refusal_names_its_cause(server, protocol, model, inputs, options, statuses, words):
    with pytest.raises(InferenceServerException, match=words) as refusal:
        infer(server, protocol, model, REQUESTS[0] | inputs, **options)
    assert refusal.value.status().removeprefix("StatusCode.") in statuses.split()


def tensor(**changes):
    return {"inputs": [{"name": "x", "datatype": "FP32", "shape": [2], "data": [1, 2]} | changes]}


def with_bytes(size, content, **changes):
    text = json.dumps(tensor(data=None, parameters={"binary_data_size": size}, **changes)).encode()
    return text + content, {"Inference-Header-Content-Length": len(text)}


INFER = "/v2/models/gr%C3%B6%C3%9Fe%20x/infer"


@pytest.mark.parametrize(
    ("body", "headers", "words"),
    [
        (b"{", {}, "not JSON"),
        (b"\xff\xff\xff", {}, "not JSON"),
        (b"[" * 100_000, {}, "not JSON"),
        ([], {}, "a JSON object"),
        ({"x": [1, 2]}, {}, 'no "inputs"'),
        ({"inputs": []}, {}, "'x'"),
        ({"inputs": [3]}, {}, "a list of objects"),
        ({"inputs": tensor()["inputs"] * 2}, {}, "given twice"),
        (tensor() | {"outputs": [{"name": "z"}]}, {}, "unknown output 'z'"),
        (tensor() | {"outputs": [{}]}, {}, "unknown output None"),
        (tensor() | {"outputs": [{"name": "y", "parameters": {"classification": 1}}]}, {}, "class"),
        (tensor() | {"id": 5}, {}, '"id" must be a string'),
        (tensor() | {"parameters": {"timeout": "1"}}, {}, "microseconds"),
        (tensor(name=["x"]), {}, '"name" must be a string'),
        (tensor(name="\ud800" * 5000), {}, "unknown input"),
        (tensor(shape=[3]), {}, "has 3 elements, but 2 came"),
        (tensor(shape=[1, 2], data=[[1], [2]]), {}, "the data has [2, 1]"),
        (tensor(shape=[-1]), {}, "none negative"),
        (tensor(shape=[2.0]), {}, "its shape must be"),
        (tensor(shape=[0, 2**70], data=[]), {}, "input 'x'"),
        (tensor(data=["1", 2]), {}, '"1" is no float32'),
        (tensor(data=[[1], 2]), {}, "differ in length"),
        (tensor(data=[10**400, 2]), {}, "too large"),
        (tensor(data=json.loads("[" * 90 + "]" * 90)), {}, "input 'x'"),
        (tensor(data=None), {}, "either data or"),
        (tensor(parameters={"shared_memory_region": "a"}), {}, "shared memory"),
        (*with_bytes(8, bytes(7)), "has 8 bytes, but 7 are left"),
        (*with_bytes(8, bytes(9)), "1 bytes that belong to no input"),
        (*with_bytes(7, bytes(7)), "takes 8 bytes, but 7 came"),
        (*with_bytes(-1, bytes(8)), "has -1 bytes"),
        (b"{}", {"Inference-Header-Content-Length": "3"}, "is 3, but 2 bytes came"),
        (b"{}", {"Inference-Header-Content-Length": "-1"}, "a number of bytes"),
        (b"{}", {"Content-Encoding": "br"}, "gzip or deflate"),
        (b"{} ", {"Content-Encoding": "gzip"}, "not gzip"),
        (gzip.compress(b"{}")[:-3], {"Content-Encoding": "gzip"}, "one whole stream"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_request_is_told_what_is_wrong(server, body, headers, words):
    status, text = ask(server, INFER, body, headers)
    assert status == 400 and words in json.loads(text)["error"] and len(text) < 2000


def test_strings_that_are_cut_short_are_refused(server):
    for content in (b"\5\0\0\0abcd", b"\1\0\0\0a\0\0"):
        body = with_bytes(len(content), content, name="BYTES", datatype="BYTES", shape=[1, 1])
        status, text = ask(server, "/v2/models/echo/infer", *body)
        assert status == 400 and "end within a string" in text


def test_bytes_that_are_no_message_are_refused(server):
    with grpc.insecure_channel(server.addresses["gRPC"]) as channel:
        for content in (b"\xff", b"\x3a\xff\xff\x7f" + bytes(100_000)):
            with pytest.raises(grpc.RpcError, match="is no ModelInferRequest"):
                channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")(content)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_from_a_file_may_be_nested_and_in_any_unicode(server, encoding):
    text = json.dumps(tensor() | {"outputs": None, "parameters": None}, indent=1)
    status, answer = ask(server, INFER, text.replace("\n", "\r\n").encode(encoding))
    assert status == 200
    assert json.loads(answer)["outputs"] == [
        {"name": "y", "datatype": "FP32", "shape": [2], "data": [2, 4]}
    ]


def test_an_offer_to_upgrade_and_parameters_that_say_nothing_are_ignored(server):
    headers = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": ""}
    body = tensor() | {"parameters": {"timeout": None, "sequence_id": 0}}
    assert ask(server, INFER, body, headers)[0] == 200


def test_metrics_count_requests_and_take_no_labels_from_clients(server):
    before = metric(server, "supple_requests_total", model="ranker", outcome="ok")
    infer(server, "gRPC", "ranker", REQUESTS[0])
    assert metric(server, "supple_requests_total", model="ranker", outcome="ok") == before + 1
    assert metric(server, "supple_request_seconds_count", model="ranker") == before + 1
    assert ask(server, "/v2/models/unheard/infer", {})[0] == ask(server, "/unheard")[0] == 404
    assert "unheard" not in ask(server, "/metrics")[1]
    assert metric(server, "supple_model_info", model="echo") == 1
