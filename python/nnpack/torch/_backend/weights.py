"""The numbers that a step's weights and norm amount to."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.fx import Node

from nnpack.torch._backend.steps import Norm, Step
from nnpack.torch._layout import as_dense


def scale_and_shift(norm: Norm, values: Mapping[Node, Tensor]) -> tuple[Tensor, Tensor]:
    """In double precision."""
    scale = (values[norm.variance].double() + norm.epsilon).rsqrt()
    if norm.weight:
        scale = scale * values[norm.weight]
    shift = -values[norm.mean] * scale
    return scale, shift + values[norm.bias] if norm.bias else shift


def kernel_and_bias(step: Step, values: Mapping[Node, Tensor]) -> tuple[Tensor, Tensor | None]:
    """With the norm folded in. The kernel is channels-last, and a matrix becomes one with a single tap."""
    assert step.weight
    kernel, bias = values[step.weight], values[step.bias] if step.bias else None
    kernel = kernel.unsqueeze(2) if kernel.dim() == 2 else kernel
    if step.norm:
        scale, shift = scale_and_shift(step.norm, values)
        bias = shift if bias is None else bias * scale + shift
        groups = step.options.groups
        # By group, and then by the kernel's first two axes.
        factors = scale.view(groups, 1, -1, 1) if step.options.transposed else scale.view(groups, -1, 1, 1)
        kernel = (kernel.reshape(groups, kernel.shape[0] // groups, kernel.shape[1], -1) * factors).view(kernel.shape)
    return as_dense(kernel.to(torch.float32), is_last=True), bias
