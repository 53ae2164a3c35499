"""Each refusal and limit of `nnpack.Model`, in a process with a cap on its memory and its time."""

import json
import pickle

import numpy as np
import pytest
from helpers import python
from small_models import IMAGE, MODELS, build

import nnpack
import onnx

CAPPED = """
import json, os, pathlib, resource, sys
os.environ["OPENBLAS_NUM_THREADS"] = "1"
import nnpack, numpy
resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30)), resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
def outcome(path):
    try:
        model = nnpack.Model(path, threads=1)
        model.run({info.name: numpy.ones([side or 1 for side in info.shape], info.dtype) for info in model.inputs})
    except Exception as error:
        return type(error).__name__, str(error)
print(json.dumps({path.stem: outcome(path) for path in pathlib.Path(sys.argv[1]).glob("*.onnx")}))
"""


def with_weights_in(location, **entries):
    model = build(IMAGE, "y = Add(x, w)")
    tensor = model.graph.initializer.add(name="w", dims=[600, 1, 1, 1], data_type=1, data_location=1)
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    return model


def with_tensor(**fields):
    model = build(IMAGE, "y = Add(x, w)")
    model.graph.initializer.add(name="w", **{"data_type": 1} | fields)
    return model


def with_empty_nodes(count):
    length = bytes([2 * count & 127 | 128, 2 * count >> 7 & 127 | 128, 2 * count >> 14])
    return b"\x42\x02\x10\x14\x3a" + length + b"\x0a\x00" * count


def with_recursion():
    model = build(IMAGE, "y = local.Again(x)")
    text = '<domain: "local", opset_import: ["local": 1]> Again (a) => (b) { b = local.Again(a) }'
    model.functions.append(onnx.parser.parse_function(text))
    return model


def with_nested_branches(depth):
    body = "y0 = Relu(x)"
    for level in range(depth):
        body = (
            f"y{level + 1} = If(c) <then_branch = a () => (float[] y{level}) {{ {body} }}, "
            f"else_branch = b () => (float[] z{level}) {{ z{level} = Abs(x) }}>"
        )
    return build(f"{IMAGE}, bool c", body, outputs=f"float y{depth}")


