"""What the backend gives to the core, and what it leaves to PyTorch."""

import pytest
import torch
from helpers import assert_close, python, recording, steps_of, with_statistics
from torch import nn
from torch.nn import functional


class Net(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.body, self.conv, self.other = body, nn.Conv2d(4, 4, 3, padding=1), nn.Conv2d(4, 4, 1, bias=False)
        self.up, self.norm, self.linear = nn.ConvTranspose2d(4, 4, 2, 2, groups=2), nn.BatchNorm2d(4), nn.Linear(4, 3)
        self.normed = nn.utils.parametrizations.weight_norm(nn.Conv2d(4, 4, 3, padding=1))

    def forward(self, x):
        return self.body(self, x)


def twice(value, use):
    return use(value), value


def relu_through_a_view(m, x):
    y = m.conv(x)
    y[:, :2].relu_()
    return y


def by_hand(m, x):
    scale = m.norm.weight * (m.norm.running_var + 1e-5).rsqrt()
    return m.conv(x) * scale.view(1, -1, 1, 1) + (m.norm.bias - m.norm.running_mean * scale).view(1, -1, 1, 1)


@pytest.mark.parametrize("freezing", [False, True])
@pytest.mark.parametrize(
    ("body", "frozen_steps"),
    [
        (lambda m, x: m.norm(m.other(x)), "convolution"),
        (lambda m, x: m.norm(m.up(x)), "convolution"),
        (lambda m, x: m.norm(m.norm(m.conv(x))), "convolution"),
        (lambda m, x: m.normed(x), "convolution"),
        (by_hand, "convolution"),
        (lambda m, x: (m.norm(m.conv(x)) + x).relu_(), "convolution"),
        (lambda m, x: m.conv(x).add_(m.other(x)), "convolution convolution"),
        (lambda m, x: x.add_(m.conv(x)), "convolution"),
        (lambda m, x: m.norm(m.conv(x).relu()), "convolution elementwise"),
        (lambda m, x: m.norm(m.conv(x) + x), "convolution elementwise"),
        (lambda m, x: twice(m.conv(x), m.norm), "convolution elementwise"),
        (lambda m, x: twice(m.conv(x), lambda y: y + y)[0], "convolution elementwise"),
        (lambda m, x: m.conv(x) + x[:1], "convolution elementwise"),
        (lambda m, x: functional.gelu(functional.silu(m.conv(x))).tanh() * 2, "convolution elementwise"),
        (lambda m, x: m.linear(functional.adaptive_avg_pool2d(m.conv(x), 1).flatten(1)), "convolution reduce matmul"),
        (lambda m, x: functional.conv2d(m.conv(x), x[:, :, :3, :3]), "convolution convolution"),
        (lambda m, x: functional.max_pool2d(m.conv(x), 3, 2, ceil_mode=True), "convolution pool"),
        (lambda m, x: functional.max_pool2d(m.conv(x), 2, return_indices=True), "convolution"),
        (lambda m, x: m.other(m.conv(x).cumsum(1)), "convolution | convolution"),
        (lambda m, x: m.conv(x).as_strided([9], [5]) * 2, "convolution | elementwise"),
        (relu_through_a_view, "convolution elementwise"),
    ],
)
@torch.no_grad()
def test_stretches(body, frozen_steps, freezing):
    model, x = with_statistics(Net(body), (4, 6, 6)), torch.randn(2, 4, 6, 6)
    ours, theirs = x.clone(), x.clone()
    with recording() as (made, _):
        assert_close(
            torch.compile(model, backend="nnpack", fullgraph=True, options={"freezing": freezing})(ours), model(theirs)
        )
    assert torch.allclose(ours, theirs, atol=1e-5)
    steps = " | ".join(" ".join(step for step in steps_of(stretch) if step != "copy") for stretch in made)
    assert steps == frozen_steps if freezing else steps.count("|") == frozen_steps.count("|")


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: (x.triu(1), x.tril(-2), i.tril(), (x > 0).triu(-1).long()),
        lambda x, i: (i.cumsum(0), (x > 0).cumsum(-1), i.int().cumsum(1)),
        lambda x, i: (x.argmin(1), i.amin(0), x.amin(1), x.atan(), (4 * x).round(), x % -0.3, (i - 9) % 4),
        lambda x, i: (x.scatter_add(1, i, x), x.scatter(1, i, 2.0), x.scatter(1, i[:, :1], x[:, 1:2])),
    ],
)
@torch.no_grad()
def test_operators_that_stay_in_one_stretch(function):
    x, indices = torch.randn(5, 7), torch.randint(7, (5, 7))
    with recording() as (made, left):
        assert_close(torch.compile(function, backend="nnpack", fullgraph=True)(x, indices), function(x, indices))
    assert len(made) == 1 and not left


@torch.no_grad()
def test_errors_are_pytorchs_own():
    table = torch.compile(nn.Embedding(5, 3), backend="nnpack")
    assert table(torch.tensor([4, 0])).shape == (2, 3)
    for index in (5, -1):
        with pytest.raises(IndexError, match="index out of range"):
            table(torch.tensor([index, 0]))


def test_the_log_names_each_step_and_what_is_left():
    script = (
        "import os, torch; os.environ['NNPACK_VERBOSE'] = '1'; torch.set_grad_enabled(False)\n"
        "conv = torch.nn.Conv1d(2, 2, 3)\n"
        "torch.compile(lambda x: conv(x).cumsum(1), backend='nnpack')(torch.ones(1, 2, 9))"
    )
    left, step = (line for line in python("-c", script).stderr.splitlines() if line.startswith("nnpack"))
    assert "cumsum.default is left to PyTorch" in left and all(
        part in step for part in ("convolution", "algorithm=", "time=")
    )
