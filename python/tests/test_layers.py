"""Single calls through the hook, against PyTorch's own kernels."""

import random

import pytest
import torch
from helpers import assert_close, check, counting, misaligned
from torch.nn import functional

import nnpack.torch

backward = torch.ops.aten.convolution_backward


def oddly_strided(shape, pick):
    """Planar, channels-last, permuted, with gaps, or broadcast."""
    rank = len(shape)
    match pick(range(7)):
        case 0 | 1:
            return torch.randn(shape)
        case 2 | 3:
            return torch.randn(shape[0], *shape[2:], shape[1]).movedim(-1, 1)
        case 4:
            return torch.randn(shape[::-1]).permute(*reversed(range(rank)))
        case 5:
            return torch.randn(*shape[:-1], 2 * shape[-1] + 1)[..., 1::2]
    return torch.randn(1, *shape[1:]).expand(shape)


def random_layer(pick):
    rank, groups, transposed = pick([1, 2, 3]), pick([1, 1, 2, 17]), pick([False, False, True])
    inputs, outputs = (pick([1, 2, 5, 20][: 2 if groups > 2 else 4]) for _ in "io")
    kernel, stride, dilation = (
        [pick(values) for _ in range(rank)] for values in ([1, 2, 3, 3], [1, 1, 2, 3], [1, 1, 2])
    )
    reach = [(taps - 1) * step + 1 for taps, step in zip(kernel, dilation, strict=True)]
    padding = [pick(range((each + 1) // 2)) for each in reach]
    output_padding = [pick(range(step)) * transposed for step in stride]
    x = oddly_strided(
        [pick([1, 2, 17][: 4 - rank // 2]), groups * inputs, *(each + pick(range(24 // rank)) for each in reach)], pick
    )
    channels = [groups * inputs, outputs] if transposed else [groups * outputs, inputs]
    bias = pick([None, torch.randn(groups * outputs)])
    return (
        x,
        oddly_strided(channels + kernel, pick),
        bias,
        (stride, padding, dilation, transposed, output_padding, groups),
    )


@pytest.mark.parametrize("seed", range(300))
def test_random_layers_give_pytorchs_results_and_layouts(seed):
    pick = random.Random(seed).choice
    x, weight, bias, arguments = random_layer(pick)
    wanted = [pick([True, True, False]) for _ in range(3)]
    with torch.backends.mkldnn.flags(enabled=seed % 4 > 0, allow_tf32=None):
        y, _ = check(lambda: torch.convolution(x, weight, bias, *arguments), served=1)
        grad = oddly_strided(y.shape, pick)

        def gradients():
            results = backward(grad, x, weight, [y.shape[1]], *arguments, wanted)
            return [result for result, is_wanted in zip(results, wanted, strict=True) if is_wanted]

        check(gradients, served=1)


def test_unbatched_inputs_same_padding_and_strided_biases_are_served():
    x, weight, bias = torch.randn(3, 9, 9), torch.randn(4, 3, 3, 3), torch.randn(4)
    check(lambda: functional.conv2d(x, weight, bias, padding="same"), served=1)
    want = functional.conv2d(x, weight, bias)
    with nnpack.torch.enabled():
        assert torch.allclose(functional.conv2d(x, weight, bias.repeat_interleave(2)[::2]), want, atol=1e-4)


X, W = torch.ones(2, 4, 6, 6), torch.ones(6, 4, 3, 3)
PLAIN = ([1, 1], [0, 0], [1, 1], False, [0, 0], 1)


@pytest.mark.parametrize(
    "call",
    [
        lambda: functional.conv2d(X, W[:, :3]),
        lambda: functional.conv2d(X, W, torch.ones(5)),
        lambda: functional.conv2d(X, W, torch.ones(6, 1)),
        lambda: functional.conv2d(X, W, groups=2),
        lambda: functional.conv2d(X, W, groups=0),
        lambda: functional.conv2d(X, W, stride=0),
        lambda: functional.conv2d(X, W, padding=-1),
        lambda: functional.conv2d(X, W, dilation=3),
        lambda: functional.conv2d(X, W, stride=(1, 1, 1)),
        lambda: functional.conv2d(X, W.double()),
        lambda: functional.conv2d(X, W[0]),
        lambda: functional.conv_transpose2d(X, W),
        lambda: functional.conv_transpose2d(X, W.transpose(0, 1), padding=9),
        lambda: functional.conv_transpose2d(X, W.transpose(0, 1), output_padding=1),
        lambda: backward(torch.ones(2, 6, 3, 3), X, W, None, *PLAIN, [True, True, False]),
        lambda: backward(torch.ones(2, 6, 4, 4).double(), X, W, None, *PLAIN, [True, True, False]),
    ],
)
def test_bad_arguments_raise_pytorchs_own_errors(call):
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        with pytest.raises(Exception) as own:
            call()
        with nnpack.torch.enabled(), pytest.raises(own.type) as hooked:
            call()
    assert str(hooked.value) == str(own.value)


def test_other_types_and_empty_tensors_are_passed_on():
    check(lambda: functional.conv2d(X.double(), W.double()), served=0, passed=1)
    check(lambda: functional.conv2d(X.bfloat16(), W.bfloat16()), served=0, passed=1)
    check(lambda: functional.conv2d(X[:0], W), served=0, passed=1)


def test_a_signature_is_not_confused_with_one_of_other_strides():
    x = torch.randn(2, 4, 6, 6)
    for view in (x, x.transpose(2, 3), x.contiguous(memory_format=torch.channels_last), torch._neg_view(x), x):
        check(lambda view=view: functional.conv2d(view, W), served=1)


def test_strides_of_axes_with_one_element_decide_the_layout_too():
    x, weight = torch.randn(2, 4, 6, 6), torch.randn(8, 4, 1, 1)
    for strides in [(4, 1, 1, 1), (4, 1, 4, 4), (4, 1, 1, 1)]:
        check(lambda strides=strides: functional.conv2d(x, weight.as_strided(weight.shape, strides)), served=1)


def test_zeros_stay_exact_and_plain_sums_round_less():
    x, weight = torch.zeros(1, 32, 40, 40), torch.randn(32, 32, 3, 3)
    x[:, :, :9] = 1000 * torch.rand(32, 9, 40)
    exact, errors = functional.conv2d(x.double(), weight.double()), []
    for plain_sums in (False, True):
        with nnpack.torch.enabled(plain_sums=plain_sums), counting(1):
            y = functional.conv2d(x, weight)
        assert not y[:, :, 9:].any()
        errors.append((y - exact).abs().max())
    assert errors[1] < errors[0]


@pytest.mark.parametrize("odd", range(4))
def test_tensors_at_any_byte_are_served(odd):
    tensors = [torch.randn(2, 4, 6, 6), torch.randn(6, 4, 3, 3), torch.randn(6), torch.randn(2, 6, 4, 4)]
    want = functional.conv2d(*tensors[:3]), backward(tensors[3], *tensors[:2], [6], *PLAIN, [True] * 3)
    tensors[odd] = misaligned(tensors[odd])
    with nnpack.torch.enabled(), counting(2):
        assert_close(
            (functional.conv2d(*tensors[:3]), backward(tensors[3], *tensors[:2], [6], *PLAIN, [True] * 3)), want
        )


@pytest.mark.parametrize("seed", range(150))
def test_max_pooling_is_exactly_pytorchs(seed):
    pick = random.Random(seed).choice
    rank = pick([2, 2, 3])
    window, stride = ([pick([1, 2, 2, 3, 5]) for _ in range(rank)] for _ in "ws")
    padding = [pick(range(each // 2 + 1)) for each in window]
    shape = [pick([1, 3]), pick([1, 4]), *(each + pick(range(80 // rank)) for each in window)]
    values = torch.tensor([float("nan"), float("-inf"), float("-inf"), 0.0, -0.0, *range(-9, 0), 1.0])
    x = oddly_strided(shape, pick) if seed % 4 == 0 else values[torch.randint(pick([3, 15]), shape)]
    pool, arguments = getattr(functional, f"max_pool{rank}d"), (window, stride, padding, 1, pick([False, True]), True)
    want = pool(x, *arguments)
    with nnpack.torch.enabled(), counting(0):
        got = pool(x, *arguments)
    assert torch.equal(got[0].view(torch.int32), want[0].view(torch.int32)) and torch.equal(got[1], want[1])
    assert [each.stride() for each in got] == [each.stride() for each in want]
