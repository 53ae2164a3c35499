"""Batch normalisation with the signatures of PyTorch's operators. Each gives `None` if PyTorch's own should run."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from nnpack import _native
from nnpack.torch._layout import as_dense, dense_layout


class Shape(NamedTuple):
    channels: int
    pixels: int
    samples: int
    is_last: bool


def _shape(x: Tensor, per_channel: Iterable[Tensor | None]) -> Shape | None:
    layout = dense_layout(x) if x.dim() > 2 else None
    if layout is None:
        return None
    batch, channels = x.shape[:2]
    for each in per_channel:
        if each is not None and not (
            each.dtype is torch.float32 and each.shape == (channels,) and each.is_contiguous()
        ):
            return None
    shape = Shape(channels, x.numel() // (batch * channels), x.numel() // channels, layout == "last")
    # With one channel or pixel, the layouts are the same memory, and PyTorch has its own rules for the strides.
    return shape if shape.channels > 1 and shape.pixels > 1 else None


def _addresses(tensors: Iterable[Tensor | None]) -> list[int | None]:
    return [None if tensor is None else tensor.data_ptr() for tensor in tensors]


def forward(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor | None,
    variance: Tensor | None,
    is_training: bool,
    momentum: float,
    epsilon: float,
) -> tuple[Tensor, ...] | None:
    per_channel = (weight, bias, mean, variance)
    # With fixed statistics or channels-last, PyTorch's own is as fast.
    shape = _shape(x, per_channel) if is_training and x.is_contiguous() else None
    if shape is None or epsilon <= 0 or (mean is None) != (variance is None):
        return None
    addresses = _addresses(per_channel)
    if mean is not None and (addresses.count(addresses[2]), addresses.count(addresses[3])) != (1, 1):
        return None
    output, saved = torch.empty_like(x), [x.new_empty(shape.channels) for _ in range(2)]
    addresses += _addresses(saved)
    _native.normalise(shape, (x.data_ptr(), output.data_ptr()), addresses, momentum, epsilon)
    return output, *saved


def backward(
    grad_output: Tensor,
    x: Tensor,
    weight: Tensor | None,
    _running_mean: Tensor | None,
    _running_variance: Tensor | None,
    mean: Tensor | None,
    inverse: Tensor | None,
    is_training: bool,
    _epsilon: float,
    wanted: Sequence[bool],
) -> tuple[Tensor | None, ...] | None:
    shape = _shape(x, (weight, mean, inverse)) if is_training else None
    if shape is None or mean is None or inverse is None or (grad_output.shape, grad_output.dtype) != (x.shape, x.dtype):
        return None
    grad_output = as_dense(grad_output, shape.is_last)
    gradients = [
        torch.empty_like(like) if is_wanted else None for like, is_wanted in zip((x, mean, mean), wanted, strict=True)
    ]
    operands = [tensor.data_ptr() for tensor in (grad_output, x, mean, inverse)]
    _native.normalise_backward(shape, operands, None if weight is None else weight.data_ptr(), _addresses(gradients))
    return tuple(gradients)
