"""What the backend promises about weights, shapes, threads and gradients."""

import copy
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from helpers import assert_close, counting, misaligned, python, with_statistics
from torch import nn
from torch.autograd import forward_ad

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


def train_one_filter(model):
    model.first.weight.grad = torch.zeros_like(model.first.weight)
    model.first.weight.grad[7] = 1
    torch.optim.Adam([model.first.weight], lr=0.5, fused=True).step()


def load_by_swapping(model):
    torch.__future__.set_swap_module_params_on_conversion(True)
    try:
        model.load_state_dict(block().state_dict())
    finally:
        torch.__future__.set_swap_module_params_on_conversion(False)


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
        lambda model: model.first.weight.data.mul_(torch.arange(16).view(-1, 1, 1, 1) != 7),
        lambda model: model.first.weight.detach().numpy().put(500, 3),
        lambda model: model.first.weight.data.copy_(model.first.weight.roll(1, 0)),
        train_one_filter,
        load_by_swapping,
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


def test_freezing_keeps_the_first_weights(x):
    model = block()
    fast, want = compiled(model, options={"freezing": True}), model(x)
    assert_close(fast(x), want)
    model.first.weight.data.mul_(2)
    assert_close(fast(x), want)


def test_modes_and_other_options_are_accepted(x):
    model = block()
    assert_close(compiled(model, mode="max-autotune")(x), model(x))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fast = compiled(model, options={"epilogue_fusion": True})
        assert_close([fast(x), fast(x[:1])], [model(x), model(x[:1])])
    (warning,) = [str(each.message) for each in caught if "nnpack" in str(each.message)]
    assert "epilogue_fusion" in warning and "freezing, plain_sums" in warning


@pytest.mark.parametrize("needs_gradient", [False, True])
def test_plain_sums_are_an_option(needs_gradient):
    conv, image = nn.Conv2d(32, 32, 3), torch.randn(1, 32, 40, 40)
    exact = nn.functional.conv2d(image.double(), conv.weight.double(), conv.bias.double())
    with torch.set_grad_enabled(needs_gradient):
        usual, plain = ((compiled(conv, options={"plain_sums": on})(image) - exact).abs().max() for on in (False, True))
    assert plain < usual


def test_weights_at_any_byte(x):
    model = block()
    want = model(x)
    for tensor in (*model.parameters(), model.norm.running_mean):
        tensor.data = misaligned(tensor.detach())
    with counting(2):
        assert_close(compiled(model)(misaligned(x)), want)


def test_weights_at_any_byte_are_not_copied():
    script = """
import torch
from helpers import misaligned
torch.set_grad_enabled(False)
layer = torch.nn.Linear(4096, 4096)
layer.weight.data = misaligned(layer.weight)
run = torch.compile(layer, backend="nnpack")
run(torch.ones(1, 4096))
open("/proc/self/clear_refs", "w").write("5")
run(torch.ones(1, 4096))
status = dict(line.split(":") for line in open("/proc/self/status"))
print(int(status["VmHWM"].split()[0]) - int(status["VmRSS"].split()[0]))
"""
    kilobytes = python("-c", script, cwd=Path(__file__).parent).stdout
    assert int(kilobytes) < 16_000


@torch.no_grad()
def test_a_long_chain_of_views():
    def shortened(x):
        x = x + 1
        for _ in range(1100):
            x = x[1:]
        return x, x * 2

    x = torch.randn(1200)
    assert_close(compiled(shortened)(x), shortened(x))


NAN_MATRIX, SHORT = torch.full((3, 3), torch.nan), torch.tensor([-1, 0, 5], dtype=torch.int32)


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (lambda c, a: torch.addmm(c, a, a, alpha=0), (torch.ones(3, 3), NAN_MATRIX)),
        (lambda c, a: torch.baddbmm(c, a, a, alpha=0), (torch.ones(1, 3, 3), NAN_MATRIX[None])),
        (lambda c, a: torch.addmm(c, a, a, beta=0), (NAN_MATRIX, torch.ones(3, 3))),
        (lambda a, b: (a < b, a == b, a + b, torch.maximum(a, b)), (SHORT, torch.tensor(2**32))),
        (lambda a, b: (a < b, a + b), (SHORT[2], torch.tensor(2**32))),
        (lambda a: (a < 2**32, a == 2**32 + 5), (SHORT,)),
        (lambda x: (x.var(), x.var(0), x.var(1, correction=0), x[:1].var(0)), (torch.randn(700, 600) * 1e18,)),
        (lambda x, at: (x[at - 0], x[at + 0], x[at * 1], x[at]), (torch.randn(9), torch.arange(6).view(2, 3).T)),
        (lambda x, at: (x[at] * 2, x[:, at], x[at, at - 1]), (torch.randn(6, 6), torch.arange(6).view(2, 3).T)),
        (lambda x: (x - 0, x + 0, x * 1, x / 1, 0 - x), (torch.randn(4, 5).T,)),
    ],
)
@torch.no_grad()
def test_corner_cases_are_eagers(function, arguments):
    got, want = compiled(function)(*arguments), function(*arguments)
    torch.testing.assert_close(got, want, rtol=1e-4, atol=0, equal_nan=True, check_stride=True)


