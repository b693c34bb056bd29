"""Spells out the fused operators that PyTorch's transformer layers call for inference.

Dynamo captures them as they are, and the ONNX exporter knows neither.
"""

from typing import Any

import torch
from torch.nn import functional

_KEY_PADDING = 1  # A `mask_type`. The other masks broadcast with the scores.


def _attention(
    query: Any,
    key: Any,
    value: Any,
    width: int,
    heads: int,
    in_weight: Any,
    in_bias: Any,
    out_weight: Any,
    out_bias: Any,
    mask: Any = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Any, Any]:
    parts = zip((query, key, value), in_weight.chunk(3), in_bias.chunk(3), strict=True)
    q, k, v = (functional.linear(*part).unflatten(2, (heads, -1)).transpose(1, 2) for part in parts)
    scores = q @ k.transpose(2, 3) * (width // heads) ** -0.5
    if mask is not None:
        hidden = mask[:, None, None] if mask_type == _KEY_PADDING else mask
        scores = scores.masked_fill(hidden.bool(), -torch.inf)
    weights = scores.softmax(-1)
    result = functional.linear((weights @ v).transpose(1, 2).flatten(2), out_weight, out_bias)
    return result, weights.mean(1) if need_weights and average_attn_weights else weights


def _encoder_layer(x: Any, width: int, heads: int, *rest: Any) -> Any:
    projections, (use_gelu, norm_first, epsilon) = rest[:4], rest[4:7]
    norms, linears = (rest[7:9], rest[9:11]), (rest[11:13], rest[13:15])
    mask, mask_type = (*rest[15:], None, None)[:2]
    activation = functional.gelu if use_gelu else functional.relu

    def attend(y: Any) -> Any:
        arguments = y, y, y, width, heads, *projections
        return _attention(*arguments, mask, False, False, mask_type)[0]  # type: ignore[call-arg]

    def feed_forward(y: Any) -> Any:
        return functional.linear(activation(functional.linear(y, *linears[0])), *linears[1])

    for block, norm in zip((attend, feed_forward), norms, strict=True):
        if norm_first:
            x = x + block(functional.layer_norm(x, (width,), *norm, epsilon))
        else:
            x = functional.layer_norm(x + block(x), (width,), *norm, epsilon)
    return x


SPELLED_OUT = {
    torch._native_multi_head_attention: _attention,
    torch._transformer_encoder_layer_fwd: _encoder_layer,
}
