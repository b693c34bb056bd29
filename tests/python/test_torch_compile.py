"""`torch.compile(backend="supple")`. The package must be installed, for its entry point."""

import copy
import logging
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import supple

torch = pytest.importorskip("torch")
pytest.importorskip("onnxscript")
nn, assert_close = torch.nn, torch.testing.assert_close


@pytest.fixture(autouse=True)
def compilations(caplog):
    """Gives how often Supple has compiled in this test, which runs without gradients."""
    torch.compiler.reset()
    torch.manual_seed(0)
    caplog.set_level(logging.INFO, "supple.torch")
    with torch.no_grad():
        yield lambda: sum(record.name == "supple.torch" for record in caplog.records)


def compiled(model, **keywords):
    return torch.compile(model, backend="supple", **keywords)


def small_model():
    return nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3)).eval()


def test_importing_supple_leaves_torch_alone():
    check = "import sys, supple; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


@pytest.mark.parametrize("dynamic", [None, True])
def test_it_compiles_once_for_all_shapes(compilations, dynamic):
    model = nn.Sequential(nn.Conv2d(3, 4, 3, 2), nn.BatchNorm2d(4), nn.Conv2d(4, 4, 1)).eval()
    fast = compiled(model, dynamic=dynamic)
    # At first the sizes are equal, which Dynamo would take for a rule.
    for batch, height, width in (9, 9, 9), (2, 12, 7), (17, 8, 30), (3, 64, 64):
        x = torch.randn(batch, 3, height, width)
        assert_close(fast(x), model(x))
    with torch.enable_grad():
        assert_close(fast(x), model(x))
    assert compilations() == 1
    for x in torch.randn(1, 3, 9, 9), torch.randn(1, 3, 20, 11):
        assert_close(fast(x), model(x))
    assert compilations() == 2


def test_static_shapes_on_request(compilations):
    fast = compiled(lambda x: x * 2, dynamic=False)
    assert [fast(torch.ones(size)).sum().item() for size in (2, 3)] == [4, 6]
    assert compilations() == 2


def test_each_side_of_a_graph_break_compiles_once(compilations):
    def function(x):
        rows, y = x.shape[0], x.exp()
        torch._dynamo.graph_break()
        return y.relu_().reshape(rows, 2, -1) / rows

    fast = compiled(function)
    for x in torch.randn(4, 4), torch.randn(3, 6), torch.randn(7, 10):
        assert_close(fast(x), function(x))
    assert compilations() == 2


def test_branches_on_sizes():
    def function(x):
        return x + 1 if x.shape[0] % 2 else x - 1

    fast = compiled(function)
    for size in (4, 5, 6, 7, 1, 0):
        assert_close(fast(torch.ones(size)), function(torch.ones(size)))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_changed_weights_are_never_stale(mode):
    with mode():
        model, x = small_model(), torch.randn(5, 4)
        fast, weight = compiled(model), model[0].weight
        for change in [
            lambda: None,
            lambda: model.load_state_dict(small_model().state_dict()),
            lambda: weight.mul_(2),
            lambda: weight.data[1, 2].add_(1),
            lambda: setattr(weight, "data", torch.randn(3, 4)),
            lambda: model[1].running_mean.data.add_(1),
            lambda: setattr(model[0], "bias", nn.Parameter(torch.randn(3))),
        ]:
            change()
            for _ in range(10):
                assert_close(fast(x), copy.deepcopy(model)(x))


@pytest.mark.parametrize("freezing", [False, True])
def test_a_change_reaches_every_graph_that_froze_the_weight(freezing):
    model = small_model()
    # This setting of Inductor's makes Dynamo keep the weights inside the graph.
    fast = torch._inductor.config.patch(freezing=freezing)(compiled(model))
    for _ in range(2):
        for x in torch.randn(5, 4), torch.randn(1, 4):
            assert_close(fast(x), model(x))
        model[0].weight.data.add_(1)


def test_instances_of_one_class_keep_their_own_weights(compilations):
    models, x = [small_model() for _ in range(3)], torch.randn(5, 4)
    for model in models * 2:
        assert_close(compiled(model)(x), model(x))
    assert compilations() == 3


def test_reading_the_weights_compiles_nothing(compilations, tmp_path):
    model, x = small_model(), torch.randn(5, 4)
    fast = compiled(model)
    before = fast(x)
    torch.save(model.state_dict(), tmp_path / "weights.pt")
    model.load_state_dict(torch.load(tmp_path / "weights.pt"))
    assert_close(fast(x), before)
    assert compilations() == 1


