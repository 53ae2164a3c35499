"""Whole torchvision models, through the hook and through the backend."""

import copy

import pytest
import torch
import torchvision
from helpers import assert_close, check, counting, with_statistics

import nnpack.torch

SHAPES = {"resnet18": (3, 64, 64), "mobilenet_v3_small": (3, 64, 64), "squeezenet1_1": (3, 67, 67)}
MORE_SHAPES = {"shufflenet_v2_x0_5": (3, 64, 64), "r3d_18": (3, 4, 32, 32)}


def build(name, shape, is_last):
    model = with_statistics(torchvision.models.get_model(name), shape)
    layout = torch.channels_last if is_last and len(shape) == 3 else torch.contiguous_format
    return model.to(memory_format=layout) if len(shape) == 3 else model, torch.randn(2, *shape).to(memory_format=layout)


@pytest.mark.parametrize(
    ("name", "is_last"),
    [*((name, False) for name in SHAPES | MORE_SHAPES), ("resnet18", True), ("squeezenet1_1", True)],
)
def test_inference(name, is_last):
    model, x = build(name, (SHAPES | MORE_SHAPES)[name], is_last)
    convolutions = sum(isinstance(module, torch.nn.modules.conv._ConvNd) for module in model.modules())
    with torch.no_grad():
        _, want = check(lambda: model(x), served=convolutions, tolerance=1e-3)
        with counting(convolutions):
            assert_close(torch.compile(model, backend="nnpack")(x), want, 1e-3)


@pytest.mark.parametrize("is_last", [False, True])
@pytest.mark.parametrize("name", SHAPES)
def test_a_few_training_steps(name, is_last):
    def losses(model):
        torch.manual_seed(1)
        optimiser, history = torch.optim.SGD(model.train().parameters(), 1e-4), []
        for _ in range(3):
            optimiser.zero_grad()
            history.append(torch.nn.functional.cross_entropy(model(torch.cat([x, -x])), torch.arange(4)))
            history[-1].backward()
            optimiser.step()
        return torch.stack(history).detach()

    model, x = build(name, SHAPES[name], is_last)
    want = losses(copy.deepcopy(model))
    with nnpack.torch.enabled(), counting():
        assert_close(losses(model), want, 2e-3)
