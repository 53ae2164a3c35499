"""What `nnpack.Model` computes, against ONNX's own cases and against ONNX Runtime."""

import os
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
import timm
import torch
import torchvision
from helpers import python
from huggingface_hub import hf_hub_download
from onnx.backend.test.case.node import collect_testcases
from small_models import IMAGE, MODELS, build

import nnpack
import onnx

TYPES = ("float32", "float16", "int64", "int32", "int8", "uint8", "bool")
REFUSED = {
    *(f"not_{rank}d" for rank in (2, 3, 4)),
    "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
    *(f"maxpool_with_argmax_2d_precomputed_{kind}" for kind in ("pads", "strides")),
    *(f"resize_tf_crop_and_resize{kind}" for kind in ("", "_axes_2_3", "_axes_3_2", "_extrapolation_value")),
    *(f"{name}_mean{kind}" for name in ("scatter_elements", "scatternd") for kind in ("", "_integer")),
}


def assert_near(got, want, tolerance=1e-4, relative=0):
    is_float = want.dtype.kind == "f"
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    scale = np.abs(want[np.isfinite(want)].astype(float)).max(initial=0.1)
    np.testing.assert_allclose(got, want, relative * is_float, tolerance * scale * is_float)


def compare(source, all_feeds, tolerance=1e-4, **options):
    ours, theirs = nnpack.Model(source, **options), onnxruntime.InferenceSession(source)
    for feeds in all_feeds:
        for got, want in zip(ours.run(feeds).values(), theirs.run(None, feeds), strict=True):
            assert_near(got, want, tolerance)
    return ours


def example(info, free):
    shape, generator = [free if side is None else side for side in info.shape], np.random.default_rng(free)
    return generator.standard_normal(shape, np.float32) if info.dtype == np.float32 else generator.integers(0, 3, shape)


def kinds_of_step(model, feeds):
    return Counter(name.split()[0] for name, _ in model.profile(feeds))


def outcome_of(case, is_all_given):
    """Otherwise only the first input is given at run time, and the others are constants."""
    inputs, wanted = ([np.asarray(value) for value in side] for side in case.data_sets[0])
    model, feeds = onnx.ModelProto.FromString(case.model.SerializeToString()), {}
    for index, (declared, value) in enumerate(zip(model.graph.input, inputs, strict=True)):
        if index == 0 or is_all_given:
            feeds[declared.name] = value
        else:
            model.graph.initializer.append(onnx.numpy_helper.from_array(value, declared.name))
    try:
        results = nnpack.Model(model.SerializeToString(), threads=1).run(feeds)
    except NotImplementedError as error:
        return "unknown" if "these operators" in str(error) else "refused"
    for got, want in zip(results.values(), wanted, strict=True):
        # Some cases have only four digits.
        assert_near(got, want, 2e-3 if want.dtype == np.float16 else 3e-5, 1e-3)
    return "right"


def test_the_cases_of_the_onnx_package():
    def is_plain(value):
        return isinstance(value, np.ndarray | np.generic) and value.dtype.name in TYPES

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = [
            case for case in collect_testcases(None) if "expanded" not in case.name and "training" not in case.name
        ]
    cases = [case for case in cases if all(is_plain(each) for side in case.data_sets[0] for each in side)]
    for is_all_given in (False, True):
        outcomes = {case.name.removeprefix("test_"): outcome_of(case, is_all_given) for case in cases}
        assert {name for name, outcome in outcomes.items() if outcome == "refused"} == REFUSED
        assert Counter(outcomes.values())["right"] >= 850


@pytest.mark.parametrize("name", MODELS)
def test_small_models_with_free_sides(name):
    source = MODELS[name].SerializeToString()
    (info,) = nnpack.Model(source).inputs
    compare(source, [{"x": example(info, free)} for free in (3, 1, 7, 3)])


@pytest.mark.parametrize(("name", "steps"), [("norm", {"layer": 1, "elementwise": 1}), ("attention", {"attention": 1})])
def test_what_is_spelled_out_runs_fused(name, steps):
    model = nnpack.Model(MODELS[name].SerializeToString())
    assert kinds_of_step(model, {"x": example(model.inputs[0], 5)}) == steps