INVALID, UNSUPPORTED = "ValueError", "NotImplementedError"
CASES = {
    "empty": (b"", INVALID, "empty file"),
    "pointer": (b"version https://git-lfs.github.com/spec/v1\noid sha256:0", INVALID, "Git LFS pointer"),
    "checkpoint": (b"PK\x03\x04\x00\x00\x08\x08", INVALID, "PyTorch checkpoint"),
    "pickle": (pickle.dumps({}), INVALID, "pickle"),
    "cut": (MODELS["block"].SerializeToString()[:-99], INVALID, "cut-off download"),
    "undefined": (build(IMAGE, "y = Add(x, z)"), INVALID, 'Add "y": nothing defines "z"'),
    "twice": (build(IMAGE, "y = Relu(x) y = Abs(x)"), INVALID, "defined twice"),
    "cycle": (build(IMAGE, "y = Add(x, z) z = Relu(y)"), INVALID, "cycle"),
    "mismatch": (build("float[3] x", "y = Add(x, w)", w=(4,)), INVALID, "do not broadcast"),
    "short": (with_tensor(dims=[10**9], raw_data=b"1234"), INVALID, "4 bytes"),
    "absolute": (with_weights_in("/weights"), INVALID, "not inside the model's folder"),
    "parent": (with_weights_in("sub/../../weights"), INVALID, "not inside the model's folder"),
    "link": (with_weights_in("link"), INVALID, "not inside the model's folder"),
    "linked folder": (with_weights_in("linked/note"), INVALID, "not inside the model's folder"),
    "beyond": (with_weights_in("weights", offset=8), INVALID, "too short"),
    "lfs": (with_weights_in("pointer.onnx"), INVALID, "Git LFS pointer"),
    "missing": (with_weights_in("no\nfile"), "OSError", "no\\nfile cannot be read"),
    "unknown": (
        build(IMAGE, "a = Cosh(x) b = Tan(a) y = Cosh(b)"),
        UNSUPPORTED,
        'Cosh, Tan; the first is the node Cosh "a"',
    ),
    "attribute": (build(IMAGE, "y = Relu<leak=1>(x)"), UNSUPPORTED, 'attribute "leak"'),
    "value": (build(IMAGE, 'y = Pad<mode="mirror">(x, p)', p=[0] * 8), UNSUPPORTED, 'mode="mirror"'),
    "indices": (
        build(IMAGE, "a, i = MaxPool<kernel_shape=[1, 1]>(x) y = Cast<to=1>(i)"),
        UNSUPPORTED,
        "optional output",
    ),
    "double": (build("double[3] x", "y = Relu(x)"), UNSUPPORTED, "float64"),
    "old": (build(IMAGE, "y = Relu(x)", 6), UNSUPPORTED, "operator set 6"),
    "recursion": (with_recursion(), INVALID, "calls itself"),
    "nested": (with_nested_branches(17), UNSUPPORTED, "16 deep"),
    "inner": (build("bool x", "y = If(x) <then_branch = a () => (float p) { p = Tan(w) }>", w=1.0), UNSUPPORTED, "Tan"),
    "from data": (build("int64[2] x", "s = Mul(x, k) y = ConstantOfShape(s)", k=10**6), "MemoryError", "too large"),
    "sink": (
        build(IMAGE, "y = com.microsoft.GroupQueryAttention<num_heads=1, kv_num_heads=1>(x, , , , , x, x, , , , , x)"),
        UNSUPPORTED,
        '"head_sink"',
    ),
    "scales": (build("int8[2, 3] x", "y = DequantizeLinear(x, s)", s=(4,)), INVALID, "do not suit"),
    "block scales": (
        build(
            "float[1, 32] x",
            "y = com.microsoft.MatMulNBits<K=32, N=2, block_size=16>(x, w, s)",
            w=np.zeros((2, 2, 8), np.uint8),
            s=(2,),
        ),
        INVALID,
        "cannot be reshaped",
    ),
    "rank": (build(IMAGE, "y = Unsqueeze(x, a)", a=[0, 1, 2, 3, 4]), UNSUPPORTED, "limit of 8"),
    "nodes": (with_empty_nodes(1_000_001), UNSUPPORTED, "million"),
    "terabytes": (build(IMAGE, "y = ConstantOfShape(s)", s=[10**6, 10**6]), "MemoryError", "too large"),
    "gigabytes": (
        build(IMAGE, "a = Expand(x, s) b = Softmax(a) y = ReduceMax(b)", s=[10**8, 4, 6, 6]),
        "MemoryError",
        "memory",
    ),
    "range": (build(IMAGE, "y = Range(a, b, a)", a=1.0, b=1e10), "MemoryError", "memory"),
    "index": (build("int64[2] x", "y = Gather(w, x)", w=(1,)), INVALID, "out of range"),
}


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder, private = tmp_path_factory.mktemp("models"), tmp_path_factory.mktemp("models-private")
    for path in (folder / "weights", private / "note"):
        path.write_bytes(bytes(2400))
    (folder / "link").symlink_to(private / "note")
    (folder / "linked").symlink_to(private)
    (folder / "alias").symlink_to("weights")
    chain = " ".join(f"x{index + 1} = Neg(x{index})" for index in range(50_000))
    working = {"alias": with_weights_in("alias"), "deep": build("float[3] x0", chain, outputs="float x50000")}
    for name, model in ({name: case[0] for name, case in CASES.items()} | working).items():
        (folder / f"{name}.onnx").write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
    with open(folder / "large.onnx", "wb") as file:
        file.truncate(2**31 + 1)
    run = python("-c", CAPPED, folder)
    return json.loads(run.stdout or pytest.fail(run.stderr))


@pytest.mark.parametrize("name", CASES)
def test_a_refusal_names_its_cause_in_one_line(outcomes, name):
    (kind, message), (_, wanted_kind, cause) = outcomes[name], CASES[name]
    assert kind == wanted_kind and cause in message and "\n" not in message, message


def test_a_link_inside_the_folder_is_followed_and_depth_is_no_limit_but_size_is(outcomes):
    assert outcomes["alias"] is None and outcomes["deep"] is None and "2 GiB" in outcomes["large"][1]


def test_a_cache_that_links_the_model_and_its_weights_into_one_folder(tmp_path, monkeypatch):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots/main"
    snapshot.mkdir(parents=True), blobs.mkdir(), monkeypatch.chdir(snapshot)
    (blobs / "1").write_bytes(with_weights_in("weights").SerializeToString())
    (blobs / "2").write_bytes(np.full(600, 2, np.float32).tobytes())
    (snapshot / "model.onnx").symlink_to("../../blobs/1")
    (snapshot / "weights").symlink_to("../../blobs/2")
    for path in (snapshot / "model.onnx", "model.onnx"):
        assert (nnpack.Model(path).run({"x": np.ones((1, 4, 6, 6), np.float32)})["y"] == 3).all()


@pytest.mark.parametrize(
    ("feeds", "cause"),
    [
        ({}, "inputs are"),
        ({"x": np.ones((1, 4, 6, 6))}, "not float64"),
        ({"x": np.ones((4, 6, 6), np.float32)}, "cannot have the shape"),
        ({"x": np.ones((1, 4, 6, 7), np.float32)}, "cannot have the shape"),
    ],
)
def test_wrong_inputs(feeds, cause):
    with pytest.raises(ValueError, match=cause):
        nnpack.Model(MODELS["block"].SerializeToString()).run(feeds)


def test_wrong_options():
    with pytest.raises(ValueError, match="excludes"):
        nnpack.Model(b"", plain_sums=True, reduced_precision=True)
    with pytest.raises(OSError, match="load the model by its path"):
        nnpack.Model(with_weights_in("weights").SerializeToString())
