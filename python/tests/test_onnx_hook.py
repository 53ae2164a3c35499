"""`nnpack.onnxruntime`, on its own and under programs that others wrote."""

import os
import pickle
from contextlib import contextmanager
from importlib.metadata import distribution

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import python
from onnxruntime import InferenceSession
from PIL import Image, ImageDraw
from small_models import IMAGE, MODELS, build

import nnpack.onnxruntime

BLOCK = MODELS["block"].SerializeToString()
FEEDS = {"x": np.ones((2, 4, 6, 6), np.float32)}


@contextmanager
def hooked(served, passed=0):
    before = nnpack.onnxruntime.counts()
    with nnpack.onnxruntime.enabled():
        yield
    assert tuple(np.subtract(nnpack.onnxruntime.counts(), before)) == (served, passed)


def test_a_served_object_answers_as_the_original_does():
    with hooked(1):
        ours = InferenceSession(BLOCK, providers=[("CPUExecutionProvider", {})])
    theirs = InferenceSession(BLOCK)
    assert isinstance(ours, onnxruntime.InferenceSession) and ours.get_providers() == theirs.get_providers()
    assert [tuple(each) for each in ours.get_inputs()] == [
        (each.name, each.type, each.shape) for each in theirs.get_inputs()
    ]
    assert ours.get_modelmeta().custom_metadata_map == {}
    (got,) = ours.run(["y"], {"x": FEEDS["x"].tolist()})
    assert np.array_equal(got, nnpack.Model(BLOCK).run(FEEDS)["y"]) and "theirs" not in vars(ours._nnpack)
    assert np.array_equal(pickle.loads(pickle.dumps(got)), got) and got.flags.writeable


def test_what_we_lack_goes_to_onnx_runtime():
    with hooked(1, 1):
        ours = InferenceSession(BLOCK)
        passed = InferenceSession(build(IMAGE, "y = Cosh(x)").SerializeToString())
    np.testing.assert_allclose(passed.run(None, FEEDS)[0], np.cosh(FEEDS["x"]), 1e-6)
    binding = ours.io_binding()
    binding.bind_cpu_input("x", FEEDS["x"])
    binding.bind_output("y")
    ours.run_with_iobinding(binding)
    np.testing.assert_allclose(binding.copy_outputs_to_cpu()[0], ours.run(None, FEEDS)[0], 1e-4, 1e-4)
    assert ours.get_modelmeta().graph_name == "g" and not hasattr(ours, "nothing")
    with pytest.raises(onnxruntime.capi.onnxruntime_pybind11_state.InvalidArgument):
        ours.run(None, {"x": np.ones(3, np.float32)})


def test_a_subclass_keeps_its_own_methods():
    class Doubling(InferenceSession):
        def run(self, *arguments):
            return 2 * super().run(*arguments)[0]

    with hooked(1):
        got = Doubling(BLOCK).run(None, FEEDS)
    np.testing.assert_allclose(got, Doubling(BLOCK).run(None, FEEDS), 1e-4, 1e-4)


def test_a_script_needs_no_pytorch_and_says_why_a_model_was_passed(tmp_path):
    (tmp_path / "model.onnx").write_bytes(build(IMAGE, "y = Cosh(x)").SerializeToString())
    (tmp_path / "script.py").write_text("import onnxruntime; onnxruntime.InferenceSession('model.onnx')")
    start = "import runpy, sys; sys.modules['torch'] = None; runpy.run_module('nnpack', run_name='__main__')"
    run = python("-c", start, "script.py", cwd=tmp_path, env={**os.environ, "NNPACK_VERBOSE": "1"})
    assert run.returncode == 0 and "passed to ONNX Runtime: these operators are not supported: Cosh" in run.stderr


def test_rapidocr_reads_the_same_text():
    from rapidocr_onnxruntime import RapidOCR

    draw = ImageDraw.Draw(page := Image.new("RGB", (500, 160), "white"))
    draw.multiline_text((20, 20), "Seven quick foxes\njump over 42 dogs", "black", font_size=40, spacing=25)
    with hooked(3):
        ours = RapidOCR()
    got, want = ([text for _, text, _ in reader(np.asarray(page))[0]] for reader in (ours, RapidOCR()))
    assert got == want and "42" in got[-1]


def test_silero_hears_the_same_voice():
    from silero_vad.utils_vad import OnnxWrapper

    path = str(distribution("silero-vad").locate_file("silero_vad/data/silero_vad.onnx"))
    time = torch.arange(32000) / 16000
    sound = sum(torch.sin(900 * harmonic * time) / harmonic for harmonic in range(1, 20)) * torch.sin(19 * time).relu()
    with hooked(1):
        ours = OnnxWrapper(path, force_onnx_cpu=True)
    for rate in (16000, 8000):
        got, want = (detector.audio_forward(0.2 * sound, rate) for detector in (ours, OnnxWrapper(path)))
        assert torch.allclose(got, want, atol=1e-4) and want.max() > 0.01
    assert "theirs" not in vars(ours.session._nnpack)
