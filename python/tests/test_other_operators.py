"""The operators besides convolution that the hook serves, against PyTorch's own kernels."""

import random

import pytest
import torch
from helpers import assert_close, check
from test_layers import oddly_strided
from torch.nn import functional

import nnpack.torch


@pytest.mark.parametrize("seed", range(120))
def test_batch_norm_and_its_gradients(seed):
    pick = random.Random(seed).choice
    shape = [pick([2, 3]), pick([1, 3, 20]), *(pick([1, 5, 19]) for _ in range(pick([0, 1, 2, 2, 3])))]
    x, grad = oddly_strided(shape, pick).requires_grad_(), oddly_strided(shape, pick)
    affine = [pick([None, torch.randn(shape[1], requires_grad=True)]) for _ in "wb"]
    is_training, statistics = pick([True, True, False]), torch.rand(2, shape[1]) + 0.5
    tracks = not is_training or pick([True, False])

    def results():
        running = statistics.clone()
        y = functional.batch_norm(x, *(running if tracks else (None, None)), *affine, is_training, 0.3, 1e-2)
        return y, running, *torch.autograd.grad(y, [each for each in (x, *affine) if each is not None], grad)

    check(results, served=0, tolerance=5e-4)


def test_batch_norms_gradient_far_from_zero():
    x, grad = (100 + torch.randn(4, 8, 60, 60)).requires_grad_(), torch.randn(4, 8, 60, 60)

    def gradient(x):
        return torch.autograd.grad(functional.batch_norm(x, None, None, training=True), x, grad.to(x.dtype))[0]

    with nnpack.torch.enabled():
        got = gradient(x)
    assert_close(got, gradient(x.double()).float(), 2e-5)


@pytest.mark.parametrize("seed", range(40))
def test_silu_and_its_gradient(seed):
    pick = random.Random(seed).choice
    shape = [pick([1, 3, 40]) for _ in range(pick([2, 4]))]
    x, grad = oddly_strided(shape, pick).requires_grad_(), oddly_strided(shape, pick)

    def results():
        ys = functional.silu(x), functional.silu(8 * x, inplace=True)
        return *ys, *(torch.autograd.grad(y, x, grad)[0] for y in ys)

    check(results, served=0, tolerance=1e-5)


@pytest.mark.parametrize("shape", [(2, 3, 8, 8), (3, 20, 5, 19), (2, 3, 5, 6, 19)])
def test_they_are_really_served(monkeypatch, shape):
    def results():
        y = functional.silu(functional.silu(functional.batch_norm(x, None, None, training=True)), inplace=True)
        pooled = getattr(functional, f"max_pool{len(shape) - 2}d")(y, 3, 2, 1, return_indices=True)
        return *pooled, *torch.autograd.grad(pooled[0].square().sum(), x)

    x = torch.randn(shape, requires_grad=True)
    want = results()
    monkeypatch.setattr(nnpack.torch.hook, "_original", lambda name, *_: pytest.fail(f"{name} was passed on"))
    with nnpack.torch.enabled():
        assert_close(results(), want)
