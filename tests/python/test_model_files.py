"""Model files as people have them: in pieces, untidy, oddly named or damaged."""

import bz2
import gzip
import lzma
import re
import shutil

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import TensorProto, helper, numpy_helper

import supple
from onnx_text import parse

W = np.arange(12, dtype=np.float32).reshape(3, 4)
B = np.float32([1, 2, 3, 4])
X = np.float32([[1, 0, -1], [2, 1, 0]])
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"


@pytest.fixture
def model():
    made = parse("g (float[n, 3] x) => (float[n, 4] y) { p = MatMul(x, w) y = Add(p, b) }")
    made.graph.initializer.extend(
        [numpy_helper.from_array(W, "w"), numpy_helper.from_array(B, "b")]
    )
    return made


def run(source, inputs):
    return supple.VM(supple.compile(source)).run(inputs)


def assert_works(source):
    np.testing.assert_array_equal(run(source, {"x": X})["y"], X @ W + B)


def assert_refused(source, message):
    with pytest.raises(supple.Error, match=message) as caught:
        supple.compile(source)
    assert "internal error" not in str(caught.value)


def write(model, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(model.SerializeToString())
    return path


def move_out(tensor, **entries):
    """Makes `tensor` refer to external data, and returns the bytes that it held."""
    data = tensor.raw_data
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
    return data


@pytest.fixture
def split(model, tmp_path):
    """A model and the file beside it that has its matrix."""
    data = move_out(model.graph.initializer[0], location="weights.bin")
    path = write(model, tmp_path / "folder" / "model.onnx")
    path.with_name("weights.bin").write_bytes(data)
    return path, path.with_name("weights.bin")


@pytest.mark.parametrize("in_one_file", [True, False])
def test_external_data_under_a_path_with_spaces_and_chinese(model, tmp_path, in_one_file):
    path = tmp_path / "我的 models" / "模型 1.onnx"
    path.parent.mkdir()
    options = {
        "location": "权重 1.bin",
        "all_tensors_to_one_file": in_one_file,
        "size_threshold": 0,
    }
    onnx.save(model, path, save_as_external_data=True, **options)
    assert len(list(path.parent.iterdir())) == (2 if in_one_file else 3)
    assert_works(path)
    assert_works(str(path))


def test_external_data_by_a_relative_path(split, monkeypatch):
    monkeypatch.chdir(split[0].parent)
    assert_works("model.onnx")
    assert_works("../folder/model.onnx")


def test_external_data_in_a_subgraph_and_an_attribute(tmp_path):
    model = parse("""g (bool c) => (float[4] y) {
        y = If(c) <then_branch = yes () => (float[4] a) { a = Identity(b) },
                   else_branch = no () => (float[4] z) { z = Constant<value = float[1] {0}>() }>
    }""")
    yes, no = (attribute.g for attribute in model.graph.node[0].attribute)
    yes.initializer.append(numpy_helper.from_array(B, "b"))
    value = no.node[0].attribute[0].t
    value.CopyFrom(numpy_helper.from_array(-B))
    data = move_out(yes.initializer[0], location="parts/all", offset=1, length=16)
    data += move_out(value, location="./parts/all", offset=17)
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts" / "all").write_bytes(b"?" + data)
    vm = supple.VM(supple.compile(write(model, tmp_path / "model.onnx")))
    assert [vm.run({"c": np.array(c)})["y"][0] for c in (True, False)] == [1, -1]


def test_external_data_beyond_four_gigabytes(model, tmp_path):
    offset = 2**32 + 64
    data = move_out(model.graph.initializer[0], location="weights.bin", offset=offset, length=48)
    with open(tmp_path / "weights.bin", "wb") as sparse_file:
        sparse_file.seek(offset)
        sparse_file.write(data)
    assert_works(write(model, tmp_path / "model.onnx"))


def field_header(number, length):
    """What precedes `length` bytes in a field of a protobuf message."""
    digits = [length >> shift & 127 for shift in range(0, length.bit_length(), 7)]
    return bytes([number << 3 | 2, *(digit | 128 for digit in digits[:-1]), digits[-1]])


@pytest.mark.deep
@pytest.mark.parametrize("is_external", [True, False])
def test_a_tensor_over_two_gigabytes(tmp_path, is_external):
    """Protobuf itself neither writes nor reads such a message."""
    count = 2**29 + 8
    model = parse("g (int64[n] i) => (float[n] y) { y = Gather(table, i) }")
    table = TensorProto(name="table", data_type=TensorProto.FLOAT, dims=[count])
    if is_external:
        move_out(table, location="weights.bin")
        model.graph.initializer.append(table)
    path = write(model, tmp_path / "model.onnx")
    with open(tmp_path / "weights.bin" if is_external else path, "wb") as sparse_file:
        if not is_external:
            head = table.SerializeToString() + field_header(table.RAW_DATA_FIELD_NUMBER, 4 * count)
            for number in (onnx.GraphProto.INITIALIZER_FIELD_NUMBER, model.GRAPH_FIELD_NUMBER):
                head = field_header(number, len(head) + 4 * count) + head
            sparse_file.write(model.SerializeToString() + head)
        sparse_file.seek(4 * count - B.nbytes, 1)
        sparse_file.write(B.tobytes())
    saved = tmp_path / "model.supple"
    supple.compile(path).save(saved)
    y = supple.VM(supple.load(saved)).run({"i": np.int64([0, count - 4, -1])})["y"]
    saved.unlink()
    assert y.tolist() == [0, 1, 4]


def test_the_links_of_the_hugging_face_cache(split, tmp_path):
    snapshot = tmp_path / "models--a--b" / "snapshots" / "0123" / "onnx"
    blobs = tmp_path / "models--a--b" / "blobs"
    snapshot.mkdir(parents=True)
    blobs.mkdir()
    for number, path in enumerate(split):
        shutil.move(path, blobs / f"hash{number}")
        (snapshot / path.name).symlink_to(f"../../../blobs/hash{number}")
    assert_works(snapshot / "model.onnx")


@pytest.mark.parametrize("location", ["../other.bin", "a/../../other.bin", "{}/other.bin", "link"])
def test_external_data_must_stay_in_the_folder(model, tmp_path, location):
    data = move_out(model.graph.initializer[0], location=location.format(tmp_path))
    (tmp_path / "other.bin").write_bytes(data)
    path = write(model, tmp_path / "folder" / "model.onnx")
    path.with_name("link").symlink_to(tmp_path / "other.bin")
    assert_refused(path, "outside the model's folder")


def test_faults_of_a_weights_file(split):
    path, weights = split
    assert_refused(path.read_bytes(), "'weights.bin'.* given by its path")
    weights.write_bytes(weights.read_bytes()[:20])
    assert_refused(path, "initializer 'w'.*'weights.bin' is truncated")
    weights.write_bytes(b"")
    assert_refused(path, "'weights.bin' is truncated")
    weights.write_bytes(LFS_POINTER)
    assert_refused(path, "weights.bin' is a Git LFS pointer")
    weights.unlink()
    assert_refused(path, "weights.bin' is missing")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (LFS_POINTER, "is a Git LFS pointer"),
        (b"", "is empty"),
        (b"<!DOCTYPE html><title>404 Not Found</title>", "is not an ONNX model"),
        (b'{"error": "Entry not found"}', "is not an ONNX model"),
        (b"PK\x03\x04\x00\x00\x08\x08 archive/data.pkl", "is not an ONNX model"),
        (b"\x80\x02\x8a\nl\xfc\x9cF\xf9 j\xa8P\x19.", "is not an ONNX model"),
        (b'\x08\0\0\0\0\0\0\0{"a": 1}', "is not an ONNX model"),
        (bytes(100), "is not an ONNX model"),
        (numpy_helper.from_array(W).SerializeToString(), "is not an ONNX model"),
    ],
    ids=["lfs", "empty", "html", "json", "zip", "pickle", "safetensors", "zeros", "tensor"],
)
def test_a_file_that_is_not_a_model(tmp_path, content, message):
    (tmp_path / "model.onnx").write_bytes(content)
    assert_refused(tmp_path / "model.onnx", "model.onnx' " + message)
    assert_refused(content, message)


