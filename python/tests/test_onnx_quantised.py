"""Each spelling of a quantised file, with seeded random attributes and shapes, and files from the hub."""

import pickle

import numpy as np
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download
from single_nodes import Draw, check, model_of
from small_models import build

import nnpack


@pytest.fixture(params=range(16))
def draw(request):
    return Draw(request.param)


def quantised(draw, dtype, *shape):
    return [draw.bytes(dtype, *shape), draw.scales(), draw.bytes(dtype)]


def ours(operator, inputs, given=1, outputs=(True,), **attributes):
    source, feeds = model_of(operator, inputs, outputs, given, attributes)
    return list(nnpack.Model(source).run(feeds).values())


def test_products_of_bytes_are_exact(draw):
    rows, depth, columns = draw.size(1, 20), draw.size(1, 300), draw.size(1, 70)
    a = draw.bytes(draw.pick(np.uint8, np.int8), *draw.pick((), (2,)), rows, depth)
    b = draw.bytes(draw.pick(np.uint8, np.int8), *draw.pick((), (3, 1)), depth, columns)
    zeros = [draw.bytes(a.dtype, *draw.pick((), (rows,))), draw.bytes(b.dtype, *draw.pick((), (columns,)))]
    (got,) = ours("MatMulInteger", [a, b, *zeros], draw.pick(1, 4))
    assert np.array_equal(got, (a.astype(int) - zeros[0][..., None]) @ (b.astype(int) - zeros[1]))


def test_convolutions(draw):
    rank, groups = draw.size(1, 3), draw.pick(1, 1, 2)
    x = quantised(draw, np.uint8, 2, groups * 5, *(draw.size(5, 9) for _ in range(rank)))
    kernel = draw.bytes(np.uint8, groups * 17, 5, *(draw.size(1, 3) for _ in range(rank)))
    options = {
        "group": groups,
        "pads": [draw.size(0, 2) for _ in range(2 * rank)],
        "strides": [draw.size(1, 2) for _ in range(rank)],
        "dilations": [draw.size(1, 2) for _ in range(rank)],
    }
    assert "byte" in check("ConvInteger", [x[0], kernel, x[2], draw.bytes(np.uint8)], **options)
    weights = [kernel, draw.scales(len(kernel)), np.full(len(kernel), 120, np.uint8)]
    bias = draw.maybe(draw.integers(np.int32, -9000, 9000, len(kernel)))
    assert "byte" in check("QLinearConv", [*x, *weights, np.float32(0.7), np.uint8(99), bias], **options)


def test_depthwise_convolutions(draw):
    rank, channels = draw.size(1, 3), draw.size(16, 150)
    x = quantised(draw, np.uint8, 2, channels, *(draw.size(5, 12) for _ in range(rank)))
    kernel = draw.bytes(np.uint8, channels, 1, *(draw.size(1, 3) for _ in range(rank)))
    options = {
        "group": channels,
        "pads": [draw.size(0, 3) for _ in range(2 * rank)],
        "strides": [draw.size(1, 2) for _ in range(rank)],
        "dilations": [draw.size(1, 2) for _ in range(rank)],
    }
    assert "byte" in check("ConvInteger", [x[0], kernel, x[2], draw.bytes(np.uint8)], **options)
    weights = [kernel, draw.scales(channels), np.full(channels, 120, np.uint8)]
    assert "byte" in check("QLinearConv", [*x, *weights, np.float32(0.2), np.uint8(99)], **options)


def test_scaled_products(draw):
    a = quantised(draw, np.uint8, draw.size(1, 9), 40)
    b = [draw.bytes(np.uint8, 40, 21), draw.scales(21), draw.bytes(np.uint8, 21)]
    result, bias = [np.float32(0.7), np.uint8(99)], draw.maybe(draw.floats(21))
    assert "byte" in check("QLinearMatMul", [*a, *b, *result])
    is_turned = draw.size(0, 1)
    rest = [draw.integers(np.int32, -9000, 9000, 21), *draw.pick(result, [])]
    assert "byte" in check("com.microsoft.QGemm", [*a, b[0].T if is_turned else b[0], *b[1:], *rest], transB=is_turned)
    assert "byte" in check("com.microsoft.MatMulIntegerToFloat", [a[0], b[0], a[1], b[1], a[2], b[2], bias])
    assert "byte" in check("com.microsoft.DynamicQuantizeMatMul", [draw.floats(2, 3, 40), *b, bias], tolerance=3e-3)


