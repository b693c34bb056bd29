"""`supple.compile` on a `torch.export.ExportedProgram`."""

import io
import math
import re
from collections import namedtuple

import numpy as np
import pytest

import supple

torch = pytest.importorskip("torch")
pytest.importorskip("onnxscript")
nn, Dim = torch.nn, torch.export.Dim


class Function(nn.Module):
    def __init__(self, forward):
        super().__init__()
        self.forward = forward


def export(model, *inputs, **shapes):
    model = model if isinstance(model, nn.Module) else Function(model)
    return torch.export.export(model, inputs, dynamic_shapes=shapes or None)


def run(exe, **inputs):
    return supple.VM(exe).run(inputs)


def shapes_of(exe):
    return {port.name: port.shape for port in exe.inputs}


def assert_close(got, want):
    np.testing.assert_allclose(got, want.detach().numpy(), rtol=1e-4, atol=1e-5, strict=True)


@pytest.fixture(scope="module")
def linear():
    """A model, and its program for batches of 3 to 9."""
    model = nn.Sequential(nn.Linear(4, 3), nn.Dropout(), nn.BatchNorm1d(3)).eval()
    return model, export(model, torch.ones(5, 4), input={0: Dim("batch", min=3, max=9)})


def test_it_keeps_names_and_bounds(linear):
    model, program = linear
    exe = supple.compile(program)
    assert shapes_of(exe) == {"input": ("batch", 4)}
    assert [(port.name, port.shape) for port in exe.outputs] == [("output", ("batch", 3))]
    assert supple.inspect(exe).peak_bytes is not None
    for batch in (3, 9):
        x = torch.randn(batch, 4)
        assert_close(run(exe, input=x)["output"], model(x))
    for batch in (2, 10):
        with pytest.raises(supple.Error, match="batch"):
            run(exe, input=torch.ones(batch, 4))


@pytest.mark.parametrize("key", ["batch", "input:0"])
def test_given_bounds_narrow_the_programs(linear, key):
    exe = supple.compile(linear[1], bounds={key: (1, 6)})
    assert run(exe, input=torch.ones(6, 4))["output"].shape == (6, 3)
    for batch in (2, 7):
        with pytest.raises(supple.Error, match="batch"):
            run(exe, input=torch.ones(batch, 4))


def test_hints_must_lie_within_the_programs_bounds(linear):
    assert shapes_of(supple.compile(linear[1], dims={"batch": 4})) == {"input": (4, 4)}
    with pytest.raises(supple.Error, match="contradict"):
        supple.compile(linear[1], dims={"batch": 10})
    with pytest.raises(supple.Error, match=r"bounds of dim 'batch'.*3\.\.9"):
        supple.compile(linear[1], bounds={"batch": (10, None)})


def test_inspect_takes_a_program(linear):
    assert "batch" in str(supple.inspect(linear[1]))


def test_a_loaded_program_keeps_its_bounds(linear):
    file = io.BytesIO()
    torch.export.save(linear[1], file)
    file.seek(0)
    exe = supple.compile(torch.export.load(file))
    assert shapes_of(exe) == {"input": ("input_dim0", 4)}
    with pytest.raises(supple.Error, match="input_dim0"):
        run(exe, input=torch.ones(10, 4))


def test_large_weights_go_through_a_temporary_file(linear, monkeypatch, tmp_path):
    model = nn.Linear(40, 30)
    monkeypatch.setattr("supple._torch.exporter.MOST_BYTES_IN_MEMORY", 0)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    x = torch.randn(2, 40)
    program = export(model, x)
    with supple._torch.as_onnx(program) as (path, _):
        assert sum(file.stat().st_size for file in path.parent.iterdir()) > 4 * 40 * 30
    assert_close(run(supple.compile(program), input=x)["output"], model(x))
    assert not list(tmp_path.glob("supple-*"))


def test_an_automatic_dim_takes_0_and_1():
    exe = supple.compile(export(lambda x: x.cumsum(0), torch.ones(4, 2), x={0: Dim.AUTO}))
    assert shapes_of(exe) == {"x": ("x_dim0", 2)}
    for size in (0, 1, 5):
        x = torch.randn(size, 2)
        assert_close(run(exe, x=x)["output"], x.cumsum(0))


def test_shared_and_derived_dims():
    n, k = Dim("n", max=8), Dim("k", min=2, max=5)
    inputs = map(torch.ones, (3, 3, 6, 7))
    shapes = {"x": {0: n}, "y": {0: n}, "twice": {0: 2 * n}, "odd": {0: 2 * k + 1}}
    exe = supple.compile(
        export(lambda x, y, twice, odd: (x + y, twice - 1, -odd), *inputs, **shapes)
    )
    assert list(shapes_of(exe).values()) == [("n",), ("n",), ("2*n",), ("2*k + 1",)]

    def run_at(*sizes):
        return run(exe, **dict(zip(shapes, map(torch.ones, sizes), strict=True)))

    assert [list(each) for each in run_at(1, 1, 2, 5).values()] == [[2], [0, 0], [-1] * 5]
    for sizes, message in [
        ((2, 1, 4, 5), r"requires y\.shape\[0\] == x"),
        ((2, 2, 6, 5), r"requires .*twice\.shape\[0\]"),
        ((2, 2, 4, 6), r"requires odd\.shape\[0\] % 2 == 1"),
        ((2, 2, 4, 13), "odd"),
    ]:
        with pytest.raises(supple.Error, match=message):
            run_at(*sizes)