@pytest.mark.filterwarnings("ignore:The onnxtxt format is experimental")
@pytest.mark.parametrize("form", ["textproto", "json", "onnxtxt"])
def test_the_error_for_a_model_in_text_gives_code_that_converts_it(tmp_path, monkeypatch, form):
    monkeypatch.chdir(tmp_path)
    onnx.save(parse("g (float[n] x) => (float[n] y) { y = Neg(x) }"), "text", format=form)
    with pytest.raises(supple.Error, match="not an ONNX model in binary form") as caught:
        supple.compile("text")
    exec(re.search(r"onnx\.save\(.*\)", str(caught.value))[0], {"onnx": onnx, "PATH": "text"})
    np.testing.assert_array_equal(run("model.onnx", {"x": B})["y"], -B)


@pytest.mark.parametrize(("module", "tool"), [(gzip, "gunzip"), (bz2, "bunzip2"), (lzma, "unxz")])
def test_a_compressed_model(model, module, tool):
    assert_refused(module.compress(model.SerializeToString()), f"is compressed .* `{tool}`")


@pytest.mark.parametrize("kind", ["zip", "tar"])
def test_an_archive(model, tmp_path, kind):
    folder = write(model, tmp_path / "folder" / "model.onnx").parent
    archive = shutil.make_archive(tmp_path / "models", kind, folder)
    assert_refused(archive, f"is a {kind} archive; unpack it")


