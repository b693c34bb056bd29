"""Small generated models. Each function returns one, with input sets of several shapes."""

import numpy as np
from onnx.helper import make_attribute

import onnx_text
from apps.demo import small_transformer
from random_trees import by_id, grow, rows
from single_node import RANDOM, floats


def parsed(graph, **weights):
    return onnx_text.parse(graph, **weights).SerializeToString()


def convolution():
    """A strided, a depthwise and a plain 3x3 one, which the largest image takes to Winograd."""
    model = parsed(
        """net (float[N,3,H,W] image) => (float[?,?,?,?] features) {
          stem = Conv<strides = [2, 2], pads = [1, 1, 1, 1]>(image, first, bias)
          active = Relu(stem)
          wide = Conv<pads = [1, 1, 1, 1]>(active, second)
          mixed = Conv<group = 64, pads = [1, 1, 1, 1]>(wide, depthwise)
          features = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(mixed)
        }""",
        first=floats(64, 3, 3, 3),
        bias=floats(64),
        second=floats(64, 64, 3, 3),
        depthwise=floats(64, 1, 3, 3),
    )
    return model, [{"image": floats(n, 3, h, w)} for n, h, w in [(2, 5, 7), (1, 45, 50)]]


def attention():
    def sentences(batch, length):
        ids = RANDOM.integers(0, 50, (batch, length))
        mask = np.arange(length) < RANDOM.integers(1, length + 1, (batch, 1))
        return {"input_ids": ids, "attention_mask": np.int64(mask), "token_type_ids": ids % 2}

    return small_transformer.make_model(50), [sentences(1, 1), sentences(2, 7), sentences(1, 19)]


def loop():
    model = parsed(
        """net (int64 trips, float[N,20] start) => (float[N,20] last, float[?,N,20] each) {
          last, each = Loop(trips, "", start) <
            body = step (int64 i, bool going, float[N,20] h)
                => (bool again, float[N,20] next, float[N,20] kept) {
              again = Identity(going)
              product = MatMul(h, weight)
              next = Tanh(product)
              kept = Identity(next)
            }>
        }""",
        weight=floats(20, 20) / 5,
    )
    sizes = [(1, 1), (9, 3), (4, 17)]
    return model, [{"trips": np.array(trips), "start": floats(n, 20)} for trips, n in sizes]


def detection():
    model = parsed(
        """net (float[1,N,4] boxes, float[1,3,N] logits) => (int64[?,3] chosen, float[1,?,4] kept)
        <int64[1] limit = {40}, float[1] overlap = {0.3}, float[1] least = {0.5}, int64 box = {2}> {
          scores = Sigmoid(logits)
          chosen = NonMaxSuppression(boxes, scores, limit, overlap, least)
          which = Gather<axis = 1>(chosen, box)
          kept = Gather<axis = 1>(boxes, which)
        }"""
    )
    return model, [{"boxes": floats(1, n, 4), "logits": floats(1, 3, n)} for n in (1, 13, 300)]


def conversions():
    """What differs most among instruction sets: half floats, rounding, and signed bytes."""
    model = parsed(
        """net (float[N] x, float16[N] h, int8[N] c)
            => (float16[N] half, float[N] widened, float[N] rounded, int64[N] whole, int8[N] low) {
          half = Cast<to = 10>(x)
          widened = Cast<to = 1>(h)
          rounded = Round(x)
          whole = Cast<to = 7>(x)
          small = Cast<to = 3>(x)
          low = Min(small, c)
        }"""
    )

    def values(n):
        x = np.float32(RANDOM.integers(-250, 250, n) / 2)
        return {"x": x, "h": np.float16(floats(n)), "c": np.int8(x[::-1])}

    return model, [values(n) for n in (0, 3, 37)]


def ranker():
    """Like the zoo's: it looks up ids in a table, and fails on one that is out of range."""
    model = parsed(
        """net (float[N,5] dense, int64[N,L] ids) => (float[N] probability)
        <int64[1] one = {1}> {
          rows = Gather(table, ids)
          bag = ReduceSum<keepdims = 0>(rows, one)
          features = Concat<axis = 1>(dense, bag)
          logit = MatMul(features, weight)
          probability = Sigmoid(logit)
        }""",
        table=floats(100, 8),
        weight=floats(13) / 4,
    )
    shapes = [(1, 2), (3, 2), (7, 4), (2, 2), (40, 4), (5, 1)]
    return model, [
        {"dense": floats(n, 5), "ids": RANDOM.integers(0, 100, (n, ids))} for n, ids in shapes
    ]


def trees():
    """Small trees and deep ones over looked-up categories, for one row and for groups of them."""
    ensemble = [grow(RANDOM, depth, lambda: [(0, RANDOM.normal())]) for depth in [3] * 20 + [10]]
    model = onnx_text.parse(
        """net (float[N,5] dense, int64[N,1] id) => (float[N,1] y) {
          text = Cast<to = 8>(id)
          code = ai.onnx.ml.LabelEncoder<keys_strings = ["3", "-7"],
                                         values_floats = [1.0, 2.0]>(text)
          x = Concat<axis = 1>(dense, code)
          margin = ai.onnx.ml.TreeEnsembleRegressor<n_targets = 1>(x)
          y = Sigmoid(margin)
        }""",
        {"ai.onnx.ml": 3},
    )
    model.graph.node[3].attribute.extend(make_attribute(*each) for each in by_id(ensemble).items())
    sets = [
        {"dense": rows(RANDOM, n, features=5), "id": RANDOM.choice([3, -7, 0], (n, 1))}
        for n in (1, 70)
    ]
    return model.SerializeToString(), sets


def tracker():
    """Each frame fades the tracks, drops the faint ones, and adds its strong detections."""
    model = parsed(
        """net (float[D] detections, float[T] tracks, int64 frames)
            => (float[?] shown, float[?] next_tracks, int64 next_frames)
        <float fade = {0.6}, float faint = {0.3}, int64 one = {1}> {
          faded = Mul(tracks, fade)
          all = Concat<axis = 0>(faded, detections)
          strong = Greater(all, faint)
          next_tracks = Compress(all, strong)
          next_frames = Add(frames, one)
          time = Cast<to = 1>(next_frames)
          shown = Add(next_tracks, time)
        }"""
    )
    return model, [{"detections": floats(n)} for n in (6, 40, 0, 0, 0, 0, 0, 9)]
