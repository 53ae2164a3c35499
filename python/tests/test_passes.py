"""Each rewrite of the backend: what it takes, and what it leaves alone."""

import pytest
import torch
from helpers import assert_close, with_statistics
from torch import nn
from torch.nn import functional

from nnpack.torch._backend import stretches


class Net(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.body, self.conv, self.other = body, nn.Conv2d(4, 4, 3, padding=1), nn.Conv2d(4, 4, 1, bias=False)
        self.up, self.norm, self.linear = nn.ConvTranspose2d(4, 4, 2, 2, groups=2), nn.BatchNorm2d(4), nn.Linear(4, 3)

    def forward(self, x):
        return self.body(self, x)


@pytest.fixture
def made(monkeypatch):
    """Compiles a body, checks its results, and gives its stretches."""
    found, models, original = [], [], stretches.Stretch
    monkeypatch.setattr(stretches, "Stretch", lambda *arguments: found.append(original(*arguments)) or found[-1])

    def compile(body):
        model, x = with_statistics(Net(body), (4, 6, 6)), torch.randn(2, 4, 6, 6)
        models.append(model)
        ours, theirs = x.clone(), x.clone()
        with torch.no_grad():
            assert_close(torch.compile(model, backend="nnpack", fullgraph=True)(ours), model(theirs))
        assert torch.allclose(ours, theirs, atol=1e-5)
        return found[::-1]

    return compile


def spelled(found):
    def spell(step):
        has_residual = step.kind == "convolve" and len(step.inputs) == 2
        parts = [
            step.kind,
            step.norm and "norm",
            has_residual and "residual",
            step.then.name != "identity" and step.then.name,
        ]
        return "+".join(filter(None, parts))

    return " | ".join(" ".join(map(spell, stretch.steps.values())) for stretch in found)


def twice(value, use):
    return use(value), value


@pytest.mark.parametrize(
    ("body", "steps"),
    [
        (lambda m, x: m.norm(m.conv(x)), "convolve+norm"),
        (lambda m, x: m.norm(m.other(x)), "convolve+norm"),
        (lambda m, x: m.norm(m.up(x)), "convolve+norm"),
        (lambda m, x: m.norm(m.norm(m.conv(x))), "convolve+norm scale_and_shift+norm"),
        (lambda m, x: m.norm(m.conv(x).relu()), "convolve+relu scale_and_shift+norm"),
        (lambda m, x: m.norm(m.conv(x) + x), "convolve+residual scale_and_shift+norm"),
        (lambda m, x: twice(m.conv(x), m.norm), "convolve scale_and_shift+norm"),
        (lambda m, x: m.norm(m.conv(x)[:, :, 1:]), "convolve | scale_and_shift+norm"),
        (lambda m, x: m.norm(m.conv(x).transpose(2, 3)), "convolve | scale_and_shift+norm"),
    ],
)
def test_folding_norms(made, body, steps):
    assert spelled(made(body)) == steps


@pytest.mark.parametrize(
    ("body", "steps"),
    [
        (lambda m, x: x + m.norm(m.conv(x)), "convolve+norm+residual"),
        (lambda m, x: m.conv(x).add_(m.other(x)), "convolve convolve+residual"),
        (lambda m, x: m.conv(x) + x + x, "convolve+residual add"),
        (lambda m, x: m.conv(x).relu() + x, "convolve+relu add"),
        (lambda m, x: twice(m.conv(x), lambda y: y + x), "convolve add"),
        (lambda m, x: twice(m.conv(x), lambda y: y + y)[0], "convolve add"),
        (lambda m, x: torch.add(m.conv(x), x, alpha=2), "convolve"),
        (lambda m, x: m.conv(x) + x[:1], "convolve"),
        (lambda m, x: m.conv(x) + 1, "convolve"),
        (lambda m, x: x.add_(m.conv(x)), "convolve+residual"),
    ],
)
def test_fusing_residuals(made, body, steps):
    assert spelled(made(body)) == steps


def relu_through_a_view(m, x):
    y = m.conv(x)
    y[:, :2].relu_()
    return y


@pytest.mark.parametrize(
    ("body", "steps"),
    [
        (lambda m, x: (m.norm(m.conv(x)) + x).relu_(), "convolve+norm+residual+relu"),
        (lambda m, x: functional.relu6(8 * x) + functional.leaky_relu(m.conv(x), 0.2), "apply+clamp convolve+relu add"),
        (lambda m, x: functional.gelu(functional.silu(m.conv(x))), "convolve+silu apply+gelu"),
        (lambda m, x: functional.hardswish(m.norm(x)), "scale_and_shift+norm+hardswish"),
        (lambda m, x: functional.gelu(m.conv(x), approximate="tanh"), "convolve"),
        (lambda m, x: twice(m.conv(x), torch.sigmoid), "convolve apply+sigmoid"),
        (relu_through_a_view, "convolve | apply+relu"),
    ],
)
def test_fusing_functions(made, body, steps):
    assert spelled(made(body)) == steps


@pytest.mark.parametrize(
    ("body", "steps"),
    [
        (
            lambda m, x: x * functional.hardsigmoid(m.other(x.mean((2, 3), True))),
            "mean convolve scale_and_shift+clamp multiply",
        ),
        (lambda m, x: m.linear(functional.adaptive_avg_pool2d(m.conv(x), 1).flatten(1)), "convolve mean mean convolve"),
        (lambda m, x: torch.cat([x, m.conv(x) * x], 1), "convolve multiply concatenate"),
        (lambda m, x: functional.max_pool2d(m.conv(x), 3, 2, ceil_mode=True), "convolve pool"),
        (
            lambda m, x: functional.avg_pool2d(x, 3, 2, 1) + functional.avg_pool2d(x, 3, 2, 1, False, False),
            "pool pool add",
        ),
        (lambda m, x: functional.max_pool2d(m.conv(x), 2, return_indices=True), "convolve"),
        (lambda m, x: torch.cat([x, m.conv(x)], 2).mean(1), "convolve"),
        (lambda m, x: m.other(m.conv(x).tanh()), "convolve | convolve"),
        (lambda m, x: functional.conv2d(m.conv(x), x[:, :, :3, :3]), "convolve"),
    ],
)
def test_joining_stretches(made, body, steps):
    assert spelled(made(body)) == steps


@pytest.mark.parametrize(
    ("body", "stays_last"),
    [
        (lambda m, x: m.other(m.conv(x).tanh() * 2), True),
        (lambda m, x: m.other(functional.interpolate(m.conv(x), scale_factor=2)), True),
        (lambda m, x: m.conv(x).tanh(), False),
        (lambda m, x: m.conv(x).tanh().view(-1), False),
        (lambda m, x: m.conv(x).as_strided([9], [5]), False),
        (lambda m, x: m.conv(x).transpose(2, 3).relu() * 2, False),
    ],
)
def test_keeping_one_layout(made, body, stays_last):
    assert made(body)[0].outputs[0].is_last == stays_last


def test_values_share_their_memory(made):
    def chain(m, x):
        for _ in range(8):
            x = m.conv(x)
        return x

    (prepared,) = made(chain)[0]._prepared.values()
    (placed,) = prepared.placements.values()
    assert placed.placement.arena_floats == 2 * (2 * 4 * 6 * 6)
