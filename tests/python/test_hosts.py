"""The programs of apps/hosts, built against an installed package."""

import subprocess

import ml_dtypes
import numpy as np
import pytest

import small_decoder
import small_models
import supple
from apps.benchmark.engines import open_onnxruntime
from hosts import build_hosts, run_folders, write_inputs
from single_node import RANDOM, floats

SOFTMAX = small_models.parsed("net (float[N] x) => (float[N] y) { y = Softmax(x) }")


@pytest.fixture
def start(tmp_path):
    def start(host, exe, *arguments, text=""):
        exe.save(tmp_path / "model.supple")
        command = [build_hosts() / host, tmp_path / "model.supple", *map(str, arguments)]
        return subprocess.run(command, input=text, capture_output=True, text=True)

    return start


def test_a_checkout_says_how_to_get_the_package_that_a_wheel_carries():
    with pytest.raises(supple.Error, match="cmake --install"):
        supple.prefix()


def test_minimal_host_prints_the_output(start):
    x = floats(21)
    result = start("minimal", supple.compile(SOFTMAX), *x)
    assert result.returncode == 0
    np.testing.assert_allclose(np.float32(result.stdout.split()), np.exp(x) / np.exp(x).sum(), 1e-5)


def test_minimal_host_prints_the_cause_of_a_failure(start):
    result = start("minimal", supple.compile(SOFTMAX, dims={"N": 3}), 1, 2)
    assert result.returncode == 1 and "input 'x'" in result.stderr


def test_ranking_server_answers_each_request_and_refuses_bad_ones_alone(start):
    model, _ = small_models.ranker()
    requests = {
        f"r{number}": {"dense": floats(n, 5), "ids": RANDOM.integers(0, 100, (n, 2))}
        for number, n in enumerate(RANDOM.integers(1, 60, 200))
    }
    lines = [
        " ".join([name, *(str(x) for a, b in zip(*inputs.values(), strict=True) for x in (*a, *b))])
        for name, inputs in requests.items()
    ]
    bad = {"1 2 3": "7 features", "0 0 0 0 0 1 100": "100", "0 0 0 0 0 1 1.5": "'ids' cannot be"}
    lines[50:50] = ["", "none", *(f"bad{i} {features}" for i, features in enumerate(bad))]
    result = start("ranking_server", supple.compile(model, dims={"L": 2}), 8, text="\n".join(lines))

    assert result.returncode == 0 and len(result.stdout.splitlines()) == len(lines) - 1
    answers = dict(line.partition(" ")[::2] for line in result.stdout.splitlines())
    assert answers["none"] == ""
    for i, words in enumerate(bad.values()):
        assert answers[f"bad{i}"].startswith("error: ") and words in answers[f"bad{i}"]
    reference = open_onnxruntime(model, 1)
    for name, inputs in requests.items():
        want = reference(inputs)["probability"]
        positions, scores = np.float64([pair.split(":") for pair in answers[name].split()]).T
        np.testing.assert_allclose(scores, np.sort(want)[::-1][:10], atol=1e-5)
        np.testing.assert_allclose(scores, want[positions.astype(int)], atol=1e-5)


def test_ranking_server_refuses_a_model_with_rows_of_unknown_width(start):
    result = start("ranking_server", supple.compile(small_models.ranker()[0]), 2)
    assert result.returncode == 1 and "input 'ids' is int64[N, L]" in result.stderr


def test_tracker_carries_its_tracks_also_past_a_bad_frame():
    model, frames = small_models.tracker()
    bad = {"detections": np.int64([1])}
    series = [bad, *frames[:2], bad, *frames[2:]]
    results = run_folders([build_hosts() / "tracker"], supple.compile(model), series)
    assert "'detections'" in results.pop(3) and "'detections'" in results.pop(0)

    reference, state = open_onnxruntime(model, 1), {"tracks": floats(0), "frames": np.array(0)}
    for got, frame in zip(results, frames, strict=True):
        want = reference(frame | state)
        assert list(got) == ["shown"]
        np.testing.assert_allclose(got["shown"], want["shown"], 1e-6, strict=True)
        state = {name: want[f"next_{name}"] for name in state}
    assert len({len(got["shown"]) for got in results}) > 3


def test_folders_hold_narrow_types_scalars_and_sequences():
    model = small_models.parsed(
        """net (bfloat16[N,2] x, bool flag) => (bfloat16[N,2] y, seq(float[?,2]) rows, bool other) {
          y = Identity(x)
          wide = Cast<to = 1>(x)
          rows = SplitToSequence(wide)
          other = Not(flag)
        }"""
    )
    x = floats(3, 2).astype(ml_dtypes.bfloat16)
    inputs = {"x": x, "flag": np.array(False)}
    (got,) = run_folders([build_hosts() / "run_folders"], supple.compile(model), [inputs])
    np.testing.assert_array_equal(got["y"], x, strict=True)
    np.testing.assert_array_equal(np.concatenate(got["rows"]), np.float32(x), strict=True)
    np.testing.assert_array_equal(got["other"], np.array(True), strict=True)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda file: file[:-1], "truncated"),
        (lambda file: b"text", "not a .npy file"),
        (lambda file: file.replace(b"<f4", b">f4"), "'>f4' are not supported"),
        (lambda file: file.replace(b"False", b"True "), "not in C order"),
        (lambda file: file.replace(b"(3,)", b"(x,)"), "header is damaged"),
    ],
)
def test_a_file_that_cannot_be_read_is_named(start, tmp_path, damage, words):
    exe = supple.compile(SOFTMAX)
    file = write_inputs(tmp_path / "run", exe, {"x": floats(3)}) / "input_0.npy"
    file.write_bytes(damage(file.read_bytes()))
    result = start("run_folders", exe, file.parent)
    assert result.returncode == 1 and str(file) in result.stderr and words in result.stderr


@pytest.mark.parametrize("kind", ["grouped", "joined"])
def test_decode_continues_each_prompt_from_the_prefix_that_it_has(start, kind):
    dims = {"kv_cache_dim": small_decoder.HEAD} if kind == "grouped" else {}
    exe = supple.compile(small_decoder.decoder(kind), last_position=["logits"], dims=dims)
    prompts = [[5, 80, 3, 200], [5, 80, 9], [5, 80, 9], [], [7]]
    result = start("decode", exe, 20, text="".join(f"{' '.join(map(str, p))}\r\n" for p in prompts))
    logits = small_decoder.reference_logits(kind)
    assert [list(map(int, line.split())) for line in result.stdout.splitlines()] == [
        small_decoder.greedy(logits, prompt, 20) if prompt else [] for prompt in prompts
    ]
    assert "must be token ids" in start("decode", exe, 2, text="1 two").stderr
