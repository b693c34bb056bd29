"""The cache on disk behind `supple.ort.InferenceSession`."""

import logging
import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx.parser
import pytest
from onnx import external_data_helper, helper, numpy_helper

import supple
import supple.ort
from supple import _core
from supple.ort._cache import compile_cached


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SUPPLE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("SUPPLE_CACHE_FROM_MEMORY", "1")
    monkeypatch.delenv("SUPPLE_CACHE_MB", raising=False)
    monkeypatch.delenv("SUPPLE_CACHE_MAPPED", raising=False)
    return tmp_path / "cache"


class Compilations(logging.Handler):
    """Counts them by the cache's log, and calls `before` as each starts."""

    count = 0
    before = staticmethod(lambda: None)

    def emit(self, record):
        if "compiling" in record.getMessage():
            self.count += 1
            self.before()

    def __len__(self):
        return self.count


@pytest.fixture
def compilations(caplog):
    caplog.set_level(logging.INFO, "supple")
    handler, logger = Compilations(), logging.getLogger("supple")
    logger.addHandler(handler)
    yield handler
    logger.removeHandler(handler)


def lookup(first, rows=1000):
    """A model that maps 0 to `first`, from a table of 4 bytes a row."""
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21]>
        g (int64[n] i) => (float[n] y) { y = Gather(table, i) }""")
    table = np.arange(first, first + rows, dtype=np.float32)
    model.graph.initializer.append(numpy_helper.from_array(table, "table"))
    return model


def answer(model, options=None):
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return supple.ort.InferenceSession(source, options).run(None, {"i": [0]})[0].item()


def test_the_content_counts_and_not_the_path(tmp_path, cache, compilations):
    path = tmp_path / "模型 one.onnx"
    onnx.save(lookup(1), path)
    assert (answer(path), answer(path), answer(lookup(1))) == (1, 1, 1)
    assert len(compilations) == len(list(cache.iterdir())) == 1

    before = path.stat()
    onnx.save(lookup(2), path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert answer(path) == 2


def test_a_model_in_memory_reaches_the_disk_only_if_asked(tmp_path, cache, monkeypatch):
    monkeypatch.delenv("SUPPLE_CACHE_FROM_MEMORY")
    with open(os.memfd_create("model"), "wb", buffering=0) as nameless:
        nameless.write(lookup(2).SerializeToString())
        assert (answer(lookup(1)), answer(f"/proc/self/fd/{nameless.fileno()}")) == (1, 2)
    assert not cache.exists()
    onnx.save(lookup(3), tmp_path / "model.onnx")
    assert (answer(tmp_path / "model.onnx"), len(list(cache.iterdir()))) == (3, 1)
    monkeypatch.setenv("SUPPLE_CACHE_FROM_MEMORY", "yes")
    with pytest.raises(supple.Error, match="SUPPLE_CACHE_FROM_MEMORY: expected 0 or 1"):
        answer(lookup(1))


def test_a_session_owns_its_entry_unless_asked_to_map_it(cache, monkeypatch):
    content = lookup(1).SerializeToString()
    answer(content)
    (entry,) = cache.iterdir()
    owning = supple.ort.InferenceSession(content)
    assert str(entry) not in Path("/proc/self/maps").read_text()
    monkeypatch.setenv("SUPPLE_CACHE_MAPPED", "1")
    sharing = supple.ort.InferenceSession(content)
    assert str(entry) in Path("/proc/self/maps").read_text()
    assert sharing.run(None, {"i": [5]})[0] == 6
    del sharing
    entry.write_bytes(b"")
    assert owning.run(None, {"i": [5]})[0] == 6


def test_the_key_covers_every_piece_of_a_large_file(tmp_path):
    path, weights, rows = tmp_path / "model.onnx", tmp_path / "weights.bin", 2**17 + 1
    onnx.save(lookup(0, rows), path, save_as_external_data=True, location=weights.name)
    table = np.fromfile(weights, np.float32)
    for row in (2**16 - 1, 2**16, rows - 1, 0):
        table[row] = -1
        table.tofile(weights)
        assert supple.ort.InferenceSession(path).run(None, {"i": [row]})[0] == -1


def test_external_data_counts(tmp_path, compilations):
    path, weights = tmp_path / "model.onnx", tmp_path / "weights.bin"
    onnx.save(lookup(1), path, save_as_external_data=True, location=weights.name)
    assert (answer(path), answer(path), len(compilations)) == (1, 1, 1)
    weights.write_bytes(np.full(1000, 5, np.float32).tobytes())
    assert answer(path) == 5
    with pytest.raises(supple.Error, match="given by its path"):
        answer(path.read_bytes())
    weights.unlink()
    with pytest.raises(supple.Error, match="weights.bin' is missing"):
        answer(path)


def test_a_model_may_have_more_files_than_a_process_has_descriptors(tmp_path, compilations):
    model, path = lookup(1), tmp_path / "model.onnx"
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    most = len(os.listdir("/proc/self/fd")) + 2 * len(os.sched_getaffinity(0)) + 20
    model.graph.initializer.extend(
        numpy_helper.from_array(np.ones(200), f"a{i}") for i in range(most)
    )
    onnx.save(model, path, save_as_external_data=True, all_tensors_to_one_file=False)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, limits[1]))
    try:
        assert (answer(path), answer(path), len(compilations)) == (1, 1, 1)
        np.full(1000, 5, np.float32).tofile(tmp_path / "table")
        assert answer(path) == 5
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_external_data_is_found_wherever_a_tensor_can_be():
    def tensor(location):
        proto = numpy_helper.from_array(np.zeros(1), location)
        external_data_helper.set_external_data(proto, location)
        return proto

    def constant(location):
        return helper.make_node("Constant", [], ["c"], value=tensor(location))

    branch = helper.make_graph([constant("a")], "branch", [], [], [tensor("b")])
    sparse = helper.make_sparse_tensor(tensor("c"), tensor("d"), [1])
    choice = helper.make_node("If", [], [], then_branch=branch)
    graph = helper.make_graph([choice], "g", [], [], [tensor("e")], sparse_initializer=[sparse])
    function = helper.make_function("local", "f", [], [], [constant("f")], [])
    content = helper.make_model(graph, functions=[function]).SerializeToString()
    assert _core.outline(content)[0] == [name.encode() for name in "abcdef"]
    for end in range(len(content)):
        _core.outline(content[:end])


def test_dims_count_and_threads_do_not(compilations):
    options = supple.ort.SessionOptions()
    answer(lookup(1), options)
    options.intra_op_num_threads = 1
    answer(lookup(1), options)
    assert len(compilations) == 1
    options.add_free_dimension_override_by_name("n", 1)
    answer(lookup(1), options)
    assert len(compilations) == 2


def test_every_option_counts_in_either_spelling(tmp_path, compilations):
    content = lookup(1).SerializeToString()
    spellings = [
        ({}, {"skip_padding": "False"}),
        ({"target": "cpu:aarch64"}, {"target": "cpu:aarch64"}),
        ({"dims": {"n": 2}}, {"dims": " n = 2, "}),
        ({"bounds": {"n": (1, 8)}}, {"bounds": "n=1..8"}),
        ({"bounds": {"i:0": (None, 8)}}, {"bounds": "i:0=..8"}),
        ({"preferred": [{"n": 2}, {"n": 3}]}, {"preferred": "n=2;n=3"}),
        ({"skip_padding": True}, {"skip_padding": "1"}),
        ({"weights": "int8"}, {"weights": "int8"}),
        ({"activations": "int8"}, {"activations": "int8"}),
        ({"winograd": False, "optimize": False}, {"winograd": "0", "optimize": "false"}),
        ({"residue_variants": 0}, {"residue_variants": "0"}),
    ]
    for count, (keywords, texts) in enumerate(spellings, 1):
        compile_cached(content, keywords)
        compile_cached(content, {}, texts)
        assert len(compilations) == count, texts
    compile_cached(content, {"dump": tmp_path / "dump"})
    assert list((tmp_path / "dump").iterdir())


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("skip_pading", "1", "unknown option 'skip_pading': the compiler has .*skip_padding"),
        ("skip_padding", "yes", "option 'skip_padding': expected 0 or 1, got 'yes'"),
        ("dims", "n", "option 'dims': expected NAME=VALUE, got 'n'"),
        ("dims", "n=-1", "option 'dims': expected a whole number, got '-1'"),
        ("bounds", "n=4", r"option 'bounds': expected MIN\.\.MAX, got '4'"),
        ("weights", "int3", "unknown form of weights 'int3'"),
    ],
)
def test_a_wrong_text_is_refused(name, text, message):
    with pytest.raises(supple.Error, match=message):
        compile_cached(lookup(1).SerializeToString(), {}, {name: text})


def test_given_initializers_count_and_reach_the_disk_only_if_asked(tmp_path, cache, monkeypatch):
    path = tmp_path / "model.onnx"
    onnx.save(lookup(1), path, save_as_external_data=True, location="weights.bin")
    (tmp_path / "weights.bin").unlink()

    def first(table):
        exe = compile_cached(path, {"initializers": {"table": table, "absent": table}})
        return supple.VM(exe).run({"i": np.zeros(1, np.int64)})["y"].item()

    with pytest.raises(supple.Error, match=r"'table': it is float32\[1000\], and cannot be repl"):
        first(np.zeros(999, np.float32))
    onnx.save(lookup(1), path)
    assert [first(np.full(1000, value, np.float32)) for value in (5, 6, 5)] == [5, 6, 5]
    assert len(list(cache.iterdir())) == 2
    monkeypatch.delenv("SUPPLE_CACHE_FROM_MEMORY")
    assert (first(np.full(1000, 7, np.float32)), len(list(cache.iterdir()))) == (7, 2)


def test_the_build_counts(tmp_path, cache):
    """A copy of the compiler differs only in its build ID."""
    (library,) = _core.library_folder().glob("libsupple_compiler.so.*")
    with open(shutil.copy(library, tmp_path), "r+b") as copy:
        start = copy.read(4096).index(b"\x03\0\0\0GNU\0") + 8
        copy.seek(start)
        copy.write(b"other")
    onnx.save(lookup(1), tmp_path / "model.onnx")
    client = "import supple.ort; supple.ort.InferenceSession('model.onnx')"
    for variables, entries in [({}, 1), ({}, 1), ({"LD_LIBRARY_PATH": str(tmp_path)}, 2)]:
        subprocess.run(
            [sys.executable, "-c", client], cwd=tmp_path, env=os.environ | variables, check=True
        )
        assert len(list(cache.iterdir())) == entries


def test_a_model_that_changes_while_it_compiles_is_not_kept(tmp_path, cache, compilations):
    path = tmp_path / "model.onnx"
    onnx.save(lookup(1), path)
    compilations.before = lambda: onnx.save(lookup(2), path)
    assert answer(path) == 2
    assert not list(cache.iterdir())


@pytest.mark.parametrize(
    "damage",
    [lambda old: b"", lambda old: old[:200], lambda old: old[:-999] + b"?" * 999],
    ids=["empty", "truncated", "overwritten"],
)
def test_a_damaged_entry_is_replaced(cache, compilations, damage):
    answer(lookup(1))
    (entry,) = cache.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert (answer(lookup(1)), answer(lookup(1)), len(compilations)) == (1, 1, 2)


def test_a_folder_that_cannot_be_made_draws_a_warning(cache, caplog):
    cache.touch()
    assert answer(lookup(1)) == 1
    assert "not cached" in caplog.text


def test_an_entry_that_cannot_be_written_draws_a_warning(cache, caplog):
    # Permissions would not stop root, so folders stand in the way of the files.
    answer(lookup(1))
    (entry,) = cache.iterdir()
    entry.unlink()
    for suffix in (".supple", ".lock"):
        entry.with_suffix(suffix).mkdir()
    assert answer(lookup(1)) == 1
    assert "not cached" in caplog.text


def test_a_folder_that_everyone_may_write_is_not_trusted(cache, compilations, caplog):
    answer(lookup(1))
    cache.chmod(0o777)
    answer(lookup(1))
    assert len(compilations) == 2
    assert "every user may write" in caplog.text


def test_the_entry_used_longest_ago_goes_first(cache, monkeypatch, compilations):
    monkeypatch.setenv("SUPPLE_CACHE_MB", "1")
    for first, rows, compiled in [
        (1, 100_000, 1),
        (2, 100_000, 2),
        (1, 100_000, 2),
        (3, 100_000, 3),
        (4, 300_000, 4),  # Too large to keep, it displaces nothing.
        (1, 100_000, 4),
        (2, 100_000, 5),
    ]:
        assert (answer(lookup(first, rows)), len(compilations)) == (first, compiled)
        assert sum(entry.stat().st_size for entry in cache.iterdir()) <= 10**6
        for entry in cache.iterdir():  # The file system's clock may be coarse.
            os.utime(entry, (0, entry.stat().st_mtime - 10))


def test_only_old_leftovers_are_swept(cache):
    cache.mkdir()
    old, fresh, foreign = (cache / name for name in (".supple-1-2", ".supple-3-4", "mine.supple"))
    for path in (old, fresh, foreign):
        path.touch()
    for path in (old, foreign):
        os.utime(path, (0, 0))
    answer(lookup(1))
    assert [path.exists() for path in (old, fresh, foreign)] == [False, True, True]


def test_a_limit_of_zero_turns_the_cache_off(cache, monkeypatch):
    monkeypatch.setenv("SUPPLE_CACHE_MB", "0")
    assert answer(lookup(1)) == 1
    assert not cache.exists()
    monkeypatch.setenv("SUPPLE_CACHE_MB", "2G")
    with pytest.raises(supple.Error, match="SUPPLE_CACHE_MB: expected a whole number"):
        answer(lookup(1))


def test_processes_that_start_together_compile_once(tmp_path, cache):
    client = """
import logging, sys, supple.ort
logging.basicConfig(level=logging.INFO, stream=sys.stdout, format="%(message)s")
print("ready", flush=True)
sys.stdin.read()
assert supple.ort.InferenceSession(sys.argv[1]).run(None, {"i": [0]})[0] == 1
"""
    onnx.save(lookup(1), tmp_path / "model.onnx")
    command = [sys.executable, "-c", client, tmp_path / "model.onnx"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen(command, **pipes) for _ in range(3)]
    for process in processes:
        assert process.stdout.readline() == "ready\n"
    for process in processes:
        process.stdin.close()
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert (
        "".join(process.stdout.read() for process in processes) == "supple: compiling the model\n"
    )
    assert len(list(cache.iterdir())) == 1
