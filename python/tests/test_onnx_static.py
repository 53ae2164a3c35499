"""Random statically quantised networks. Their scales are powers of two, so every engine must give the same bytes."""

import random

import numpy as np
import onnxruntime
import pytest
from small_models import build

import nnpack


class Network:
    """Each value is the name of a dequantised tensor, with its number of channels. All have the input's other sides."""

    def __init__(self, seed):
        self.pick, self.rng = random.Random(seed).choice, np.random.default_rng(seed)
        self.lines, self.constants, self.dtype = [], {}, self.pick([np.uint8, np.int8])

    def constant(self, value):
        self.constants[name := f"k{len(self.constants)}"] = value
        return name

    def node(self, text):
        self.lines.append(f"v{len(self.lines)} = {text}")
        return f"v{len(self.lines) - 1}"

    def converted(self, text):
        zero = self.dtype(np.iinfo(self.dtype).min + self.pick([0, 127, 128, 200]))
        terms = f"{self.constant(self.pick([0.25, 0.25, 0.5]))}, {self.constant(zero)}"
        return self.node(f"DequantizeLinear({self.node(f'QuantizeLinear({self.node(text)}, {terms})')}, {terms})")

    def convolution(self, x, channels):
        groups = self.pick([1, 1, channels, 2 - channels % 2])
        filters = channels if groups == channels else groups * self.pick([3, 16, 24, 32, 70])
        taps, dilation = self.pick([(1, 1), (3, 1), (3, 1), (3, 2)])
        kernel = self.rng.integers(-8, 9, (filters, channels // groups, taps, taps)).astype(np.int8)
        scales = 2.0 ** self.rng.integers(-6, -3, filters).astype(np.float32)
        weights = self.node(f"DequantizeLinear<axis=0>({self.constant(kernel)}, {self.constant(scales)})")
        bias = self.constant(self.rng.integers(-9, 9, filters).astype(np.float32))
        options = f"group={groups}, pads={[taps // 2 * dilation] * 4}, dilations={[dilation] * 2}"
        text = f"Conv<{options}>({x}, {weights}, {bias})"
        return self.converted(self.pick([str, lambda text: f"Relu({self.node(text)})"])(text)), filters

    def grow(self, x, channels, other, other_channels):
        kind = self.pick(["convolution"] * 4 + ["pool", "function", "concat", "slice", "shuffle", "sum"])
        if kind == "convolution":
            return self.convolution(x, channels)
        if kind == "pool":
            return self.converted(f"MaxPool<kernel_shape=[3, 2], pads=[1, 0, 1, 1]>({x})"), channels
        if kind == "concat":
            return self.converted(f"Concat<axis=1>({x}, {other})"), channels + other_channels
        if kind == "slice" and channels > 1:
            ends = ", ".join(self.constant([number]) for number in (channels // 2, channels, 1))
            return self.converted(f"Slice({x}, {ends})"), channels - channels // 2
        if kind == "shuffle":
            turned = self.converted(f"Transpose<perm=[0, 1, 3, 2]>({x})")
            return self.converted(f"Transpose<perm=[0, 1, 3, 2]>({turned})"), channels
        if kind == "sum" and other_channels == channels:
            return self.converted(f"Add({x}, {other})"), channels
        return self.converted(f"Mul({x}, {self.converted(f'LeakyRelu<alpha=0.125>({x})')})"), channels


@pytest.mark.parametrize("seed", range(60))
def test_random_networks_give_onnx_runtimes_bytes(seed):
    net = Network(seed)
    channels = net.pick([3, 16, 32])
    values = [(net.converted("Identity(x)"), channels)]
    for _ in range(7):
        values.append(net.grow(*values[-1], *net.pick(values)))
    body = " ".join([*net.lines, f"y = Concat<axis=1>({values[-1][0]}, {net.pick(values)[0]})"])
    source = build(f"float[n, {channels}, h, w] x", body, **net.constants).SerializeToString()
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session, model = onnxruntime.InferenceSession(source, options), nnpack.Model(source, plain_sums=True)
    for batch, height, width in [(1, 13, 18), (2, 1, 2), (2, 7, 5)]:
        feeds = {"x": 9 * net.rng.standard_normal((batch, channels, height, width), np.float32)}
        assert np.array_equal(model.run(feeds)["y"], session.run(None, feeds)[0])
