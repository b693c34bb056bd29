"""A small BERT-like encoder with random weights and MiniLM's signature, that needs no download."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from onnx import NodeProto, TensorProto, helper, numpy_helper
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers

LAYERS = 2
HEADS = 4
WIDTH = 128
POSITIONS = 128


class Graph:
    """Collects nodes and weights. A value is its name."""

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.weights: list[TensorProto] = []
        self._random = np.random.default_rng(0)

    def op(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def constant(self, value: ArrayLike, dtype: type[np.generic] = np.float32) -> str:
        name = f"constant_{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def integers(self, *values: int) -> str:
        return self.constant(values, np.int64)

    def random(self, *shape: int, scale: float) -> str:
        return self.constant(scale * self._random.standard_normal(shape))


def dense(g: Graph, x: str, inputs: int, outputs: int) -> str:
    product = g.op("MatMul", x, g.random(inputs, outputs, scale=0.5 / inputs**0.5))
    return g.op("Add", product, g.random(outputs, scale=0.02))


def normalize(g: Graph, x: str) -> str:
    return g.op("LayerNormalization", x, g.constant(np.ones(WIDTH)), g.constant(np.zeros(WIDTH)))


def gelu(g: Graph, x: str) -> str:
    gate = g.op("Add", g.op("Erf", g.op("Div", x, g.constant(2**0.5))), g.constant(1))
    return g.op("Mul", g.op("Mul", x, gate), g.constant(0.5))


def attention(g: Graph, x: str, mask: str) -> str:
    def heads(*order: int) -> str:
        split = g.op("Reshape", dense(g, x, WIDTH, WIDTH), g.integers(0, 0, HEADS, WIDTH // HEADS))
        return g.op("Transpose", split, perm=order)

    queries, keys, values = heads(0, 2, 1, 3), heads(0, 2, 3, 1), heads(0, 2, 1, 3)
    scores = g.op("Div", g.op("MatMul", queries, keys), g.constant((WIDTH // HEADS) ** 0.5))
    mixed = g.op("MatMul", g.op("Softmax", g.op("Add", scores, mask)), values)
    merged = g.op("Reshape", g.op("Transpose", mixed, perm=(0, 2, 1, 3)), g.integers(0, 0, WIDTH))
    return dense(g, merged, WIDTH, WIDTH)


def embeddings(g: Graph, vocabulary: int) -> str:
    words = g.op("Gather", g.random(vocabulary, WIDTH, scale=1), "input_ids")
    types = g.op("Gather", g.random(2, WIDTH, scale=0.1), "token_type_ids")
    length = g.op("Gather", g.op("Shape", "input_ids"), g.integers(1))
    positions = g.op("Slice", g.random(POSITIONS, WIDTH, scale=0.1), g.integers(0), length)
    return normalize(g, g.op("Add", g.op("Add", words, types), positions))


def padding_mask(g: Graph) -> str:
    """What to add to the attention scores so that padding gets no weight."""
    kept = g.op("Cast", g.op("Unsqueeze", "attention_mask", g.integers(1, 2)), to=TensorProto.FLOAT)
    return g.op("Mul", g.op("Sub", g.constant(1), kept), g.constant(-1e4))


def make_model(vocabulary: int) -> bytes:
    g = Graph()
    x, mask = embeddings(g, vocabulary), padding_mask(g)
    for _ in range(LAYERS):
        x = normalize(g, g.op("Add", x, attention(g, x, mask)))
        hidden = gelu(g, dense(g, x, WIDTH, 4 * WIDTH))
        x = normalize(g, g.op("Add", x, dense(g, hidden, 4 * WIDTH, WIDTH)))
    g.nodes.append(helper.make_node("Identity", [x], ["last_hidden_state"]))

    tokens = ["batch", "length"]
    inputs = [
        helper.make_tensor_value_info(name, TensorProto.INT64, tokens)
        for name in ("input_ids", "attention_mask", "token_type_ids")
    ]
    output = helper.make_tensor_value_info("last_hidden_state", TensorProto.FLOAT, [*tokens, WIDTH])
    graph = helper.make_graph(g.nodes, "small_transformer", inputs, [output], g.weights)
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])
    return bytes(model.SerializeToString())


def make_tokenizer(sentences: Iterable[str]) -> Tokenizer:
    """A tokenizer with one token for each word of `sentences`."""
    tokenizer = Tokenizer(models.WordLevel(unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.Lowercase()
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    trainer = trainers.WordLevelTrainer(special_tokens=["[PAD]", "[UNK]"], show_progress=False)
    tokenizer.train_from_iterator(sentences, trainer)
    tokenizer.enable_padding()
    return tokenizer
