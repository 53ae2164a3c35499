"""The gradients of a planar batch norm in training, which PyTorch works out float by float."""

from collections.abc import Sequence

import torch
from torch import Tensor

from nnpack import _native
from nnpack.torch._layout import dense_layout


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
    """As PyTorch's operator, or `None` if its own kernel should run."""
    if not is_training or mean is None or inverse is None or x.dim() < 3 or dense_layout(x) != "first":
        return None
    batch, channels = x.shape[:2]
    pixels = x.numel() // (batch * channels)
    per_channel = [mean, inverse] if weight is None else [mean, inverse, weight]
    fits = all(each.shape == (channels,) and dense_layout(each) for each in per_channel)
    # With one channel or pixel, the layouts are the same memory, and PyTorch has its own rules for the strides.
    if not fits or 1 in (channels, pixels) or (grad_output.shape, grad_output.dtype) != (x.shape, x.dtype):
        return None
    grad_output = grad_output.contiguous()
    likes = zip((x, mean, mean), wanted, strict=True)
    gradients = [torch.empty_like(like) if is_wanted else None for like, is_wanted in likes]
    _native.normalise_backward(
        (batch, channels, pixels),
        [tensor.data_ptr() for tensor in (grad_output, x, mean, inverse)],
        None if weight is None else weight.data_ptr(),
        [None if gradient is None else gradient.data_ptr() for gradient in gradients],
    )
    return tuple(gradients)
