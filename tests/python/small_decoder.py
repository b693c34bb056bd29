"""A tiny decoder with random weights, in the folders that exporters write."""

import json

import numpy as np
import onnx
import onnxruntime
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from onnx_text import parse

VOCABULARY, WIDTH, HEAD = 260, 64, 16
START, END = 256, 257
TEMPLATE = """{% for message in messages %}
{% if message.role == 'tool' %}{{ raise_exception('there are no tools') }}{% endif %}
<|start|>{{ message.role }}:{% generation %}{{ message.content }}{% endgeneration %}{{ eos_token }}
{%- endfor %}
{% if add_generation_prompt %}<|start|>assistant:{% endif %}"""

_GROUPED = """
  count = ReduceSum<keepdims=0>(attention_mask, one)  last = Sub(count, one)
  lengths = Cast<to=6>(last)  size = Shape<start=1>(attention_mask)  total = Cast<to=6>(size)
  {tables}
  mixed, "present.0.key", "present.0.value" = com.microsoft.GroupQueryAttention
    <num_heads=4, kv_num_heads=2, do_rotary=1{window}>
    (q, k, v, "past_key_values.0.key", "past_key_values.0.value", lengths, total, cos, sin)"""
_PLAIN_TABLES = "cos = Cos(angles)  sin = Sin(angles)"
_SWITCHING_TABLES = """is_long = Greater(size, twelve)
  turns = If(is_long) <then_branch = a () => (float[64, 8] slow) { slow = Mul(angles, angles) },
                       else_branch = b () => (float[64, 8] same) { same = Identity(angles) }>
  cos = Cos(turns)  sin = Sin(turns)"""
_JOINED = """
  place = Gather(places, position_ids)  placed = Add(q, place)
  mixed, "present.0.key", "present.0.value" = Attention<q_num_heads=4, kv_num_heads=2, is_causal=1>
    (placed, k, v, , "past_key_values.0.key", "past_key_values.0.value")"""


def decoder(kind="grouped"):
    """The kinds are grouped, sliding and switching, as the builder's, and joined, as optimum's."""
    random = np.random.default_rng(0)

    def weights(*shape, scale=0.2):
        return np.float32(scale * random.standard_normal(shape))

    window = ", local_window_size=6, sliding_window_cache=1" if kind == "sliding" else ""
    tables = _SWITCHING_TABLES if kind == "switching" else _PLAIN_TABLES
    past = "past_sliding_length" if kind == "sliding" else "past_sequence_length"
    cache = f"float[batch, 2, {past}, {HEAD if kind == 'joined' else 'kv_cache_dim'}]"
    positions = "int64[batch, length] position_ids," if kind == "joined" else ""
    return parse(
        f"""g (int64[batch, length] input_ids, int64[batch, total] attention_mask, {positions}
               {cache} "past_key_values.0.key", {cache} "past_key_values.0.value")
            => (float[batch, length, {VOCABULARY}] logits,
                float[?, ?, ?, ?] "present.0.key", float[?, ?, ?, ?] "present.0.value") {{
          x = Gather(table, input_ids)  q = MatMul(x, wq)  k = MatMul(x, wk)  v = MatMul(x, wv)
          {_JOINED if kind == "joined" else _GROUPED.format(tables=tables, window=window)}
          y = MatMul(mixed, wo)  z = Add(x, y)  logits = MatMul(z, head)
        }}""",
        {"": 23, "com.microsoft": 1},
        table=weights(VOCABULARY, WIDTH, scale=1),
        wq=weights(WIDTH, WIDTH),
        wk=weights(WIDTH, 2 * HEAD),
        wv=weights(WIDTH, 2 * HEAD),
        wo=weights(WIDTH, WIDTH),
        head=weights(WIDTH, VOCABULARY),
        places=weights(64, WIDTH),
        angles=np.float32(np.arange(64)[:, None] / 2 ** np.arange(8)),
        one=np.int64([1]),
        twelve=np.int64(12),
    )


def write_folder(folder, kind="grouped", **search):
    folder.mkdir(exist_ok=True)
    onnx.save(decoder(kind), folder / "model.onnx")
    if kind == "joined":
        files = {
            "config.json": {"max_position_embeddings": 64},
            "generation_config.json": {"eos_token_id": [END], **search},
        }
    else:
        own = {"filename": "model.onnx", "head_size": HEAD, "sliding_window": {"window_size": 6}}
        model = {"context_length": 64, "eos_token_id": END, "decoder": own}
        files = {"genai_config.json": {"model": model, "search": search}}
    files["tokenizer_config.json"] = {"eos_token": "<|end|>"}
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    tokenizer().save(str(folder / "tokenizer.json"))
    return folder


def tokenizer():
    """A token for each byte."""
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    made = Tokenizer(models.BPE({letter: i for i, letter in enumerate(letters)}, []))
    made.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    made.decoder = decoders.ByteLevel()
    made.add_special_tokens(["<|start|>", "<|end|>"])
    return made


def reference_logits(kind="grouped"):
    """A function that gives ONNX Runtime's logits after some tokens, with no cache."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(decoder(kind).SerializeToString(), options)

    def logits(tokens):
        past = np.zeros((1, 2, 64 if kind == "sliding" else 0, HEAD), np.float32)
        inputs = {
            "input_ids": np.int64([tokens]),
            "attention_mask": np.ones((1, len(tokens)), np.int64),
            "position_ids": np.arange(len(tokens))[None],
        }
        feed = {port.name: inputs.get(port.name, past) for port in session.get_inputs()}
        return session.run(["logits"], feed)[0][0, -1]

    return logits


def greedy(logits, prompt, count):
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(int(logits(tokens).argmax()))
    return tokens[len(prompt) :]
