"""Small ONNX files whose exact answer matters. Most are of kinds that users of other engines have reported."""

from fractions import Fraction
from math import ceil, floor

import numpy as np
import pytest
from small_models import build

import nnpack


def run(model, **feeds):
    source = model if isinstance(model, bytes) else model.SerializeToString()
    return nnpack.Model(source).run({name: np.asarray(value, np.float32) for name, value in feeds.items()})["y"]


def ones(*shape):
    return np.ones(shape, np.float32)


def test_what_follows_a_count_sees_it_exactly():
    eroded = build(
        "float[1, 1, h, w] x", "c = Conv(x, w) d = Div(c, n) y = Equal(d, o)", w=ones(1, 1, 5, 5), n=25.0, o=1.0
    )
    assert run(eroded, x=ones(1, 1, 40, 40)).all()
    whole = build("float[2, 41] x", "c = MatMul(x, w) d = Div(c, n) y = Cast<to=7>(d)", w=ones(41, 3), n=41.0)
    assert (run(whole, x=ones(2, 41)) == 1).all()
    none = build(
        "float[1, 1, 9, 9] x", "c = Conv(x, w) d = Sub(c, n) y = Mul(d, f)", w=ones(1, 1, 3, 3), n=9.0, f=3.3e8
    )
    assert not run(none, x=ones(1, 1, 9, 9)).any()


def test_wild_factors_saturate():
    x = np.random.default_rng(0).standard_normal((1, 4, 6, 6))
    tanh = build("float[4, 36] x, float s", "g = Gemm(x, w, b) d = Div(g, s) y = Tanh(d)", w=(36, 5), b=(5,))
    assert set(run(tanh, x=x.reshape(4, 36), s=0).flat) == {-1, 1}
    gate = build(
        "float[1, 4, 6, 6] x", "c = Conv(x, w, b) m = Mul(c, f) y = Sigmoid(m)", w=(4, 4, 3, 3), b=(4,), f=3e38
    )
    assert set(run(gate, x=x).round(30).flat) == {0, 1}


HALF = Fraction(1, 2)
COORDINATES = {
    "half_pixel": lambda at, old, new: (at + HALF) * old / new - HALF,
    "asymmetric": lambda at, old, new: Fraction(at * old, new),
    "align_corners": lambda at, old, new: Fraction(at * (old - 1), new - 1),
    "tf_half_pixel_for_nn": lambda at, old, new: (at + HALF) * old / new,
}
ROUNDINGS = {
    "round_prefer_floor": lambda x: ceil(x - HALF),
    "round_prefer_ceil": lambda x: floor(x + HALF),
    "floor": floor,
    "ceil": ceil,
}


@pytest.mark.parametrize("coordinates", COORDINATES)
@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_nearest_resizing_breaks_ties_exactly_and_leaves_other_axes(coordinates, rounding):
    body = f'y = Resize<coordinate_transformation_mode="{coordinates}", nearest_mode="{rounding}">(x, , , s)'
    for new in (2, 13, 41, 64):
        model = nnpack.Model(build("float[2, 3, n] x", body, s=[2, 3, new]).SerializeToString())
        for old in set(range(1, 50)) - {new}:
            x = np.arange(6 * old, dtype=np.float32).reshape(2, 3, old)
            sources = [ROUNDINGS[rounding](COORDINATES[coordinates](at, old, new)) for at in range(new)]
            assert np.array_equal(model.run({"x": x})["y"], x[..., np.clip(sources, 0, old - 1)]), (old, new)


@pytest.mark.parametrize("side", [9, 10, 30])
def test_a_scale_of_a_third_takes_every_third(side):
    body = 'y = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(x, , s)'
    assert run(build("float[n] x", body, s=[1 / 3]), x=range(side)).tolist() == list(range(0, side - 2, 3))


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resizing_an_empty_batch(mode):
    model = build("float[n, 2, 3, 3] x", f'y = Resize<mode="{mode}">(x, , s)', s=[1.0, 1, 2, 2])
    assert run(model, x=ones(0, 2, 3, 3)).shape == (0, 2, 6, 6)


def test_a_range_of_floats_is_counted_in_doubles():
    got = run(build("float x", "r = Range(a, b, c) y = Add(r, x)", a=0.0, b=1.0, c=0.01), x=0)
    np.testing.assert_allclose(got, np.arange(101) / 100, 1e-6)


@pytest.mark.parametrize(
    "body",
    [
        "y = LayerNormalization<epsilon=1e-12>(x, w)",
        "y = InstanceNormalization<epsilon=1e-12>(x, o, z)",
        "m = ReduceMean(x, last) y = Sub(x, m)",
    ],
)
def test_a_norm_of_equal_values_is_zero(body):
    model = build("float[1, 1, 768] x", body, w=(768,), o=[1.0], z=[0.0], last=[-1])
    assert not run(model, x=3.3 * ones(1, 1, 768)).any()


@pytest.mark.parametrize("versions", [(11, 13), (13, 11)])
def test_the_higher_of_two_imports_counts(versions):
    model = build("float[1, 2, 4] x", "y = Softmax(x)", versions[0])
    model.opset_import.add(domain="ai.onnx", version=versions[1])
    assert (run(model, x=ones(1, 2, 4)) == 0.25).all()


def test_a_batch_norm_of_a_list():
    model = build("float[n] x", "y = BatchNormalization<epsilon=0.0>(x, a, a, a, v)", a=[2.0], v=[16.0])
    assert run(model, x=[2, 6]).tolist() == [2, 4]


def test_names_in_another_encoding():
    model = build("float[2] x", "AAAA = Add(x, BBBB) y = Neg(AAAA)", BBBB=[1.0])
    model.graph.node[0].name = "CCCC"
    source = model.SerializeToString()
    for name in (b"AAAA", b"BBBB", b"CCCC"):
        source = source.replace(name, bytes([0xE9, 0xFF, 0xFE, name[0] + 128]))
    assert run(source, x=[1, 2]).tolist() == [-2, -3]
