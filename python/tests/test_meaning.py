"""A transform changes the rounding and never the meaning. These are cases from public bug reports."""

import pytest
import torch
from helpers import assert_close, counting
from torch.nn import functional

import nnpack.torch


@pytest.fixture(params=["hook", "backend"])
def served(request):
    """Runs a function through the hook or through the backend."""

    def run(function, *arguments):
        with counting():
            if request.param == "backend":
                return torch.compile(function, backend="nnpack")(*arguments)
            with nnpack.torch.enabled():
                return function(*arguments)

    return run


def layer(weight):
    conv = torch.nn.Conv2d(weight.shape[1], weight.shape[0], weight.shape[2], padding="same", bias=False)
    conv.weight.data = weight
    return conv.requires_grad_(False)


def test_the_hole_of_a_partial_convolution_stays_zero(served):
    mask = torch.ones(1, 64, 64, 64)
    mask[:, :, 17:47, 17:47] = 0
    assert (served(layer(torch.ones(64, 64, 3, 3)), mask) == 0).sum() == 50176


def test_a_huge_mask_value_stays_in_its_windows(served):
    conv, x = layer(torch.randn(64, 64, 3, 3) / 24), torch.randn(1, 64, 56, 56)
    want = conv(x)[..., :28]
    x[..., 29:] = -1e9
    assert_close(served(conv, x)[..., :28], want)


def test_an_identity_keeps_whole_numbers(served):
    x = torch.randint(100, (1, 16, 64, 64))
    assert torch.equal(served(layer(torch.nn.init.dirac_(torch.empty(16, 16, 3, 3))), x.float()).long(), x)


def test_a_causal_layer_has_no_gradient_in_the_future(served):
    conv, x = torch.nn.Conv1d(32, 32, 2), torch.randn(4, 32, 1000, requires_grad=True)
    (grad,) = torch.autograd.grad(served(lambda x: conv(functional.pad(x, (1, 0))), x)[:, :, 500].sum(), x)
    with nnpack.torch.enabled():
        (hooked,) = torch.autograd.grad(conv(functional.pad(x, (1, 0)))[:, :, 500].sum(), x)
    assert all(each.any(1).any(0).nonzero().flatten().tolist() == [499, 500] for each in (grad, hooked))


def test_a_masked_kernel_has_no_gradient_in_the_future():
    weight, x = torch.randn(32, 32, 7, 7), torch.randn(2, 32, 28, 28, requires_grad=True)
    weight.flatten(2)[:, :, 24:] = 0
    with nnpack.torch.enabled(), counting(2):
        (grad,) = torch.autograd.grad(layer(weight)(x)[:, :, 14, 14].sum(), x)
    assert grad.flatten(2)[:, :, 14 * 28 + 13].all() and not grad.flatten(2)[:, :, 14 * 28 + 14 :].any()


def test_a_masked_region_does_not_reach_the_kernel_gradient():
    x, grad = torch.randn(4, 64, 56, 56), torch.randn(4, 64, 56, 56)
    grad[..., 28:] = 0
    want = torch.nn.grad.conv2d_weight(x, (64, 64, 3, 3), grad, padding=1)
    x[..., 29:] = 1e9
    with nnpack.torch.enabled(), counting(1):
        assert_close(torch.nn.grad.conv2d_weight(x, (64, 64, 3, 3), grad, padding=1), want)


@pytest.mark.parametrize("freezing", [False, True])
@pytest.mark.parametrize(
    "after",
    [
        lambda y: y / 25 == 1,
        lambda y: (y / 25).long(),
        lambda y: (y - 25) * 3.3e8,
        lambda y: ((y - 24) / torch.zeros(1)).tanh(),
        lambda y: ((y - 26) * 3e38).sigmoid(),
    ],
)
def test_what_follows_a_count_sees_it_exactly(after, freezing):
    conv, mask = layer(torch.ones(8, 1, 5, 5)), torch.ones(1, 1, 40, 40)
    with counting():
        got = torch.compile(lambda x: after(conv(x)), backend="nnpack", options={"freezing": freezing})(mask)
    torch.testing.assert_close(got, after(conv(mask)), rtol=0, atol=1e-30, equal_nan=True)
