"""Control flow and shapes from data, as exporters write them."""

import io
import warnings

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import python
from small_models import build

import nnpack
import onnx

ENDLESS = (
    "y = Loop(, , x) <body = b (int64 i, bool c, float[1] v) => (bool d, float[1] u) { d = Identity(c) u = Neg(v) }>"
)


def assigned(x):
    y = x.clone()
    y[:, 1:3] = x[:, 3:5].relu()
    return y


EXPORTS = {
    "squeeze": lambda x: x.squeeze(0) + 1,
    "assignment": assigned,
    "best": lambda x: x.topk(3)[0].cumsum(1),
    "causal": lambda x: torch.nn.functional.scaled_dot_product_attention(x, x, x, is_causal=True),
    "einsum": lambda x: torch.einsum("bij,bkj->bik", x, x),
    "masked": lambda x: x[x > 0],
    "parts": lambda x: x.split(x.shape[0], 1)[1],
}


class Calls(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.mark.parametrize("name", EXPORTS)
def test_exports_with_a_free_batch(name):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        options = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}, "dynamo": False}
        torch.onnx.export(Calls(EXPORTS[name]), (torch.randn(1, 6, 8),), file := io.BytesIO(), **options)
    ours, theirs = nnpack.Model(file.getvalue()), onnxruntime.InferenceSession(file.getvalue())
    for batch in (1, 1) if name == "parts" else (1, 3, 2, 1):
        feeds = {"x": torch.randn(batch, 6, 8).numpy()}
        np.testing.assert_allclose(*ours.run(feeds).values(), *theirs.run(None, feeds), 1e-4, 1e-5, strict=True)


def test_bytes_that_are_resized_by_a_given_ratio_and_the_old_upsampling():
    resized = build("uint8[1, 1, h, w] x, float[4] s", 'f = Cast<to=1>(x) y = Resize<mode="linear">(f, , s)')
    upsampled = build("uint8[1, 1, h, w] x, float[4] s", "f = Cast<to=1>(x) y = Upsample(f, s)", 9)
    for source in (resized.SerializeToString(), upsampled.SerializeToString()):
        ours, theirs = nnpack.Model(source), onnxruntime.InferenceSession(source)
        for ratio in (2, 1.5, 3):
            feeds = {"x": np.arange(24, dtype=np.uint8).reshape(1, 1, 4, 6), "s": np.float32([1, 1, ratio, ratio])}
            np.testing.assert_allclose(ours.run(feeds)["y"], *theirs.run(None, feeds), 1e-5, strict=True)


def test_an_empty_batch_through_a_side_that_is_inferred():
    source = build("float[n, 2, 3] x", "y = Reshape(x, s)", s=[-1, 0, 3])
    feeds = {"x": np.zeros((0, 2, 3), np.float32)}
    (want,) = onnxruntime.InferenceSession(source.SerializeToString()).run(None, feeds)
    assert nnpack.Model(source.SerializeToString()).run(feeds)["y"].shape == want.shape


def test_only_numbers_without_a_seed_differ_from_run_to_run():
    body = "a = RandomNormalLike<mean=3.0, scale=2.0>(x) b = RandomUniformLike<seed=1.0, low=-1.0>(x)"
    model = nnpack.Model(build("float[n] x", body, outputs="float a, float b").SerializeToString())
    first, second = (model.run({"x": np.zeros(100_000, np.float32)}) for _ in range(2))
    assert np.array_equal(first["b"], second["b"]) and abs(np.corrcoef(first["a"], second["a"])[0, 1]) < 0.02
    np.testing.assert_allclose([first["a"].mean(), first["a"].std(), first["b"].std()], [3, 2, 3**-0.5], 0.02)


def test_an_endless_loop_stops_at_an_interrupt(tmp_path):
    onnx.save(build("float[1] x", ENDLESS), tmp_path / "endless.onnx")
    # A shell's background job, such as CI, starts with the signal ignored.
    script = (
        "import nnpack, numpy, os, signal, threading; model = nnpack.Model('endless.onnx')\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start(); model.run({'x': numpy.ones(1, 'f')})"
    )
    assert python("-c", script, cwd=tmp_path).stderr.endswith("KeyboardInterrupt\n")
