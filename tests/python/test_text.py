"""Programs in the IR's text form, from source to results."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import supple
from supple import Data

ROOT = Path(__file__).parents[2]
LIST = ROOT / "tests" / "data" / "list.sir"
X = np.arange(6, dtype=np.float32)


def checked(source):
    return supple.VM(supple.compile(source, share_storage=False), threads=1, checked=True)


def linked(rows):
    result = Data("Nil")
    for row in reversed(rows):
        result = Data("Cons", np.float32(row), result)
    return result


def unlinked(data):
    rows = []
    while data.constructor == "Cons":
        row, data = data.fields
        rows.append(row.tolist())
    return rows


@pytest.fixture(scope="module")
def lists():
    return supple.VM(supple.compile(LIST))


def test_data_goes_in_and_comes_out(lists):
    outputs = lists.run({"rows": linked([[1], [], [2, 3]]), "scale": np.float32(10)})
    assert (unlinked(outputs["scaled"]), outputs["length"]) == ([[10], [], [20, 30]], 3)
    assert unlinked(lists.run({"rows": outputs["scaled"]})["scaled"]) == [[20], [], [40, 60]]
    assert lists.run({"rows": Data("Nil")})["scaled"].constructor == "Nil"


def test_recursion_may_be_deep(lists):
    outputs = lists.run({"rows": linked([[1]] * 100_000)})
    assert outputs["length"] == 100_000
    assert unlinked(outputs["scaled"]) == [[2]] * 100_000


@pytest.mark.parametrize(
    ("rows", "word"),
    [
        (Data("Leaf"), "Leaf"),
        (Data("Cons", X), "Cons"),
        (Data("Cons", X, X), "List"),
        (Data("Cons", X, Data("Cons", np.int64([1]), Data("Nil"))), "int64"),
        (Data("Cons", X.reshape(2, 3), Data("Nil")), r"\[2, 3\]"),
        ([X], "List"),
    ],
)
def test_malformed_data_is_refused(lists, rows, word):
    with pytest.raises(supple.Error, match=f"'rows'.*{word}"):
        lists.run({"rows": rows})


def test_closures_outlive_their_maker_and_are_kept_in_data(tmp_path):
    supple.compile("""
        type Step { Step(fn(f32[?]) -> f32[?]) }
        def @times(%x: f32[?], %factor: f32[]) -> f32[?] { mul(%x, %factor) }
        def @adder[n](%y: f32[n]) -> fn(f32[?]) -> f32[?] {
          %twice = add(%y, %y)
          fn(%x: f32[?]) -> f32[?] { add(%x, %twice) }
        }
        def @then(%first: Step, %g: fn(f32[?]) -> f32[?]) -> fn(f32[?]) -> f32[?] {
          match %first { Step(%f) => { fn(%x: f32[?]) -> f32[?] { %g(%f(%x)) } } }
        }
        def @main(%x: f32[n]) -> (y: f32[n]) {
          %last = if n > 3 { closure @times(f32[] {10}) } else { @adder[n](%x) }
          (@then(Step(@adder[n](%x)), %last)(%x),)
        }""").save(tmp_path / "closures.supple")
    vm = supple.VM(supple.load(tmp_path / "closures.supple"), checked=True)
    assert_array_equal(vm.run({"x": X})["y"], 30 * X)
    assert_array_equal(vm.run({"x": X[:3]})["y"], 5 * X[:3])


def test_recursion_on_dims():
    vm = checked("""
        def @sum[n in [1, 1000]](%x: f32[n]) -> f32[] {
          if n == 1 { reshape(%x, shape=[]) } else {
            %low = slice(%x, starts=[0], steps=[1], shape=[n // 2])
            %high = slice(%x, starts=[n // 2], steps=[1], shape=[n - n // 2])
            add(@sum[n // 2](%low), @sum[n - n // 2](%high))
          }
        }
        def @main(%x: f32[n]) -> (y: f32[]) { (@sum[n](%x),) }""")
    for n in (1, 2, 37):
        assert vm.run({"x": np.arange(n, dtype=np.float32)})["y"] == n * (n - 1) // 2
    with pytest.raises(supple.Error, match="dim n of @sum must be at least 1, but is 0"):
        vm.run({"x": X[:0]})


MUTUAL_TAIL_CALLS = """
def @even[n](%total: i64[]) -> i64[] {
  if n == 0 { %total } else { @odd[n - 1](add(%total, i64[] {1})) }
}
def @odd[n](%total: i64[]) -> i64[] {
  %rest = closure @even[max(n - 1, 0)]()
  if n == 0 { %total } else { %rest(add(%total, i64[] {2})) }
}
def @main(%n: i64[]) -> (total: i64[]) {
  match_values(%n) : [n]
  (@even[n](i64[] {0}),)
}"""
PRINT_GROWTH = """
import re, sys, numpy, supple
def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
vm = supple.VM(supple.load(sys.argv[1]), threads=1)
vm.run({"n": numpy.int64(10)})
before = peak()
print(vm.run({"n": numpy.int64(2_000_000)})["total"], peak() - before)
"""


def test_tail_calls_take_constant_memory(tmp_path):
    # Frames are on the heap, so only the peak memory of a fresh process shows them.
    supple.compile(MUTUAL_TAIL_CALLS).save(tmp_path / "calls.supple")
    command = [sys.executable, "-c", PRINT_GROWTH, tmp_path / "calls.supple"]
    total, kilobytes = map(int, subprocess.check_output(command).split())
    assert total == 3_000_000
    assert kilobytes < 8_000


def test_tuples_sequences_optionals_and_ranks():
    vm = checked("""
        def @main(%pair: (f32[?], i64[]), %s: seq<f32[?]>, %any: f32[rank 0 | 1])
            -> (longer: seq<f32[?]>, first: optional<f32[?]>, sizes: (i64[], i64[])) {
          match_values(sequence_length(%s)) : [count]
          %first: optional<f32[?]> =
              if count > 0 { sequence_make(sequence_at(%s, dims=[0])) } else { sequence_make() }
          (sequence_append(%s, %pair.0), %first, (%pair.1, rank(%any)))
        }""")
    outputs = vm.run({"pair": (X, np.int64(7)), "s": [], "any": X})
    assert (len(outputs["longer"]), outputs["first"], outputs["sizes"]) == (1, None, (7, 1))
    outputs = vm.run({"pair": (X, np.int64(7)), "s": [X[:2]], "any": X[0]})
    assert [len(each) for each in outputs["longer"]] == [2, 6]
    assert (outputs["first"].tolist(), outputs["sizes"]) == ([0, 1], (7, 0))


def test_the_manual_s_examples():
    manual = (ROOT / "docs" / "ir.md").read_text(encoding="utf-8")
    fold, square = map(checked, re.findall(r"```sir\n(.*?)```", manual, re.DOTALL))
    leaf = Data("Leaf", np.float32([1, 2]))
    assert fold.run({"tree": Data("Node", leaf, leaf)})["total"].tolist() == [2, 4]
    assert square.run({"x": np.float32([2, -1, 3]), "k": np.int64(2)})["y"].tolist() == [16, 81]


@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace("  ", "\t").rstrip(),
        lambda text: text.replace("\n", " \n\n") + "# The end",
    ],
    ids=["windows", "cr", "tabs", "loose"],
)
def test_files_as_editors_save_them(save, tmp_path):
    path = tmp_path / "list.sir"
    path.write_bytes(save(LIST.read_text(encoding="utf-8")).encode())
    outputs = supple.VM(supple.compile(path)).run({"rows": linked([[1, 2]])})
    assert unlinked(outputs["scaled"]) == [[2, 4]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no function @main"),
        (b"def @main() -> () {\n  %x\n}", "line 2, column 3: %x is not defined here"),
        (b"def @main(%x: f32[2]) -> (f32[3]) { (%x,) }", "line 1, .* must be 3, but is 2"),
        (b"def @main(%f: fn() -> ()) -> () { () }", "cannot be an input or an output"),
        ("def @main() -> () { () }".encode("utf-16"), "UTF-16"),
    ],
)
def test_mistakes_in_a_file_are_explained(content, message, tmp_path):
    (tmp_path / "bad.sir").write_bytes(content)
    with pytest.raises(supple.Error, match=message):
        supple.compile(tmp_path / "bad.sir")


def with_k(expression):
    """A program whose line 3 computes from a vector `%x` of `n` and a number `k`."""
    return f"""def @main(%x: f32[n], %k: i64[]) -> (y: f32[?]) {{
        match_values(%k) : [k]
        (neg({expression}),)
    }}"""


def test_failures_name_their_line_or_origin():
    vm = checked("""def @main(%x: f32[n], %y: f32[n], %i: i64[]) -> (z: f32[]) {
        require(n != 1, "{} is too few", n) from "the guard"
        (exp(gather(add(%x, %y), %i, follows=[-1], shape=[])),)
    }""")
    for x, y, message in [
        (X, X[:2], "input 'y': axis 0 of %y must be 6, but is 2"),
        (X[:1], X[:1], "the guard: 1 is too few"),
        (X, X, "line 3: index 9 is out of range for an axis of size 6"),
    ]:
        with pytest.raises(supple.Error, match=message):
            vm.run({"x": x, "y": y, "i": np.int64(9)})


@pytest.mark.parametrize(
    ("expression", "good", "bad"),
    [
        ("slice(%x, starts=[k], steps=[1], shape=[2])", 4, [5, -1, 2**63 - 1]),
        ("slice(%x, starts=[0], steps=[1], shape=[k])", 6, [7, -1]),
        ("slice(%x, starts=[2], steps=[k], shape=[3])", -1, [2, -2, -(2**63)]),
        ("reshape(%x, shape=[k])", 6, [7, -6]),
        ("reshape(reshape(%x, shape=[k, n // k]), shape=[n])", 2, [4, -2]),
        ("gather(%x, follows=[0], shape=[k])", 6, [7]),
        ("scatter(%x, broadcast(f32[] {1}, shape=[k]), follows=[0])", 6, [7]),
        ("gather(%x, %k, follows=[-1], shape=[1])", -6, [6, -7]),
        ("broadcast(f32[] {1}, shape=[k])", 0, [-1, 2**62]),
        ("broadcast(%x, shape=[broadcast(n, k)])", 1, [7]),
        ("pad(%x, f32[] {0}, before=[-2], shape=[k])", 9, [-1]),
        ("match_shape(%x) : f32[k]", 6, [7]),
        ("sequence_at(sequence_make(%x), dims=[k])", -1, [1, -2]),
    ],
)
def test_nothing_is_read_out_of_bounds(expression, good, bad):
    vm = supple.VM(supple.compile(with_k(expression)))
    vm.run({"x": X, "k": np.int64(good)})
    for k in bad:
        with pytest.raises(supple.Error, match=r"^line 3: "):
            vm.run({"x": X, "k": np.int64(k)})


@pytest.mark.parametrize(
    "source",
    [
        """def @main() -> (f32[1000]) {
          %t: f32[1000] = alloc_tensor(alloc_storage(4), 0)
          (%t,)
        }""",
        """def @main(%x: f32[n]) -> (f32[n]) {
          kill(%x)
          (neg(%x),)
        }""",
        """kernel @k[n, m](%a: f32[n], %b: f32[m]) -> f32[?] { add(%a, %b) }
        def @main(%a: f32[n], %b: f32[m]) -> (f32[?]) { (@k[n, m](%a, %b),) }""",
        with_k("empty(shape=[n], dtype=f32)"),
    ],
    ids=["alloc_tensor", "kill", "kernel", "empty"],
)
def test_lowered_forms_are_refused(source):
    with pytest.raises(supple.Error, match=r"^line \d+, column \d+: "):
        supple.compile(source)
