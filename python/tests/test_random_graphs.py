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


def plain(*functions):
    return lambda _x, pick: pick(functions)


# Each makes an operator for a value like `x`. One that does not suit its operands raises, and is left out.
UNARY = [
    *[convolution] * 4,
    *[batch_norm] * 2,
    pooling,
    resizing,
    lambda x, pick: nn.Linear(x.shape[-1], pick([3, 8])),
    plain(torch.relu, torch.sigmoid, functional.silu, functional.gelu, functional.hardswish, torch.tanh),
    plain(torch.relu_, lambda x: x.mul_(0.5), torch.clone, torch.Tensor.contiguous, lambda x: x.cumsum(1)),
    plain(lambda x: x.mean((2, 3), True), lambda x: x.mean(-1), lambda x: functional.adaptive_avg_pool2d(x, 1)),
    plain(lambda x: x.flatten(1), lambda x: x.flatten(2), lambda x: x.unsqueeze(2), lambda x: x.squeeze(-1)),
    plain(lambda x: x.transpose(1, -1), lambda x: x.transpose(-1, -2), lambda x: x[:, 1:], lambda x: x[..., ::2]),
]
BINARY = [torch.add, torch.add, torch.mul, lambda a, b: torch.cat([a, b], 1), lambda a, b: torch.cat([a, b], -1)]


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


@pytest.mark.parametrize("seed", range(60))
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