def test_a_weight_that_keeps_changing_becomes_an_input(compilations):
    model, x = small_model(), torch.randn(5, 4)
    fast = compiled(model)
    with torch.enable_grad():
        optimizer = torch.optim.Adam(model.parameters(), 0.1, fused=True)
        for _ in range(6):
            assert_close(fast(x), model(x))
            model(x).square().sum().backward()
            optimizer.step()
    assert compilations() == 3


@pytest.mark.parametrize("is_early", [True, False])
def test_a_weight_that_numpy_can_write(is_early):
    model, x = nn.Linear(4, 3), torch.randn(5, 4)
    fast = compiled(model)
    if is_early:
        array = np.ones((3, 4), np.float32)
        model.weight.data = torch.from_numpy(array)
    else:
        fast(x)
        array = model.weight.detach().numpy()
    for _ in range(2):
        assert_close(fast(x), model(x))
        array += 1


def test_weights_that_are_mapped_from_a_file_are_frozen_and_watched(caplog, tmp_path):
    model, x = nn.Linear(4, 3), torch.randn(5, 4)
    torch.save(model.state_dict(), tmp_path / "weights.pt")
    model.load_state_dict(torch.load(tmp_path / "weights.pt", mmap=True), assign=True)
    fast = compiled(model)
    for _ in range(2):
        assert_close(fast(x), model(x))
        model.weight.data.add_(1)
    assert caplog.text.count("  input  ") == 2  # Each executable takes only x.


def test_inputs_and_buffers_change_in_place(compilations):
    class Accumulator(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(3))

        def forward(self, x):
            x[0] *= 2
            self.total += x.sum(0)
            return x + self.total

    model, eager = Accumulator(), Accumulator()
    fast = compiled(model)
    for rows in (2, 5, 4):
        x = torch.randn(rows, 3)
        y = x.clone()
        assert_close((fast(x), x, model.total), (eager(y), y, eager.total))
    assert compilations() == 1


def test_changing_an_input_that_overlaps_another_is_refused():
    fast, x = compiled(lambda a, b: a.add_(1) + b), torch.zeros(8)
    assert fast(x[:4], x[4:]).tolist() == [1] * 4
    with pytest.raises(supple.Error, match="changes 'a' in place, which shares memory with 'b'"):
        fast(x[:4], x[2:6])


def test_outputs_share_memory_as_in_eager_mode():
    def function(x):
        y = x + 1
        return x.T[1:], y[1:], y[:, :2], x.contiguous()

    fast = compiled(function)
    for shape in (3, 4), (6, 5):
        x = torch.randn(shape[0] + 2, shape[1])[2:]
        twin = x.clone()
        got, want = fast(x), function(twin)
        for view in (*got, *want):
            view.mul_(2)
        assert_close((got, x), (want, twin), check_stride=True)


def test_a_graph_of_views_alone(compilations):
    x = torch.zeros(2, 3)
    compiled(lambda x: x.flatten()[1:])(x).add_(1)
    assert x.tolist() == [[0, 1, 1], [1, 1, 1]] and compilations() == 0


@pytest.mark.parametrize("dynamic", [None, True])
def test_python_numbers_go_in_and_out(compilations, dynamic):
    def function(x, count, scale):
        rows = x.shape[0]
        return x[:, :count] * scale + count, rows * 2, rows / 3 * scale, rows > count, None

    fast = compiled(function, dynamic=dynamic)
    for rows, count, scale in (3, 2, 0.5), (5, 3, 1.5), (4, 4, -2.25), (6, 2, 0.1), (2, 5, 7.0):
        x = torch.randn(rows, 8)
        got, want = fast(x, count, scale), function(x, count, scale)
        assert_close(got[0], want[0])
        assert repr(got[1:]) == repr(want[1:])
    assert compilations() <= 3


def test_sizes_and_numbers_that_depend_on_data():
    def function(x):
        return x[x > 0] * 2, (x > 0).sum().item()

    fast = compiled(function, fullgraph=True)
    for x in torch.randn(9), torch.randn(20):
        assert_close(fast(x), function(x))


def test_an_assert_on_values_is_checked():
    def function(x):
        torch._assert_async((x > 0).all(), "only positive numbers")  # Dynamo's form of `assert`.
        return x.log()

    fast = compiled(function, fullgraph=True)
    assert fast(torch.ones(3)).tolist() == [0] * 3
    with pytest.raises(supple.Error, match="only positive numbers"):
        fast(torch.zeros(3))


@pytest.mark.parametrize("norm_first, activation", [(False, "relu"), (True, "gelu")])
def test_the_fused_layers_of_torchs_transformer(compilations, norm_first, activation):
    options = {"activation": activation, "norm_first": norm_first, "batch_first": True}
    layer = nn.TransformerEncoderLayer(8, 2, 12, **options).eval()
    for weight in layer.parameters():
        weight.normal_(0, 0.5)

    def function(x, padding):
        future = torch.ones(x.shape[1], x.shape[1], dtype=torch.bool).triu(1)
        return layer(x, future if norm_first else None, padding), *layer.self_attn(x, x, x)

    fast = compiled(function)
    for batch, length in (2, 5), (3, 9):
        inputs = torch.randn(batch, length, 8), torch.arange(length) > torch.arange(batch)[:, None]
        assert_close(fast(*inputs), function(*inputs), rtol=1e-4, atol=1e-4)
    assert compilations() == 1


