"""Seeded random graphs through the backend, against eager: values, strides and aliases."""

import itertools
import random

import pytest
import torch
from helpers import assert_close
from test_layers import oddly_strided
from torch import nn
from torch.nn import functional


def convolution(x, pick):
    rank, channels, taps = x.dim() - 2, x.shape[1], pick([1, 1, 3])
    kind = getattr(nn, f"{pick(['Conv', 'Conv', 'ConvTranspose'])}{rank}d")
    groups = pick([1, 1, channels])
    return kind(
        channels, groups * pick([1, 2, 5][: 1 + 2 * (groups < 9)]), taps, pick([1, 1, 2]), taps // 2, groups=groups
    )


def batch_norm(x, _pick):
    norm = getattr(nn, f"BatchNorm{max(x.dim() - 2, 1)}d")(x.shape[1]).eval()
    for tensor in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
        tensor.data.uniform_(0.5, 1.5)
    return norm


def pooling(x, pick):
    name, rounds_up = f"{pick(['max', 'avg'])}_pool{x.dim() - 2}d", pick([False, True])
    pool, arguments = getattr(functional, name), pick([(2,), (3, 2, 1), (3, 1, 1)])
    return lambda x: pool(x, *arguments, ceil_mode=rounds_up)


def resizing(x, pick):
    mode, factor = pick(["nearest", "bi"[: 2 * (x.dim() == 4)] + "linear"]), pick([2, 1.3, 0.6])
    return lambda x: functional.interpolate(x, scale_factor=factor, mode=mode)


def other_norm(x, pick):
    kinds = [lambda: nn.LayerNorm(x.shape[-1], 0.1), lambda: nn.GroupNorm(pick([1, 2]), x.shape[1], 0.1)]
    kinds += [
        lambda: getattr(nn, f"InstanceNorm{x.dim() - 2}d")(x.shape[1], 0.1, affine=True),
        lambda: nn.PReLU(x.shape[1]),
    ]
    norm = pick(kinds)()
    for parameter in norm.parameters():
        parameter.data.uniform_(0.5, 1.5)
    return norm


def padding(x, pick):
    amounts, mode = [pick([0, 1, 2]) for _ in range(2 * x.dim() - 4)], pick(["constant", "reflect", "replicate"])
    return lambda x: functional.pad(x, amounts, mode)


def along_an_axis(x, pick):
    axis = pick(range(x.dim()))
    function = pick([torch.softmax, torch.log_softmax, torch.amax, torch.amin, torch.sum, torch.Tensor.unsqueeze])
    return lambda x: function(x, axis)


def attention(x, pick):
    keywords = pick([{}, {"is_causal": True}, {"attn_mask": torch.rand(x.shape[-2], x.shape[-2]) > 0.3}])
    return lambda x: functional.scaled_dot_product_attention(x, x, x.tanh(), **keywords)


def lookup(x, _pick):
    indices, table = torch.randint(x.shape[1], (3,)), nn.Embedding(2, x.shape[-1])
    return lambda x: x.index_select(1, indices) + table((indices[:1] > 0).long())


def plain(*functions):
    return lambda _x, pick: pick(functions)


# Each makes an operator for a value like `x`. One that does not suit its operands raises, and is left out.
UNARY = [
    *[convolution] * 4,
    *[batch_norm] * 2,
    pooling,
    resizing,
    *[other_norm, along_an_axis] * 2,
    padding,
    attention,
    lookup,
    plain(functional.elu, functional.mish, functional.softplus, functional.hardsigmoid, functional.relu6, torch.sin),
    plain(torch.abs, torch.neg, torch.erf, lambda x: functional.gelu(x, approximate="tanh"), lambda x: 1 - x**2 / 9),
    plain(lambda x: (x.abs() + 1).log(), lambda x: (x * x + 1).rsqrt(), lambda x: x.clamp(max=1).exp(), torch.cos),
    plain(nn.PixelShuffle(2), nn.PixelUnshuffle(2), nn.ChannelShuffle(2), lambda x: x.chunk(2, 1)[-1]),
    plain(
        lambda x: x[:, :1].expand(x.shape), lambda x: x.roll(1, -1), lambda x: x.repeat_interleave(2, 1), lambda x: x[0]
    ),
    plain(
        lambda x: x @ x.transpose(-1, -2) / 8, lambda x: x.var(-1, correction=0), lambda x: functional.normalize(x + 9)
    ),
    lambda x, pick: nn.Linear(x.shape[-1], pick([3, 8])),
    plain(torch.relu, torch.sigmoid, functional.silu, functional.gelu, functional.hardswish, torch.tanh),
    plain(torch.relu_, lambda x: x.mul_(0.5), torch.clone, torch.Tensor.contiguous, lambda x: x.cumsum(1)),
    plain(lambda x: x.mean((2, 3), True), lambda x: x.mean(-1), lambda x: functional.adaptive_avg_pool2d(x, 1)),
    plain(lambda x: x.flatten(1), lambda x: x.flatten(2), lambda x: x.unsqueeze(2), lambda x: x.squeeze(-1)),
    plain(lambda x: x.transpose(1, -1), lambda x: x.transpose(-1, -2), lambda x: x[:, 1:], lambda x: x[..., ::2]),
]
BINARY = [torch.add, torch.add, torch.mul, lambda a, b: torch.cat([a, b], 1), lambda a, b: torch.cat([a, b], -1)]
BINARY += [
    torch.sub,
    torch.maximum,
    lambda a, b: a / (b.abs() + 1),
    lambda a, b: torch.where(a > b, a, b),
    lambda a, b: torch.stack([a, b]),
]


class RandomGraph(nn.Module):
    def __init__(self, example, pick):
        super().__init__()
        self.steps, self.layers, values = [], nn.ModuleList(), [example.clone()]
        while len(self.steps) < 14:
            operands = [pick([len(values) - 1] * 3 + [pick(range(len(values)))])]
            try:
                if pick(range(4)) == 0:
                    operator, operands = pick(BINARY), [*operands, pick(range(len(values)))]
                else:
                    operator = pick(UNARY)(values[operands[0]], pick)
                value = operator(*(values[index] for index in operands))
            except (AttributeError, IndexError, NotImplementedError, RuntimeError, ValueError):
                continue
            if 0 < value.numel() < 50_000 and value.dim() > 1:
                self.layers.extend([operator] if isinstance(operator, nn.Module) else [])
                self.steps.append((operator, operands))
                values.append(value)
        self.outputs = [-1, -2, pick(range(len(values))), pick(range(len(values)))][: pick([1, 2, 4])]

    def forward(self, x):
        values = [x]
        for operator, operands in self.steps:
            values.append(operator(*(values[index] for index in operands)))
        return [values[index] for index in self.outputs]


def aliases(tensors):
    storages = [tensor.untyped_storage().data_ptr() for tensor in tensors]
    return [a == b for a, b in itertools.combinations(storages, 2)]


@pytest.mark.parametrize("seed", range(100))
@torch.no_grad()
def test_a_random_graph_is_eagers(seed):
    pick = random.Random(seed).choice
    shape = [pick([1, 2]), pick([2, 4, 8]), *(pick([1, 4, 7, 10]) for _ in range(pick([1, 2, 2, 2, 3])))]
    x = oddly_strided(shape, pick)
    x = x.contiguous() if 0 in x.stride() else x
    model, twin = RandomGraph(x, pick), torch.empty_strided(shape, x.stride()).copy_(x)
    want = [twin, *model(twin)]
    got = [x, *torch.compile(model, backend="nnpack", fullgraph=True)(x)]
    assert_close(got, want)
    assert aliases(got) == aliases(want)
