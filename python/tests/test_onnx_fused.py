"""Recurrent layers and ONNX Runtime's own operators on floats, with seeded random attributes and shapes."""

import numpy as np
import pytest
from single_nodes import Draw, check


@pytest.fixture(params=range(24))
def draw(request):
    return Draw(request.param)


@pytest.mark.parametrize(("operator", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_recurrent_layers(draw, operator, gates):
    steps, batch, depth, width = draw.size(1, 9), draw.pick(1, 3, 50), draw.size(1, 20), draw.size(1, 40)
    direction = draw.pick("forward", "reverse", "bidirectional")
    count = 1 + (direction == "bidirectional")
    inputs = [
        draw.floats(steps, batch, depth),
        0.3 * draw.floats(count, gates * width, depth),
        0.2 * draw.floats(count, gates * width, width),
        draw.maybe(draw.floats(count, 2 * gates * width)),
        draw.maybe(draw.integers(np.int32, 1, steps, batch)),
        draw.maybe(draw.floats(count, batch, width)),
    ]
    own = {"GRU": {"linear_before_reset": draw.size(0, 1)}, "LSTM": {"input_forget": draw.size(0, 1)}}.get(operator, {})
    if operator == "LSTM":
        inputs += [draw.maybe(draw.floats(count, batch, width)), draw.maybe(draw.floats(count, 3 * width))]
    outputs = [True] * (2 + (operator == "LSTM"))
    options = {"hidden_size": width, "direction": direction, "clip": draw.maybe(0.8), **own}
    assert "recurrent" in check(operator, inputs, outputs, draw.pick(1, 9), **options)


def test_many_sequences_with_wide_weights_that_are_given():
    draw = Draw(0)
    check(
        "RNN",
        [draw.floats(2, 60, 3), draw.floats(1, 300, 3), 0.05 * draw.floats(1, 300, 300)],
        given=3,
        hidden_size=300,
    )


def test_attention(draw):
    batch, length, heads, width, past = draw.size(1, 3), draw.size(1, 20), draw.size(1, 4), 8, draw.pick(0, 5)
    total, hidden = past + length, heads * width
    keys = draw.integers(np.int32, 0, 1, batch, total) | (np.arange(total, dtype=np.int32) == 0)
    ends = draw.integers(np.int32, 1, total, batch)
    inputs = [
        draw.floats(batch, length, 12),
        0.3 * draw.floats(12, 3 * hidden),
        draw.floats(3 * hidden),
        draw.pick(None, ends, np.concatenate([ends, 0 * ends]), keys, np.repeat(keys[:, None], length, 1)),
        draw.floats(2, batch, heads, past, width) if past else None,
        None if past else draw.maybe(draw.floats(1, heads, length, total)),
    ]
    options = {"num_heads": heads, "unidirectional": draw.size(0, 1), "scale": draw.maybe(0.2)}
    assert "attention" in check("com.microsoft.Attention", inputs, [True] * (1 + bool(past)), **options)


def test_multi_head_attention(draw):
    batch, length, heads, width, past = draw.size(1, 3), draw.size(1, 20), draw.size(1, 4), 8, draw.pick(0, 5)
    is_causal = draw.size(0, 1)
    keys = length if is_causal or past else draw.size(1, 30)
    mask = draw.integers(np.int32, 0, 1, batch, past + keys) | (np.arange(past + keys, dtype=np.int32) == 0)
    inputs = [
        *(draw.floats(batch, count, heads * width) for count in (length, keys, keys)),
        draw.maybe(draw.floats(3 * heads * width)),
        draw.maybe(mask),
        draw.maybe(draw.floats(batch, 1, length, past + keys)),
        *(draw.floats(batch, heads, past, width) if past else None for _ in "kv"),
    ]
    options = {"num_heads": heads, "unidirectional": is_causal}
    check("com.microsoft.MultiHeadAttention", inputs, [True] * (3 if past else 1), 9, **options)


def test_grouped_attention(draw):
    shared, width = draw.size(1, 3), 16
    heads = shared * draw.size(1, 4)
    batch, length, past = draw.pick((2, 15, 0), (1, 4, 9), (3, 1, 20), (1, 1, 600))
    last = (
        draw.integers(np.int32, past - 3, past, batch) if length == 1 else np.full(batch, past + length - 1, np.int32)
    )
    parts = [draw.floats(batch, length, count * width) for count in (heads, shared, shared)]
    angles = draw.maybe(draw.floats(700, width // 2))
    inputs = [
        *draw.pick(parts, [np.concatenate(parts, 2), None, None]),
        *(draw.floats(batch, shared, past, width) for _ in "kv"),
        last,
        np.array([past + length], np.int32),
        *(() if angles is None else (np.cos(angles), np.sin(angles))),
    ]
    options = {
        "do_rotary": int(angles is not None),
        "rotary_interleaved": draw.size(0, 1),
        "local_window_size": draw.maybe(3),
        "softcap": draw.pick(0.0, 0.0, 2.0),
    }
    check("com.microsoft.GroupQueryAttention", inputs, [True] * 3, 7, num_heads=heads, kv_num_heads=shared, **options)


def test_rotation(draw):
    batch, length, heads, width, turned = draw.size(1, 3), draw.size(2, 9), draw.size(1, 4), 16, draw.maybe(8)
    angles = draw.floats(30, (turned or width) // 2)
    x = draw.pick(draw.floats(batch, length, heads * width), draw.floats(batch, heads, length, width))
    positions = draw.pick(np.array([4]), draw.integers(np.int64, 0, 29, batch, length))
    options = {"interleaved": draw.size(0, 1), "rotary_embedding_dim": turned, "num_heads": turned and heads}
    check("com.microsoft.RotaryEmbedding", [x, positions, np.cos(angles), np.sin(angles)], given=2, **options)


def test_norms_and_functions(draw):
    batch, length, width = draw.size(1, 3), draw.size(1, 9), draw.size(2, 70)
    x, skip = draw.floats(2, batch, length, width)
    scale, shift, bias = draw.floats(3, width)
    outputs = [True, False, False, True]
    check("com.microsoft.SkipLayerNormalization", [x, skip, scale, draw.maybe(shift), draw.maybe(bias)], outputs, 2)
    check("com.microsoft.SkipSimplifiedLayerNormalization", [x, skip, scale, draw.maybe(bias)], outputs, 2, epsilon=0.1)
    assert check("SimplifiedLayerNormalization", [x, scale], axis=-1) == ["rms"]
    words, segments, mask = draw.integers(np.int32, 0, 1, 3, batch, length)
    tables = draw.floats(3, 9, width)
    check("com.microsoft.EmbedLayerNormalization", [words, segments, *tables, scale, shift, mask], [True] * 3, 2)
    check("com.microsoft.BiasGelu", [x, bias])
    check("com.microsoft.FastGelu", [x, draw.maybe(bias)])
    check("com.microsoft.Gelu", [x])
    check("com.microsoft.QuickGelu", [x], alpha=draw.maybe(1.0))


def test_products(draw):
    flags = {name: draw.size(0, 1) for name in ("transA", "transB", "transBatchA", "transBatchB")}
    check("com.microsoft.FusedMatMul", list(draw.floats(2, 5, 5, 5)), given=2, alpha=0.5, **flags)
    equation = draw.pick("abc,acd->abd", "abc,dbc", "aab,bcd->dc", "...b,b...->...", "abc,abc->b", "abc,def->fa")
    check("Einsum", list(draw.floats(2, 3, 3, 3)), given=2, equation=equation)


def test_sampling(draw):
    mode, outside = draw.pick("linear", "nearest", "cubic"), draw.pick("zeros", "border", "reflection")
    inputs = [draw.floats(2, 3, draw.size(2, 9), draw.size(2, 9)), draw.floats(2, 4, 5, 2)]
    check("GridSample", inputs, given=2, mode=mode, padding_mode=outside, align_corners=draw.size(0, 1))
    length = draw.size(4, 40)
    check("STFT", [draw.floats(2, 90, 1), np.array(7), draw.floats(length), np.array(length)], onesided=draw.size(0, 1))
