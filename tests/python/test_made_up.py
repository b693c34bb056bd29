"""The inputs that `bench` and `run` make up."""

import numpy as np
import pytest

import supple
from dynamic_models import decoder, ints, masked, parse, pyramid, recurrent
from supple._made_up.realistic import Maker
from supple._made_up.requests import Request


def made(model, *requests, trial=None, given=None, **options):
    exe = supple.compile(model, **options)
    vm = supple.VM(exe, 1)
    maker = Maker(exe, trial or (lambda inputs, _: vm.run(inputs)), 0, {})
    return list(maker.make(requests, given or {}))


def shapes(found):
    return {name: array.shape for name, array in found.inputs.items()}


def taking(inputs, body="y = Identity(x)", **weights):
    return parse(f"g ({inputs}) => (float[] y) {{ {body} }}", **weights)


POOLED = "y = ReduceMean(x)"


@pytest.mark.parametrize(
    ("port", "body", "shape"),
    [
        ("float[?, 3, ?, ?] x", POOLED, (1, 3, 224, 224)),
        ("float[?, ?, ?, 3] x", POOLED, (1, 224, 224, 3)),
        ("float[batch_size, num_channels, height, width] x", POOLED, (1, 3, 224, 224)),
        ("float[?, 3, ?, ?] x", "y = Relu(x)", (1, 3, 640, 640)),
        ("float[?, 3, 48, ?] x", "y = Relu(x)", (1, 3, 48, 320)),
        ("float[?, 256, ?, ?] x", "y = Relu(x)", (1, 256, 32, 32)),
        ("float[?, 3, ?, ?, ?] x", POOLED, (1, 3, 16, 112, 112)),
        ("float[?, ?, 80] x", POOLED, (1, 512, 80)),
        ("float[?, ?] x", POOLED, (1, 65_536)),
        ("float[?, ?, 768] x", POOLED, (1, 128, 768)),
        ("float[?, 13] x", POOLED, (1, 13)),
        ("float[num_nodes, 16] x", POOLED, (128, 16)),
    ],
)
def test_the_layout_decides_the_size(port, body, shape):
    (found,) = made(taking(port, body))
    assert shapes(found) == {"x": shape}


def test_a_model_with_a_state_takes_a_chunk():
    (found,) = made(taking("float[?, ?] x, float[2, ?, 128] state"))
    assert shapes(found) == {"x": (1, 512), "state": (2, 1, 128)}


def test_floats_that_index_a_table_are_tokens():
    body = "i = Cast <to=7> (x) y = Gather(table, i)"
    x = made(taking("float[?, ?] x", body, table=(50, 8)))[0].inputs["x"]
    assert x.shape == (1, 128) and len({*x.flat}) > 25 and {*x.flat} <= {*range(50)}


def test_time_may_come_before_the_batch():
    assert shapes(made(recurrent())[0]) == {"x": (128, 1, 4)}


def test_sizes_keep_to_bounds_and_follow_preferences():
    (found,) = made(pyramid(), bounds={"height": (1, 50), "width": (1, 50)})
    assert found.sizes == {"batch": 1, "height": 48, "width": 48}
    preferred = [{"height": 16, "width": 8}, {"height": 32, "width": 24}]
    sets = made(pyramid(), preferred=preferred)
    assert [shapes(each)["image"] for each in sets] == [(1, 3, 16, 8), (1, 3, 32, 24)]


def test_an_image_that_must_have_one_area_is_square():
    model = taking(
        "float[1, 3, h, w] x", "a = Reshape(x, s) y = Add(a, b)", s=ints(-1), b=(150528,)
    )
    assert shapes(made(model)[0]) == {"x": (1, 3, 224, 224)}


def language_model():
    return taking(
        """int64[batch, n] input_ids, int64[batch, total] attention_mask,
           int64[batch, n] position_ids, int64[batch, n] token_type_ids,
           float[batch, 1, past, 8] past_key, bool[1] use_cache_branch""",
        "a = Gather(table, input_ids) b = Unsqueeze(a, one) y = Concat <axis=2> (past_key, b)",
        table=(50, 8),
        one=ints(1),
    )


