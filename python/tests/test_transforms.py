"""Everything that lies above the hook keeps working."""

import pytest
import torch
from helpers import assert_close, check, counting
from torch import nn
from torch.nn import functional

import nnpack.torch


@pytest.fixture
def model():
    return nn.Sequential(nn.Conv2d(3, 6, 3, padding=1), nn.Tanh(), nn.MaxPool2d(2), nn.ConvTranspose2d(6, 2, 2, 2))


@pytest.fixture
def x():
    return torch.randn(2, 3, 8, 8)


def test_the_grad_fn_is_pytorchs(model, x):
    got, want = check(lambda: model(x), served=2)
    assert type(got.grad_fn) is type(want.grad_fn)


def test_double_backward(model, x):
    def penalty_gradients():
        (slope,) = torch.autograd.grad(model(x).square().sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), list(model.parameters()))

    x.requires_grad_()
    check(penalty_gradients)


def test_forward_mode(model, x):
    tangent = torch.randn_like(x)
    check(lambda: torch.func.jvp(model, (x,), (tangent,)))


def test_vmap_over_inputs_and_weights(x):
    weights = torch.randn(5, 4, 3, 3, 3)
    check(lambda: torch.vmap(functional.conv2d, (None, 0))(x, weights))
    per_sample = torch.func.grad(lambda weight, image: functional.conv2d(image, weight).square().sum())
    check(lambda: torch.vmap(per_sample, (None, 0))(weights[0], x))


def test_autocast(model, x):
    with torch.autocast("cpu"):
        check(lambda: model(x), served=0, passed=2)


def test_inference_mode(model, x):
    with torch.inference_mode():
        check(lambda: model(x), served=2)


def test_tracing(model, x):
    tracers = [torch.fx.symbolic_trace, lambda model: torch.fx.experimental.proxy_tensor.make_fx(model)(x)]
    # PyTorch 2.16 has dropped TorchScript's tracer.
    tracers += [lambda model: torch.jit.trace(model, x)] * (torch.__version__ < "2.16")
    want = model(x)
    with nnpack.torch.enabled():
        for trace in tracers:
            traced = trace(model)
            with counting(2):
                assert_close(traced(x), want)


def test_export(model, x):
    check(lambda: torch.export.export(model, (x,)).module()(x), served=2)


def test_inductor(model, x):
    want = model(x)
    gradients = torch.autograd.grad(want.square().sum(), list(model.parameters()))
    with nnpack.torch.enabled(), counting(4):
        got = torch.compile(model)(x)
        assert_close(torch.autograd.grad(got.square().sum(), list(model.parameters())), gradients)
    assert_close(got, want)