def test_operators_between_conversions(draw):
    dtype = draw.pick(np.uint8, np.int8)
    x, other = (quantised(draw, dtype, 2, 5, 6, 7) for _ in "ab")
    result = [draw.scales(), draw.bytes(dtype)]
    for name in ("Add", "Mul"):
        check(f"com.microsoft.QLinear{name}", [*x, *other, *result])
    check("com.microsoft.QLinearSigmoid", [*x, *result])
    check("com.microsoft.QLinearLeakyRelu", [*x, *result], alpha=0.2)
    check("com.microsoft.QLinearConcat", [*result, *x, *other], given=3, axis=draw.size(0, 3))
    check("com.microsoft.QLinearGlobalAveragePool", [*x, *result], channels_last=draw.size(0, 1))
    check("com.microsoft.QLinearAveragePool", [*x, *result], kernel_shape=[2, 3], channels_last=draw.size(0, 1))
    shares = [np.float32(1 / 256), dtype(np.iinfo(dtype).min)]
    check("com.microsoft.QLinearSoftmax", [*x, *shares], axis=draw.size(1, 3), opset=draw.pick(11, 13))


def test_weights_in_blocks(draw):
    bits, block, depth, columns = draw.pick(4, 8), draw.pick(16, 32, 128), draw.size(1, 400), draw.size(1, 300)
    blocks = -(-depth // block)
    codes, scales = draw.bytes(np.uint8, columns, blocks, block * bits // 8), draw.scales(columns, blocks)
    zeros = draw.maybe(draw.bytes(np.uint8, columns, -(-blocks * bits // 8)))
    x = draw.floats(draw.pick(1, 2, 5, 30), depth)
    (got,) = ours(
        "com.microsoft.MatMulNBits", [x, codes, scales, zeros], K=depth, N=columns, bits=bits, block_size=block
    )

    def unpacked(array):
        return np.stack([array % 16, array // 16] if bits == 4 else [array], -1).reshape(*array.shape[:-1], -1)

    centres = 2 ** (bits - 1) if zeros is None else unpacked(zeros)[:, :blocks, None]
    weights = ((unpacked(codes).astype(float) - centres) * scales[..., None]).reshape(columns, -1)
    want = x @ weights[:, :depth].T
    np.testing.assert_allclose(got, want, 0, 1e-5 * np.abs(want).max())
    sizes = {"K": depth, "N": columns, "bits": bits, "block_size": block}
    (rounded,) = ours("com.microsoft.MatMulNBits", [x, codes, scales, zeros], accuracy_level=4, **sizes)
    np.testing.assert_allclose(rounded, want, 0, 1e-2 * np.abs(want).max())
    inputs = [codes.reshape(columns, -1), draw.integers(np.int64, 0, columns - 1, 2, 3), scales, zeros]
    check("com.microsoft.GatherBlockQuantized", inputs, bits=bits, block_size=block)


def test_a_recurrent_layer(draw):
    directions, width = draw.size(1, 2), draw.pick(8, 21)
    weights = [draw.integers(np.int8, -20, 20, directions, depth, 4 * width) for depth in (17, width)]
    terms = [draw.scales(directions, *draw.pick((), (4 * width,))) / 3 for _ in weights]
    rest = [each for scale in terms for each in (scale, np.zeros(scale.shape, np.int8))]
    inputs = [draw.floats(4, draw.pick(1, 5), 17), *weights, *[None] * 5, *rest]
    options = {"hidden_size": width, "direction": "bidirectional" if directions == 2 else "forward"}
    check("com.microsoft.DynamicQuantizeLSTM", inputs, [True] * 3, tolerance=0.02, **options)
    source, feeds = model_of("com.microsoft.DynamicQuantizeLSTM", inputs, [True], 1, options)
    steps = " ".join(name for name, _ in nnpack.Model(source).profile(feeds))
    assert "coded product" in steps and ("code_bits=Some(8)" in steps) == (width > 16)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_packed_weights_can_be_had_back(dtype):
    body = "a = QuantizeLinear(x, s) f = DequantizeLinear(a, s) k = DequantizeLinear(w, s) y = Conv(f, k)"
    w, x = Draw(0).bytes(dtype, 70, 9, 3, 3), Draw(1).floats(1, 9, 5, 5)
    model = nnpack.Model(build("float[1, 9, 5, 5] x", body, w=w, s=0.5).SerializeToString())
    assert np.array_equal(model.run({"x": x}, outputs=["k"])["k"], w / 2)
    assert np.array_equal(pickle.loads(pickle.dumps(model)).run({"x": x})["y"], model.run({"x": x})["y"])


def test_conversions_round_to_even_and_saturate():
    x = np.float32([0.5, 1.5, 2.5, -0.5, -1.5, 1e9, -np.inf] * 9)
    assert ours("QuantizeLinear", [x, np.float32(1), np.int8(1)])[0].tolist() == [1, 3, 3, 1, -1, 127, -128] * 9
    got, scale, zero = ours("DynamicQuantizeLinear", [np.zeros(70, np.float32)], outputs=[True] * 3)
    assert not got.any() and (scale, zero) == (1, 0)
    assert np.isnan(ours("DynamicQuantizeLinear", [np.float32([1, np.nan])], outputs=[True] * 3)[1])


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_weights_beside_floats_stay_bytes(dtype):
    draw, body = Draw(0), "b = DequantizeLinear<axis=0>(w, s, z) t = Transpose(b) y = MatMul(x, t)"
    w, s, z, x = draw.bytes(dtype, 90, 48), draw.scales(90), draw.bytes(dtype, 90), draw.floats(2, 48)
    model = nnpack.Model(build("float[2, 48] x", body, w=w, s=s, z=z).SerializeToString())
    np.testing.assert_allclose(model.run({"x": x})["y"], x @ ((w.T.astype(float) - z) * s), 0, 1e-4)
    assert model.profile({"x": x})[0][0].startswith("coded product")


def test_pixels_less_a_fraction_are_not_taken_for_quantised():
    body = "f = Cast<to=1>(x) c = Sub(f, half) a = Mul(c, half) b = DequantizeLinear(w, half) y = MatMul(a, b)"
    model = nnpack.Model(build("uint8[1, 9] x", body, half=0.5, w=np.ones((9, 9), np.int8)).SerializeToString())
    assert set(model.run({"x": np.ones((1, 9), np.uint8)})["y"].flat) == {9 / 8}


def test_minilm_is_as_near_its_original_as_in_onnx_runtime():
    floats, small = (
        hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/model{kind}.onnx") for kind in ("", "_quantized")
    )
    tokens = np.random.default_rng(0).integers(2000, 9000, (16, 40))
    feeds = {"input_ids": tokens, "attention_mask": np.ones_like(tokens), "token_type_ids": 0 * tokens}
    original, theirs = (onnxruntime.InferenceSession(path).run(None, feeds)[0] for path in (floats, small))
    model = nnpack.Model(small)
    assert np.linalg.norm(model.run(feeds)["last_hidden_state"] - original) < 1.2 * np.linalg.norm(theirs - original)
    assert sum(name.startswith("byte product") for name, _ in model.profile(feeds)) == 36


BETWEEN_LAYERS = {
    "g = Sigmoid(f) p = QuantizeLinear(g, t, z) h = DequantizeLinear(p, t, z) e = Mul(f, h)": {"byte table"},
    "e = LeakyRelu<alpha=0.25>(f)": {"byte table"},
    "e = MaxPool<kernel_shape=[3, 2], strides=[2, 1], pads=[1, 1, 1, 0]>(f)": {"byte pool", "byte table"},
    "g = Relu(f) e = Concat<axis=1>(f, g)": {"byte table"},
    "g = Transpose<perm=[0, 3, 2, 1]>(f) e = Resize(g, , twice)": {"gather", "byte table"},
}


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize("body", BETWEEN_LAYERS)
def test_what_lies_between_conversions_stays_in_bytes(body, dtype):
    text = f"f = DequantizeLinear(x, s, z) {body} q = QuantizeLinear(e, t, z) y = Cast<to=1>(q)"
    constants = {"s": 0.0625, "t": 0.03125, "z": np.dtype(dtype).type(77), "twice": np.float32([1, 1, 2, 2])}
    source = build(f"{dtype}[2, 19, 21, 35] x", text, **constants).SerializeToString()
    feeds = {"x": Draw(0).bytes(np.dtype(dtype).type, 2, 19, 21, 35)}
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    model = nnpack.Model(source)
    assert np.array_equal(model.run(feeds)["y"], onnxruntime.InferenceSession(source, options).run(None, feeds)[0])
    steps = [name for name, _ in model.profile(feeds)]
    assert all(any(name.startswith(kind) for name in steps) for kind in BETWEEN_LAYERS[body])
    assert not any("uantise" in name for name in steps)


def test_a_sum_of_too_many_bytes_is_refused():
    text = "a = Expand(x, row) b = Expand(x, column) s = MatMulInteger(a, b) y = Cast<to=1>(s)"
    depth = (1 << 24) + 1
    source = build("uint8[1, 1] x", text, row=np.int64([1, depth]), column=np.int64([depth, 1])).SerializeToString()
    with pytest.raises(NotImplementedError, match="products of bytes"):
        nnpack.Model(source).run({"x": np.ones((1, 1), np.uint8)})
