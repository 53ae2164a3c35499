"""What the backend promises about weights, shapes, threads and gradients."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from helpers import assert_close, counting, python, with_statistics
from torch import nn

import nnpack.torch


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm, self.second = nn.Conv2d(8, 16, 3, padding=1), nn.BatchNorm2d(16), nn.Conv2d(16, 8, 1)

    def forward(self, x):
        return (x + self.second(self.norm(self.first(x)).relu())).relu()


def block():
    return with_statistics(Block(), (8, 12, 12))


def compiled(model, **options):
    return torch.compile(model, backend="nnpack", **options)


@pytest.fixture
def x():
    with torch.no_grad():
        yield torch.randn(2, 8, 12, 12)


def test_it_needs_neither_the_import_nor_the_hook():
    script = (
        "import sys, torch; torch.set_grad_enabled(False)\n"
        "torch.compile(torch.nn.Conv1d(2, 2, 3), backend='nnpack')(torch.ones(1, 2, 9))\n"
        "print(sys.modules['nnpack.torch'].counts(), sys.modules['nnpack.torch'].hook.is_installed)"
    )
    assert python("-c", script).stdout == "Counts(served=1, passed=0) False\n"


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.first.weight[5, 3].fill_(2),
        lambda model: model.norm.running_var.add_(1),
        lambda model: model.load_state_dict(block().state_dict()),
        lambda model: model.load_state_dict(block().state_dict(), assign=True),
        lambda model: model.second.weight.data.mul_(2),
        lambda model: model.second.bias.data.normal_(),
        lambda model: setattr(model.first.weight, "data", torch.randn(16, 8, 3, 3)),
        lambda model: (model.train()(torch.rand(4, 8, 5, 5)), model.eval()),
    ],
)
def test_changed_weights_are_noticed(x, change):
    model = block()
    fast = compiled(model)
    before = fast(x)
    change(model)
    assert not torch.allclose(model(x), before, atol=1e-3)
    assert_close(fast(x), model(x))


def test_weights_that_count_no_changes_stay_right(x):
    with torch.inference_mode():
        model = Block().eval()
        fast = compiled(model)
        fast(x)
        model.first.weight[5, 3].fill_(2)
        assert_close(fast(x), model(x))


def test_two_models_of_one_class_keep_their_own_weights(x):
    models = [block(), block()]
    for model, fast in 2 * [(model, compiled(model)) for model in models]:
        assert_close(fast(x), model(x))


def test_nothing_else_is_written(x):
    model = block()
    state, original = copy.deepcopy(model.state_dict()), x.clone()
    fast = compiled(model)
    first = fast(x)
    kept = first.clone()
    fast(-x)
    assert torch.equal(first, kept) and torch.equal(x, original)
    assert all(torch.equal(value, state[name]) for name, value in model.state_dict().items())


@pytest.mark.parametrize("dynamic", [None, True])
def test_dynamic_shapes(x, dynamic):
    model = block()
    fast = compiled(model, dynamic=dynamic)
    for shape in [x.shape, (3, 8, 9, 20), (5, 8, 31, 2), (1, 8, 1, 7), (3, 8, 9, 20)]:
        image = torch.randn(shape)
        with counting(2):
            assert_close(fast(image), model(image))


def test_odd_strides_and_other_types(x):
    model = block()
    for image in (x.transpose(2, 3), x[:, :, ::2], x.contiguous(memory_format=torch.channels_last), x[:0]):
        assert torch.allclose(compiled(model)(image), model(image), atol=1e-4)
    with counting(0, passed=2):
        assert_close(compiled(model.double())(x.double()), model(x.double()))


def test_graph_breaks(x):
    model = block()

    def branching(image):
        y = model(image)
        return model(y) if y.sum() > 0 else y

    with counting(4):
        assert_close(compiled(branching)(x), branching(x))


@pytest.mark.parametrize("needs_gradient", [False, True])
def test_interpolations(x, needs_gradient):
    def resized(image):
        y = nn.functional.interpolate(model(image), scale_factor=2)
        return model(nn.functional.interpolate(y, size=image.shape[2:], mode="bilinear", align_corners=True))

    model = block()
    with torch.set_grad_enabled(needs_gradient), counting(4):
        assert_close(compiled(resized, dynamic=True)(x), resized(x))


def test_threads_share_it(x):
    model = block()
    fast, images = compiled(model), [x * scale for scale in range(24)]
    fast(x)
    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(torch.no_grad()(fast), images)), [model(image) for image in images])


def test_with_gradients_it_gives_the_hooks_results():
    model, image = nn.Sequential(nn.Conv2d(8, 16, 3), nn.ReLU(), nn.Conv2d(16, 8, 3)), torch.randn(2, 8, 30, 30)

    def results(run):
        with counting(4):
            y = run(image)
            return y, *torch.autograd.grad(y.square().sum(), list(model.parameters()))

    got = results(compiled(model))
    with nnpack.torch.enabled():
        assert all(map(torch.equal, got, results(model)))