def test_minilm_from_the_hub_with_padded_batches():
    def padded(batch, length):
        mask = (np.arange(length) < np.linspace(length, 1, batch)[:, None]).astype(np.int64)
        tokens = np.random.default_rng(length).integers(1000, 20000, mask.shape) * mask
        return {"input_ids": tokens, "attention_mask": mask, "token_type_ids": 0 * mask}

    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    model = compare(path, [padded(*sides) for sides in ((1, 1), (3, 17), (2, 130))])
    steps = kinds_of_step(model, padded(3, 17))
    assert (steps["attention"], steps["layer"], steps["softmax"], steps["reduce"]) == (6, 13, 0, 0) and steps[
        "elementwise"
    ] < 4
    with pytest.raises(ValueError, match="index is out of range"):
        model.run(padded(1, 4) | {"input_ids": np.full((1, 4), 10**6)})


@pytest.mark.parametrize("make", [torchvision.models.mobilenet_v3_small, lambda: timm.create_model("convnext_atto")])
def test_exports_with_free_sides(make, tmp_path):
    path, free = str(tmp_path / "model.onnx"), torch.export.Dim.DYNAMIC
    torch.onnx.export(
        make().eval(),
        (torch.randn(2, 3, 64, 64),),
        path,
        input_names=["x"],
        dynamic_shapes=[{0: free, 2: free, 3: free}],
        verbose=False,
    )
    images = [np.random.default_rng(0).standard_normal(shape, np.float32) for shape in ((1, 3, 64, 96), (3, 3, 70, 65))]
    assert compare(path, [{"x": image} for image in images]).inputs[0].shape == (None, 3, None, None)


@pytest.mark.parametrize("name", ["resnet50", "shufflenet", "squeezenet", "inception_v2"])
def test_the_old_files_of_the_onnx_package(name):
    path = f"{onnx.__path__[0]}/backend/test/data/light/light_{name}.onnx"
    compare(path, [{info.name: example(info, 1) for info in nnpack.Model(path).inputs}])


@pytest.mark.parametrize("is_raw", [False, True])
def test_half_weights_behind_a_cast(is_raw):
    model, half = build(IMAGE, "w = Cast<to=1>(h) y = Mul(x, w)"), np.float16([0.5, -2, 3, 1e-7, 6e4, 0])
    model.graph.initializer.append(
        onnx.helper.make_tensor("h", onnx.TensorProto.FLOAT16, [6], half.tobytes() if is_raw else half, is_raw)
    )
    x = np.ones((1, 4, 6, 6), np.float32)
    assert np.array_equal(nnpack.Model(model.SerializeToString()).run({"x": x})["y"], x * half)


def test_any_strides_threads_and_a_fork_give_the_same_bits():
    source = MODELS["block"].SerializeToString()
    model, alone = nnpack.Model(source, threads=3), nnpack.Model(source, threads=1)
    images = [example(model.inputs[0], 300 + batch % 7) for batch in range(20)]
    wanted = [alone.run({"x": image})["y"] for image in images]
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda image: model.run({"x": np.asfortranarray(image)})["y"], images)
    assert all(map(np.array_equal, results, wanted))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        child = os.fork()
    if child == 0:
        os._exit(not np.array_equal(model.run({"x": images[0]})["y"], wanted[0]))
    assert os.waitpid(child, 0)[1] == 0


def test_the_command_needs_no_pytorch(tmp_path):
    onnx.save(MODELS["block"], path := tmp_path / "block.onnx")
    script = "import runpy, sys; sys.modules['torch'] = None; runpy.run_module('nnpack', run_name='__main__')"
    lines = python("-c", script, "--threads", "1", path, "--side", "n=2", "--reduced-precision").stdout.splitlines()
    assert lines[0] == "input  'x' float32[n, 4, 6, 6]" and "a run takes" in lines[2]
    assert sum("convolution batch=2" in line for line in lines) == 3
    assert "cannot be read" in python("-m", "nnpack", tmp_path / "missing.onnx").stderr