def test_a_path_that_is_not_a_file(tmp_path):
    assert_refused(tmp_path / "absent.onnx", "absent.onnx.*No such file")
    assert_refused(tmp_path, "Is a directory")


def test_a_download_that_stops_at_any_byte(model):
    whole = model.SerializeToString()
    for length in range(1, len(whole)):
        assert_refused(whole[:length], "truncated")


@pytest.mark.parametrize("as_coordinates", [True, False])
def test_sparse_initializers(model, as_coordinates):
    indices = np.argwhere(W) if as_coordinates else np.flatnonzero(W)
    parts = numpy_helper.from_array(W[W != 0], "w"), numpy_helper.from_array(indices)
    del model.graph.initializer[0]
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, W.shape))
    assert_works(model)


REFUSED_TYPES = {8, 14, 15, 27, 28}  # Strings, complex numbers and 6-bit floats.


@pytest.mark.parametrize("code", sorted(set(helper.get_all_tensor_dtypes()) - REFUSED_TYPES))
def test_each_element_type_as_numbers_and_as_bytes(code):
    values = np.float32([1, 1, 0.5, 1, 2]).astype(helper.tensor_dtype_to_np_dtype(code))
    model = parse("g () => (float[5] a, float[5] b) { a = Identity(listed) b = Identity(raw) }")
    model.graph.initializer.append(helper.make_tensor("listed", code, [5], values))
    model.graph.initializer.append(numpy_helper.from_array(values, "raw"))
    for output in run(model, {}).values():
        assert (output.dtype, output.tobytes()) == (values.dtype, values.tobytes())


def test_nodes_out_of_order():
    model = parse("""g (float[n] x, bool c) => (float[n] y) {
        y = If(c) <then_branch = yes () => (float[n] a) { a = Abs(t) t = Neg(late) },
                   else_branch = no () => (float[n] b) { b = Identity(x) }>
        late = Add(later, x)
        later = Mul(x, x)
    }""")
    assert run(model, {"x": B, "c": np.array(True)})["y"].tolist() == [2, 6, 12, 20]


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = Neg(z) z = Neg(y)", "cycle"),
        ("y = Neg(x) y = Abs(x)", "'y'"),
        ("y = Neg(ghost)", "'ghost' is not an input"),
        ("z = Neg(x)", "'y' is not an input"),
    ],
)
def test_graphs_that_make_no_sense(nodes, message):
    assert_refused(parse(f"g (float[n] x) => (float[n] y) {{ {nodes} }}"), message)


def test_missing_annotations(model):
    model.graph.output[0].ClearField("type")
    model.graph.input[0].type.tensor_type.ClearField("shape")
    assert_works(model)


def test_stale_annotations(model):
    model.graph.value_info.append(helper.make_tensor_value_info("p", TensorProto.INT8, [1, 9, 9]))
    model.graph.value_info.append(helper.make_tensor_value_info("gone", TensorProto.STRING, [1]))
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", TensorProto.FLOAT, [1]))
    assert_works(model)


def test_any_names(model, tmp_path):
    graph = model.graph
    names = {"x": "输入 0:0", "y": 'a/"b"\n{}%s\\', "p": "0", "w": "main", "b": "../\0"}
    for item in (*graph.input, *graph.output, *graph.initializer):
        item.name = names[item.name]
    for node in graph.node:
        node.name = "the same {} name"
        node.input[:] = map(names.get, list(node.input))
        node.output[:] = map(names.get, list(node.output))
    graph.input[0].type.tensor_type.shape.dim[0].dim_param = "批 size + 1 {}"
    supple.compile(model).save(tmp_path / "模型 1.supple")
    vm = supple.VM(supple.load(tmp_path / "模型 1.supple"))
    np.testing.assert_array_equal(vm.run({names["x"]: X})[names["y"]], X @ W + B)


def test_two_inputs_of_one_name():
    model = onnx.parser.parse_model(
        '<opset_import: ["": 21]> g (float x, float x) => (float y) { y = Neg(x) }'
    )
    with pytest.raises(supple.Error, match="two inputs are named 'x'"):
        supple.compile(model)
