"""Compares one ONNX node with ONNX Runtime."""

import numpy as np
import onnxruntime

import nnpack
import onnx


class Draw:
    """Seeded random settings and arrays."""

    def __init__(self, seed):
        self.generator = np.random.default_rng(seed)

    def size(self, lowest, highest):
        return int(self.generator.integers(lowest, highest + 1))

    def pick(self, *choices):
        return choices[self.size(0, len(choices) - 1)]

    def maybe(self, value):
        return self.pick(value, None)

    def floats(self, *shape):
        return self.generator.standard_normal(shape, np.float32)

    def scales(self, *shape):
        return self.generator.uniform(0.01, 0.05, shape).astype(np.float32)

    def integers(self, dtype, lowest, highest, *shape):
        return self.generator.integers(lowest, highest + 1, shape).astype(dtype)

    def bytes(self, dtype, *shape):
        return self.integers(dtype, np.iinfo(dtype).min, np.iinfo(dtype).max, *shape)


def model_of(operator, inputs, outputs, given, attributes):
    """The first `given` inputs are given at run time. An output that is not wanted is `False`."""
    domain, _, name = operator.rpartition(".")
    input_names = ["" if value is None else f"x{index}" for index, value in enumerate(inputs)]
    output_names = [f"y{index}" if is_wanted else "" for index, is_wanted in enumerate(outputs)]
    attributes = {key: value for key, value in attributes.items() if value is not None}
    arrays = [(key, np.asarray(value)) for key, value in zip(input_names, inputs, strict=True) if key]
    feeds = {key: value for key, value in arrays if input_names.index(key) < given}
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node(name, input_names, output_names, domain=domain, **attributes)],
        operator,
        [
            onnx.helper.make_tensor_value_info(key, onnx.helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
            for key, value in feeds.items()
        ],
        [onnx.helper.make_empty_tensor_value_info(key) for key in output_names if key],
        [onnx.numpy_helper.from_array(value, key) for key, value in arrays if key not in feeds],
    )
    sets = [onnx.helper.make_opsetid("", 21), onnx.helper.make_opsetid("com.microsoft", 1)]
    return onnx.helper.make_model(graph, opset_imports=sets, ir_version=10).SerializeToString(), feeds


def check(operator, inputs, outputs=(True,), given=1, tolerance=2e-5, **attributes):
    """Bytes may be one step apart. Gives the first word of each step."""
    source, feeds = model_of(operator, inputs, outputs, given, attributes)
    options = onnxruntime.SessionOptions()
    # Its quicker products of bytes saturate on some CPUs.
    options.add_session_config_entry("session.x64quantprecision", "1")
    model = nnpack.Model(source)
    wanted = onnxruntime.InferenceSession(source, options).run(None, feeds)
    for got, want in zip(model.run(feeds).values(), wanted, strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        limit = tolerance * np.abs(want).max(initial=1) if want.dtype.kind == "f" else int(want.itemsize == 1)
        np.testing.assert_allclose(got.astype(float), want.astype(float), 0, limit)
    return [name.split()[0] for name, _ in model.profile(feeds)]