def test_sizes_that_would_take_another_branch_are_refused():
    def function(parts):
        x = parts["x"]
        return x + 1 if (x.shape[0] // 2) % 2 == 0 else x - 1

    exe = supple.compile(export(function, {"x": torch.ones(4)}, parts={"x": {0: Dim.AUTO}}))
    assert list(run(exe, parts_x=torch.ones(9))["output"]) == [2] * 9
    with pytest.raises(supple.Error, match=r"requires .*parts_x\.shape\[0\] // 2"):
        run(exe, parts_x=torch.ones(6))


@pytest.mark.parametrize("traced", [5, 6])
def test_what_the_exporter_assumes_of_sizes_is_enforced(traced):
    """It makes this a pool with a fixed window. Its releases differ in which sizes remain."""
    pool = nn.AdaptiveAvgPool2d(2)
    program = export(pool, torch.ones(1, 1, traced, 4), input={2: Dim.AUTO})
    x = torch.randn(1, 1, traced + 2, 4)
    for _ in range(2):
        try:
            got = run(supple.compile(program), input=x)["output"]
        except supple.Error as error:
            assert re.search(r"axis 2 of input 'input'|input\.shape\[2\]|1, 1, 5, 4", str(error))
        else:
            assert_close(got, pool(x))


def test_outputs_have_their_keys_as_names():
    Pair = namedtuple("Pair", "low high")

    def function(x, count):
        y = x * count
        return {"x": x, "range": Pair(y.min(), y.max()), "rest": [y, None, y, x.shape[0]]}

    exe = supple.compile(export(function, torch.ones(3), 4, x={0: Dim("n")}, count=Dim.AUTO))
    outputs = run(exe, x=torch.tensor([1.0, 2.0]), count=np.int64(3))
    assert {name: value.tolist() for name, value in outputs.items()} == {
        "x_output": [1, 2],
        "range_low": 3,
        "range_high": 6,
        "rest_0": [3, 6],
        "rest_2": [3, 6],
        "rest_3": 2,
    }


def test_branches_and_sizes_that_depend_on_data():
    def function(x):
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))[x.abs() > 1]

    exe = supple.compile(export(function, torch.ones(4), x={0: Dim("n")}))
    for x, branch in (torch.arange(5.0), torch.sin), (-torch.arange(7.0), torch.cos):
        assert_close(run(exe, x=x)["output"], branch(x)[2:])


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        return x + self.calls.add_(1)


@pytest.mark.parametrize(
    "model, message",
    [
        (nn.Sequential(nn.Dropout()), r"dropout is in training mode in '0'.*\.eval\(\)"),
        (nn.Sequential(nn.BatchNorm1d(3)), r"batch norm is in training mode in '0'"),
        (Counter(), "changes its buffer 'calls' in place"),
        (lambda x: x.add_(1) * 2, "changes its input 'x' in place"),
        (lambda x: torch.linalg.eigvalsh(x), "cannot export the model to ONNX.*eigh"),
        (lambda x: x.T.as_strided((2,), (1,)), "as_strided"),
        (lambda x: torch.fft.fft(x), "is complex"),
        (lambda x: (x + 1, 7), "the Python constant 7"),
    ],
)
def test_what_cannot_be_compiled_is_named(model, message):
    program = export(model, torch.ones(3, 3))
    with pytest.raises(supple.Error, match=message):
        supple.compile(program)


def test_a_module_is_told_how_to_get_here():
    with pytest.raises(supple.Error, match=r"torch\.export\.export"):
        supple.compile(nn.ReLU())


@pytest.mark.deep
def test_weights_of_more_than_two_gigabytes():
    model = nn.Embedding(2**19 + 2**15, 1024)
    ids = torch.tensor([0, 2**19 + 2**15 - 1, 12345])
    assert_close(run(supple.compile(export(model, ids)), input=ids)["output"], model(ids))


def test_a_program_whose_sizes_depend_on_data_compiles_twice():
    program = export(lambda x: x[x > 0] * 2, torch.ones(4), x={0: Dim("n")})
    for _ in range(2):
        assert list(run(supple.compile(program), x=torch.tensor([1.0, -1, 3]))["output"]) == [2, 6]


@pytest.mark.parametrize(
    "holds",
    [
        lambda n: n * 0.3 > 1.4,
        lambda n: math.floor(n / 2.5) + math.ceil(n / 4) != 3,
        lambda n: round(n * 0.5) >= 3,
        lambda n: torch.sym_int(torch.sym_sqrt(n)) == 2,
    ],
)
def test_a_branch_on_floats_of_sizes_is_enforced(holds):
    program = export(
        lambda x: x + 1 if holds(x.shape[0]) else x - 1, torch.ones(8), x={0: Dim.AUTO}
    )
    exe = supple.compile(program)
    for size in range(2, 12):
        if holds(size):
            assert run(exe, x=torch.ones(size))["output"].sum() == 2 * size
        else:
            with pytest.raises(supple.Error):
                run(exe, x=torch.ones(size))


def test_a_branch_that_cannot_be_checked_is_refused():
    def forward(x):
        return x + 1 if torch._sym_sin(x.shape[0]) > 0 else x - 1

    with pytest.raises(supple.Error, match="holds only if .*sin.*cannot check"):
        supple.compile(export(forward, torch.ones(8), x={0: Dim.AUTO}))
