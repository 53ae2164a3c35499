"""Random ONNX graphs with free sides, each at several sizes in any order, and what else a runner promises."""

import pickle
import random

import numpy as np
import onnxruntime
import pytest
from small_models import MODELS, build

import nnpack

CHANNELS = 4
CONSTANTS = {
    "w": (CHANNELS, CHANNELS),
    "b": (CHANNELS,),
    "k": (CHANNELS, CHANNELS, 3),
    "zero": [0],
    "one": [1],
    "two": [2],
    "back": [-1],
    "far": [2**62],
    "before": [-(2**62)],
    "pads": [0, 1, 0, 0, 2, 0],
    "twice": [1, 2, 1],
}
# Each makes `{y}` of `[batch, length, CHANNELS]` from `{x}` of that kind. `{t}` starts the names of its other values.
STEPS = [
    "{t} = MatMul({x}, w) {y} = Add({t}, b)",
    "{t} = Sigmoid({x}) {y} = Mul({x}, {t})",
    "{y} = Softmax({x})",
    "{y} = LayerNormalization<epsilon=0.1>({x}, b, b)",
    "{y} = Slice({x}, one, far, one)",
    "{y} = Slice({x}, zero, back, one, two)",
    "{y} = Slice({x}, back, before, one, back)",
    "{y} = Pad({x}, pads)",
    "{y} = Tile({x}, twice)",
    "{t} = Tanh({x}) {y} = Concat<axis=1>({x}, {t})",
    "{t} = ReduceSum({x}, one) {y} = Add({x}, {t})",
    "{y} = Transpose<perm=[1, 0, 2]>({x})",
    "{t}a = Pad({x}, pads) {t}b = Transpose<perm=[0, 2, 1]>({t}a) {t}c = Conv({t}b, k) "
    "{y} = Transpose<perm=[0, 2, 1]>({t}c)",
    "{t}a = Shape({x}) {t}b = Flatten<axis=2>({x}) {t}c = Relu({t}b) {y} = Reshape<allowzero=1>({t}c, {t}a)",
    "{t}a = Shape<start=1, end=2>({x}) {t}b = Cast<to=1>({t}a) {t}c = Sqrt({t}b) {y} = Sub({x}, {t}c)",
    "{t}a = Greater({x}, b) {t}b = Cast<to=7>({t}a) {t}c = Mul({t}b, two) {t}d = Cast<to=1>({t}c) {y} = Add({x}, {t}d)",
    "{t}a = Transpose<perm=[0, 2, 1]>({x}) {t}b = MatMul({x}, {t}a) {t}c = Softmax({t}b) {y} = MatMul({t}c, {x})",
]


def random_model(seed):
    choices = random.Random(seed).choices(STEPS, k=6)
    body = " ".join(step.format(x=f"v{at}", y=f"v{at + 1}", t=f"t{at}") for at, step in enumerate(choices))
    return build(f"float[n, m, {CHANNELS}] v0", body, outputs="float v6", **CONSTANTS).SerializeToString()


@pytest.mark.parametrize("seed", range(60))
def test_any_order_of_sizes_gives_the_bits_of_a_fresh_model(seed):
    source, generator = random_model(seed), np.random.default_rng(seed)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    ours, theirs = nnpack.Model(source), onnxruntime.InferenceSession(source, options)
    for sides in generator.permutation([(1, 1), (0, 3), (2, 0), (1, 7), (3, 1), (2, 2), (5, 19), (1, 7)]):
        feeds = {"v0": generator.standard_normal((*sides, CHANNELS), np.float32)}
        got = ours.run(feeds)["v6"]
        assert np.array_equal(got, nnpack.Model(source).run(feeds)["v6"])
        assert all(side in (None, own) for side, own in zip(ours.outputs[0].shape, got.shape, strict=True))
        (want,) = theirs.run(None, feeds)
        assert got.shape == want.shape
        np.testing.assert_allclose(got, want, 0, 3e-4 * np.abs(want).max(initial=1))


