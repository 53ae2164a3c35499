"""Small models that between them use most operators. As a script it writes them to a folder, to seed the fuzzer."""

import sys
from pathlib import Path

import numpy as np

import onnx

IMAGE = "float[n, 4, 6, 6] x"
ROWS = "float[2, n, 8] x"


def build(inputs, body, version=20, outputs="float y", **constants):
    """A constant is an array, a list of integers, or the shape of random floats as a tuple."""
    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["": {version}, "com.microsoft": 1]> g ({inputs}) => ({outputs}) {{ {body} }}'
    )
    for seed, (name, value) in enumerate(constants.items()):
        value = np.random.default_rng(seed).standard_normal(value, np.float32) if isinstance(value, tuple) else value
        array = np.asarray(value, np.float32 if np.asarray(value).dtype == np.float64 else None)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    return model


SPELLED_NORM = """m = ReduceMean<axes=[-1]>(x) d = Sub(x, m) p = Pow(d, two) v = ReduceMean<axes=[-1]>(p)
e = Add(v, tiny) s = Sqrt(e) q = Div(d, s) a = Mul(q, w) l = Add(a, w)
h = Div(l, root) r = Erf(h) o = Add(r, one) t = Mul(l, o) y = Mul(t, half)"""
ATTENTION = """r = Reshape(x, heads) q = Transpose<perm=[0, 2, 1, 3]>(r) k = Transpose<perm=[0, 2, 3, 1]>(r)
s = MatMul(q, k) t = Div(s, two) p = Softmax(t) bad = IsNaN(p) w = Where(bad, zero, p) y = MatMul(w, q)"""