def test_a_model_that_was_made_in_half_under_inference_mode(x):
    with torch.inference_mode():
        model = Block().eval().half()
    model.float()
    assert_close(compiled(model)(x), model(x))


class Masked(nn.Conv2d):
    def forward(self, x):
        self.weight.data *= self.mask
        return super().forward(x)


def test_a_layer_that_masks_its_own_weights(x):
    model = Masked(8, 8, 3)
    model.register_buffer("mask", (torch.rand(8, 8, 3, 3) > 0.5).float())
    twin, fast = copy.deepcopy(model), compiled(model)
    for _ in range(2):
        assert_close(fast(x), twin(x))
        assert torch.equal(model.weight, twin.weight)
        model.weight.add_(1), twin.weight.add_(1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("lazy", [torch._neg_view, lambda x: torch._efficientzerotensor(x.shape, dtype=x.dtype)])
def test_negated_views_and_zero_tensors(lazy, dtype):
    conv, image = nn.Conv2d(8, 8, 3, padding=1, dtype=dtype), torch.randn(2, 8, 6, 6, dtype=dtype)
    grad = lazy(torch.randn_like(image))
    assert_close(*(torch.autograd.grad(run(image), conv.weight, grad)[0] + 0 for run in (compiled(conv), conv)))
    with torch.no_grad():
        assert_close(compiled(conv)(lazy(image)), conv(lazy(image)))


def test_interpolations_keep_their_derivatives_under_transforms():
    conv, images = nn.Conv2d(2, 2, 3, padding=1), torch.randn(3, 1, 2, 6, 6)

    def resized(image):
        y = conv(image)
        return nn.functional.interpolate(y, scale_factor=2).sum() * y

    def gradient(run):
        return torch.autograd.grad(run(images).square().sum(), conv.weight)

    assert_close(gradient(compiled(torch.vmap(resized))), gradient(torch.vmap(resized)))

    def by_duals(image):
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(resized(forward_ad.make_dual(image, images[1]))).tangent

    with torch.no_grad():
        for tangent in (by_duals, lambda image: torch.func.jvp(resized, (image,), (images[1],))[1]):
            assert_close(compiled(tangent)(images[0]), tangent(images[0]))


def test_a_fractional_factor_picks_eagers_pixels():
    model = nn.Sequential(nn.Conv2d(2, 4, 1), nn.Upsample(scale_factor=(1.3, 1.5)), nn.Conv2d(4, 2, 1))
    image = torch.randn(1, 2, 3, 90)
    with torch.no_grad():
        assert_close(compiled(model)(image), model(image))


@pytest.mark.parametrize("breaks", [False, True])
def test_a_view_stays_an_alias(x, breaks):
    model = block()

    def both(image):
        pooled = nn.functional.adaptive_avg_pool2d(model.first(image), 1)
        flat = pooled.flatten(1)
        if breaks:
            torch._dynamo.graph_break()
            flat.relu_()
        return pooled, flat

    (pooled, flat), want = compiled(both)(x), both(x)[0].relu()
    flat if breaks else flat.relu_()
    assert_close(pooled, want)


def test_a_norm_of_a_transposed_input_has_eagers_strides(x):
    norm, signal = with_statistics(nn.BatchNorm1d(8), (8, 5)), torch.randn(2, 5, 8).transpose(1, 2)
    assert_close(compiled(lambda x: norm(x).relu())(signal), norm(signal).relu())


MEMORY = """
import ctypes, gc, threading, torch
torch.set_grad_enabled(False)
def megabytes():
    gc.collect(), ctypes.CDLL(None).malloc_trim(0)
    return int(open("/proc/self/statm").read().split()[1]) / 256
def build():
    wide = [torch.nn.Conv2d(1500, 1500, 3, padding=1), torch.nn.Conv2d(1500, 3, 1)]
    thin = [torch.nn.Conv2d(3, 32, 3), torch.nn.Conv2d(32, 32, 3), torch.nn.Conv2d(32, 1500, 1, 128)]
    return torch.compile(torch.nn.Sequential(*thin, *wide), backend="nnpack", dynamic=True)
build()(torch.ones(1, 3, 600, 600))
start, model = megabytes(), build()
model(torch.ones(1, 3, 600, 600))
loaded = megabytes()
threads = [threading.Thread(target=torch.no_grad()(model), args=[torch.ones(1, 3, 1024, 1024)]) for _ in range(2)]
[thread.start() for thread in threads], [thread.join() for thread in threads]
used = megabytes()
del model, threads
print(loaded - start, used - loaded, megabytes() - start)
"""


def test_memory_comes_back():
    run = python("-c", MEMORY)
    loaded, after_large_inputs, after_deleting = map(float, run.stdout.split() or pytest.fail(run.stderr))
    assert loaded > 64 and after_large_inputs < 64 and after_deleting < 64