def test_sizes_that_the_exporter_assumes_are_guarded():
    pool = nn.AdaptiveAvgPool2d(2)
    fast = compiled(pool)
    for x in torch.randn(2, 2, 4, 4), torch.randn(2, 2, 6, 8):
        assert_close(fast(x), pool(x))


def test_layouts_are_those_of_eager_mode():
    convolution = nn.Conv2d(3, 4, 1)

    def function(x):
        return convolution(x), x.transpose(1, 3) * 2

    fast, x = compiled(function), torch.randn(2, 3, 6, 10)
    for each in x.to(memory_format=torch.channels_last), x[:, :, 1:, ::2], x[:1].expand(x.shape):
        assert_close(fast(each), function(each), check_stride=True)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_other_floats(dtype):
    model, x = nn.Linear(4, 3, dtype=dtype), torch.randn(5, 4, dtype=dtype)
    error = 4 * torch.finfo(dtype).eps
    assert_close(compiled(model)(x), model(x), rtol=error, atol=error)


def test_autocast():
    model, x = nn.Linear(4, 3), torch.randn(5, 4)
    with torch.autocast("cpu", torch.bfloat16):
        assert_close(compiled(model)(x), model(x), rtol=0.02, atol=0.02)


def test_threads_get_their_own_results(compilations):
    model = small_model()
    fast, inputs = compiled(model), [torch.randn(rows, 4) for rows in range(2, 40)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(torch.no_grad(fast), inputs))
    assert_close(results, [model(x) for x in inputs])
    assert compilations() == 1


def test_a_backward_pass_is_an_error():
    model, x = small_model(), torch.randn(5, 4)
    with torch.enable_grad():
        y = compiled(model)(x).relu_()
        assert_close(y, model(x).relu())
        with pytest.raises(supple.Error, match="for inference"):
            (y.sum() + model(x).sum()).backward()
        with pytest.raises(supple.Error, match="for inference"):
            torch.autograd.grad(compiled(model)(x).sum(), model[0].weight)


def test_the_models_own_grad_mode_holds():
    def function(x):
        with torch.no_grad():
            y = x + 1
        return y, x * 2

    with torch.enable_grad():
        outputs = compiled(function)(torch.ones(3, requires_grad=True))
        assert [each.requires_grad for each in outputs] == [False, True]
        assert torch.is_grad_enabled()


def test_the_threads_are_torchs_unless_given(monkeypatch):
    seen, run = [], supple.VM.run
    monkeypatch.setattr(supple.VM, "run", lambda vm, x: seen.append(vm.threads) or run(vm, x))
    before = torch.get_num_threads()
    try:
        for count, options in (1, None), (3, None), (3, {"threads": 2}):
            torch.set_num_threads(count)
            compiled(lambda x: x + 1, options=options)(torch.ones(3))
    finally:
        torch.set_num_threads(before)
    assert seen == [1, 3, 2]


def test_options_reach_the_compiler():
    fast = compiled(lambda x: x + 1, options={"bounds": {"x:0": (None, 4)}})
    assert fast(torch.ones(4)).tolist() == [2] * 4
    with pytest.raises(supple.Error, match="'x'"):
        fast(torch.ones(5))


@pytest.mark.parametrize(
    "model, keywords, message",
    [
        (nn.Dropout(), {}, r"dropout is in training mode.*\.eval\(\)"),
        (nn.BatchNorm1d(3), {}, r"batch norm is in training mode.*\.eval\(\)"),
        (lambda x: torch.linalg.eigvalsh(x), {}, "cannot export the model to ONNX.*eigh"),
        (lambda x: x.to("meta") + 1, {}, "on the device meta"),
        (nn.ReLU(), {"mode": "max-autotune"}, "Inductor's"),
        (nn.ReLU(), {"options": {"thread": 2}}, "'thread' is neither"),
        (nn.ReLU(), {"options": {"threads": 0}}, "threads: expected an integer"),
        (nn.ReLU(), {"options": {"skip_unsupported": True}}, "skip_unsupported needs"),
    ],
)
def test_failures_are_errors_and_never_eager(model, keywords, message):
    with (
        torch._dynamo.config.patch(suppress_errors=True),
        pytest.raises(supple.Error, match=message),
    ):
        compiled(model, **keywords)(torch.ones(3, 3))