MODELS = {
    "block": build(
        IMAGE,
        "a = Conv<pads=[1, 1, 1, 1]>(x, w, b) c = BatchNormalization(a, b, b, b, v) d = Add(c, x) e = Relu(d)"
        'f = Conv<group=4, strides=[2, 2], auto_pad="SAME_UPPER">(e, k) y = Conv(f, p)',
        w=(4, 4, 3, 3),
        b=(4,),
        v=[1.0, 2, 3, 4],
        k=(4, 1, 3, 3),
        p=(5, 4, 1, 1),
    ),
    "transposed": build(
        IMAGE,
        "a = ConvTranspose<strides=[2, 1], dilations=[1, 2], output_padding=[1, 0], group=2>(x, w) y = HardSwish(a)",
        w=(4, 2, 2, 3),
    ),
    "pools": build(
        IMAGE,
        "a = MaxPool<kernel_shape=[3, 2], strides=[2, 1], pads=[1, 0, 1, 1], ceil_mode=1>(x) "
        "b = AveragePool<kernel_shape=[2, 2], dilations=[1, 2]>(a) y = GlobalMaxPool(b)",
    ),
    "groups": build(
        IMAGE,
        "a = Reshape(x, s) b = InstanceNormalization(a, w, w) "
        "c = Shape(x) d = Reshape(b, c) e = Sigmoid(d) y = Mul(d, e)",
        s=[0, 2, -1],
        w=(2,),
    ),
    "resize": build(
        IMAGE,
        'a = Resize(x, , s) b = Resize<mode="linear", axes=[2, 3]>(a, , , z) y = Resize<mode="cubic">(b, , s)',
        s=[1.0, 1, 2, 2],
        z=[5, 7],
    ),
    "pads": build(
        IMAGE,
        'a = Pad<mode="reflect">(x, p) b = Pad(a, q, v) '
        'c = SpaceToDepth<blocksize=2>(b) y = DepthToSpace<blocksize=2, mode="CRD">(c)',
        p=[0, 0, 1, 2, 0, 0, 1, 0],
        q=[0, 1, -1, 0, 0, 0, 1, 2],
        v=0.5,
    ),
    "slices": build(
        IMAGE,
        "a, b = Split<axis=1, num_outputs=2>(x) c = Concat<axis=1>(b, a, b) "
        "d = Slice(c, s, e, ax, st) f = Tile(d, r) y = Flatten<axis=2>(f)",
        s=[-1, 1],
        e=[-9, 5],
        ax=[1, 3],
        st=[-2, 2],
        r=[1, 2, 1, 3],
    ),
    "norm": build(ROWS, SPELLED_NORM, 11, two=2.0, tiny=1e-5, w=(8,), root=2**0.5, one=1.0, half=0.5),
    "attention": build(ROWS, ATTENTION, heads=[0, 0, 2, 4], two=2.0, zero=0.0),
    "linear": build(
        ROWS,
        "a = LayerNormalization(x, b, b) c = MatMul(a, w) d = Gelu(c) "
        "e = Flatten(d) f = Gemm<transA=1, alpha=0.5>(e, e) y = LogSoftmax<axis=0>(f)",
        b=(8,),
        w=(8, 40),
    ),
    "old softmax": build(
        ROWS,
        "a = Clip<min=-0.5, max=0.5>(x) b = Unsqueeze<axes=[1]>(a) c = Softmax<axis=2>(b) y = Squeeze<axes=[1]>(c)",
        9,
    ),
    "reductions": build(
        ROWS,
        "a = ReduceL2(x, ax) b = ReduceMax<keepdims=0>(x) c = ReduceSum(x, ax) "
        "i = ArgMax<axis=2>(x) f = Cast<to=1>(i) y = Sum(a, b, c, f)",
        ax=[0, 2],
    ),
    "indices": build(
        "int64[n, 3] x",
        "m = Mod(x, two) a = Gather(t, x) b = GatherElements<axis=1>(x, m) "
        "c = GatherND(u, b) d = Unsqueeze(c, last) y = Add(a, d)",
        two=2,
        t=(5, 9),
        u=(3, 3, 3),
        last=[-1, -2],
    ),
    "shapes": build(
        ROWS,
        "s = Shape(x) l = Gather(s, one) r = Range(zero, l, one) k = Less(r, one) "
        "u = Unsqueeze(k, last) o = ConstantOfShape(s) e = Expand(u, s) y = Where(e, o, x)",
        one=1,
        zero=0,
        last=[1],
    ),
    "functions": build(
        ROWS,
        "a = Abs(x) b = Log(a) c = Tanh(b) d = Sin(c) e = Softplus(d) f = Elu(x) "
        "g = PRelu(f, w) h = Max(e, g) i = Ceil(h) j = HardSigmoid(x) y = Pow(j, i)",
        w=(8,),
    ),
    "recurrent": build(
        ROWS,
        'a = LSTM<hidden_size=3, direction="bidirectional">(x, w, r, b) c = Reshape(a, rows) '
        "d, e = GRU<hidden_size=2>(c, v, s) y = RNN<hidden_size=2>(e, u, u)",
        w=(2, 12, 8),
        r=(2, 12, 3),
        b=(2, 24),
        rows=[4, -1, 3],
        v=(1, 6, 3),
        s=(1, 6, 2),
        u=(1, 2, 2),
    ),
    "branches": build(
        ROWS,
        "t = ReduceSum<keepdims=0>(x) c = Greater(t, zero) y = If(c) <"
        "then_branch = a () => (float[] p) { p = Relu(x) }, "
        "else_branch = b () => (float[] q) { q = Concat<axis=1>(x, x) }>",
        zero=0.0,
    ),
    "loop": build(
        ROWS,
        "last, y = Loop(turns, , x) <body = b (int64 i, bool c, float[2, n, 8] v) "
        "=> (bool d, float[2, n, 8] u, float[] s) "
        "{ d = Identity(c) m = MatMul(v, w) u = Tanh(m) s = ReduceMax<keepdims=0>(u) }>",
        turns=3,
        w=(8, 8),
    ),
    "selection": build(
        ROWS,
        "v, i = TopK(x, k) s = ScatterElements<axis=2>(x, i, v) c = CumSum(s, axis) t = Trilu(c) p = Greater(t, zero) "
        "n = NonZero(p) m = Transpose(n) y = GatherND(t, m)",
        k=[3],
        axis=1,
        zero=0.0,
    ),
    "boxes": build(
        "float[1, n, 4] x",
        "t = Transpose<perm=[0, 2, 1]>(x) s = NonMaxSuppression(x, t, most, overlap) y = Cast<to=1>(s)",
        most=[3],
        overlap=[0.1],
    ),
    "sampling": build(
        IMAGE,
        'g = Einsum<equation="bchw,cd->bhwd">(x, w) s = GridSample<padding_mode="reflection">(x, g) '
        "l = LRN<size=3>(s) y = RoiAlign<output_height=2, output_width=3>(l, regions, owners)",
        w=(4, 2),
        regions=[[0.5, 1, 4, 5], [-1, 2, 3, 7]],
        owners=[0, 0],
    ),
    "grouped attention": build(
        "float[1, 4, n, 8] x",
        "k = Slice(x, zero, two, one) y = Attention<is_causal=1>(x, k, k)",
        23,
        zero=[0],
        one=[1],
        two=[2],
    ),
    "bytes": build(
        ROWS,
        "q, s, z = DynamicQuantizeLinear(x) i = MatMulInteger(q, w, z) f = Cast<to=1>(i) y = Mul(f, s)",
        w=np.arange(200, dtype=np.uint8).reshape(8, 25),
    ),
    "layers of bytes": build(
        "float[1, 16, n, 9] x",
        "a = QuantizeLinear(x, s) b = QLinearConv<pads=[1, 1, 1, 1]>(a, s, z, w, s, none, t, z) "
        "c = QLinearConv<group=16, strides=[1, 2], pads=[0, 1, 2, 1]>(b, t, z, d, s, none, t, z) "
        "f = DequantizeLinear(c, t) p = MaxPool<kernel_shape=[1, 2], dilations=[1, 1]>(f) r = Relu(p) "
        "j = Concat<axis=1>(p, r) q = QuantizeLinear(j, t) y = DequantizeLinear(q, t)",
        s=0.0625,
        t=0.5,
        z=np.uint8(0),
        none=np.int8(0),
        w=(np.arange(2304) % 7 - 3).astype(np.int8).reshape(16, 16, 3, 3),
        d=(np.arange(144) % 31 - 15).astype(np.int8).reshape(16, 1, 3, 3),
    ),
    "codes": build(
        ROWS,
        "y = com.microsoft.MatMulNBits<K=8, N=5, bits=4, block_size=16>(x, w, s)",
        w=np.arange(0, 240, 6, dtype=np.uint8).reshape(5, 1, 8),
        s=(5,),
    ),
}

if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    for name, model in MODELS.items():
        onnx.save(model, Path(sys.argv[1], name))