@pytest.mark.parametrize(("channels", "is_prepared"), [(64, True), (256, False)])
def test_only_a_small_kernel_is_prepared_for_signals_of_any_length(channels, is_prepared):
    body = "a = Conv<pads=[2, 2]>(x, k) b = Conv<pads=[2, 2]>(a, k) y = Conv<pads=[2, 2]>(b, k)"
    source = build(f"float[1, {channels}, n] x", body, k=(channels, channels, 5)).SerializeToString()
    ours, theirs = nnpack.Model(source), onnxruntime.InferenceSession(source)
    for length in (9, 200, 900):
        feeds = {"x": np.random.default_rng(length).standard_normal((1, channels, length), np.float32)}
        (want,) = theirs.run(None, feeds)
        np.testing.assert_allclose(ours.run(feeds)["y"], want, 0, 1e-4 * np.abs(want).max())
        steps = " ".join(name for name, _ in ours.profile(feeds))
        assert ("-precomputed" in steps or "-packed" in steps) == is_prepared


def test_a_first_layer_reads_its_planes_where_they_lie():
    body = "a = Conv<strides=[2, 2], pads=[1, 1, 1, 1]>(x, first) b = Conv(a, k) y = Conv(b, k)"
    source = build("float[1, 3, h, w] x", body, first=(24, 3, 3, 3), k=(24, 24, 1, 1)).SerializeToString()
    ours, theirs = nnpack.Model(source), onnxruntime.InferenceSession(source)
    for size in [(1, 1), (1, 9), (61, 90)]:
        feeds = {"x": np.random.default_rng(0).standard_normal((1, 3, *size), np.float32)}
        (want,) = theirs.run(None, feeds)
        np.testing.assert_allclose(ours.run(feeds)["y"], want, 0, 1e-5 * np.abs(want).max())
        assert ours.profile(feeds)[0][0].startswith("convolution")


def test_a_convolution_does_not_remember_its_first_size():
    source = build("float[1, 128, h, w] x", "y = Conv<pads=[1, 1, 1, 1]>(x, k)", k=(128, 128, 3, 3)).SerializeToString()
    large, small = (np.random.default_rng(0).standard_normal((1, 128, side, side), np.float32) for side in (48, 6))
    used = nnpack.Model(source)
    used.run({"x": large})
    assert np.array_equal(used.run({"x": small})["y"], nnpack.Model(source).run({"x": small})["y"])


def test_no_side_is_guessed():
    cropped = build("float[1, 1, h, w] x", "y = Pad(x, p)", p=[0, 0, -40, -40] * 2)
    image = np.ones((1, 1, 200, 200), np.float32)
    assert nnpack.Model(cropped.SerializeToString()).run({"x": image})["y"].shape == (1, 1, 120, 120)
    squeezed = nnpack.Model(build("float[n, 5] x", "y = Squeeze(x)").SerializeToString())
    assert squeezed.outputs[0].shape == (None, 5)
    assert squeezed.run({"x": np.ones((1, 5), np.float32)})["y"].shape == (5,)


def test_chosen_outputs_metadata_and_pickling():
    file = type(MODELS["block"]).FromString(MODELS["block"].SerializeToString())
    file.metadata_props.add(key="alphabet", value="abc")
    model, feeds = nnpack.Model(file.SerializeToString()), {"x": np.ones((2, 4, 6, 6), np.float32)}
    assert model.metadata == {"alphabet": "abc"} and model.side_names["x"] == ("n", None, None, None)
    inner = model.run(feeds, outputs=["e", "d"])
    assert list(inner) == ["e", "d"] and np.array_equal(inner["e"], inner["d"].clip(0))
    assert np.array_equal(pickle.loads(pickle.dumps(model)).run(feeds)["y"], model.run(feeds)["y"])
    with pytest.raises(ValueError, match='no value "z"'):
        model.run(feeds, outputs=["z"])


def test_outputs_outlive_later_runs():
    model = nnpack.Model(build("float[n] x", "y = Neg(x)").SerializeToString())
    outputs = [model.run({"x": np.full(50_000, turn, np.float32)})["y"] for turn in range(5)]
    assert [set(output) for output in outputs] == [{-turn} for turn in range(5)]