def test_a_decoder_reads_a_prompt_and_then_a_token():
    prompt, step = made(language_model())
    assert (prompt.purpose, step.purpose) == ("a prompt", "the next token")
    for found, past, new in ((prompt, 0, 128), (step, 128, 1)):
        inputs = found.inputs
        assert inputs["past_key"].shape == (1, 1, past, 8)
        assert inputs["attention_mask"].tolist() == [[1] * (past + new)]
        assert inputs["position_ids"].tolist() == [list(range(past, past + new))]
        assert inputs["use_cache_branch"].tolist() == [past > 0]
        assert not inputs["token_type_ids"].any()
    assert len(np.unique(prompt.inputs["input_ids"])) > 25


@pytest.mark.parametrize(
    ("request_", "past", "new"),
    [
        (Request({"input_ids": (1, 9)}), 0, 9),
        (Request({"past*": (1, 1, 20, 8)}), 20, 1),
        (Request({"input_ids": (1, 4), "attention_mask": (1, 10)}), 6, 4),
        (Request(dims={"n": 3, "past": 5}), 5, 3),
    ],
)
def test_a_decoder_s_other_sizes_follow_those_that_are_asked_for(request_, past, new):
    (found,) = made(language_model(), request_)
    assert shapes(found)["past_key"] == (1, 1, past, 8)
    assert shapes(found)["attention_mask"] == (1, past + new)
    assert shapes(found)["position_ids"] == (1, new)


def test_a_cache_needs_no_telling_name():
    assert [shapes(each)["cache"][1] for each in made(decoder())] == [0, 128]


def test_lengths_are_those_of_their_signal():
    (found,) = made(masked(), Request({"x": (3, 40)}))
    assert found.inputs["x_lens"].tolist() == [40] * 3


def test_settings_get_usual_values():
    ports = """float[1, 3, h, w] x, int64 sr, float[1] speed, float score_threshold,
               int64[1, 2] orig_target_sizes"""
    (found,) = made(taking(ports), Request(dims={"h": 20, "w": 30}))
    values = [array.tolist() for array in found.inputs.values()]
    assert values[1:] == [16_000, [1], 0.25, [[20, 30]]]


def test_other_floats_take_the_place_of_those_that_give_nan():
    (found,) = made(taking("float[n, 9] x", "y = Log(x)"))
    assert np.isfinite(found.outputs["y"]).all()


@pytest.mark.parametrize(
    ("problem", "most", "remark"),
    [(supple.DeadlineExceeded, 16_384, "takes over"), (supple.Error, 512, "fails")],
)
def test_sizes_shrink_where_a_run_is_slow_or_fails(problem, most, remark):
    def trial(inputs, patience):
        if inputs["x"].size > most:
            assert patience
            raise problem("no")
        return {}

    (found,) = made(taking("float[1, n] x"), trial=trial)
    assert found.sizes == {"n": most}
    assert f"A run at n=65536 {remark}" in found.remark


def test_sizes_that_are_asked_for_get_all_the_time():
    patiences = []
    made(
        taking("float[1, n] x"),
        Request(dims={"n": 5}),
        trial=lambda _, p: patiences.append(p) or {},
    )
    assert patiences == [None]


def test_sizes_shrink_to_fit_the_memory():
    body = "t = Transpose(x) a = MatMul(t, x) b = Tanh(a) c = MatMul(b, b) y = ReduceSum(c)"
    (found,) = made(taking("float[1, n] x", body), trial=lambda *_: {})
    assert found.sizes["n"] <= 16_384 and "GiB" in found.remark


def test_given_inputs_stay_and_decide_the_sizes():
    x = np.ones((2, 5), np.float32)
    (found,) = made(masked(), given={"x": x})
    assert found.inputs["x"] is x and found.inputs["x_lens"].tolist() == [5, 5]


def test_a_shape_gives_an_input_its_rank():
    assert shapes(made(taking("float[] x"), Request({"x": (2, 3)}))[0]) == {"x": (2, 3)}
    with pytest.raises(supple.Error, match="cannot make up input 'x'.*shape is unknown"):
        made(taking("float[] x"))
