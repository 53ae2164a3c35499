"""SiLU with the signatures of PyTorch's operators. Each gives `None` if PyTorch's own should run."""

import torch
from torch import Tensor

from nnpack import _native
from nnpack.torch._layout import dense_layout


def forward(x: Tensor) -> Tensor | None:
    if dense_layout(x) is None:
        return None
    output = torch.empty_like(x)
    _native.silu(x.numel(), x.data_ptr(), output.data_ptr())
    return output


def in_place(x: Tensor) -> Tensor | None:
    if dense_layout(x) is None:
        return None
    _native.silu(x.numel(), None, x.data_ptr())
    return x


def backward(grad_output: Tensor, x: Tensor) -> Tensor | None:
    if dense_layout(x) is None or (grad_output.shape, grad_output.stride(), grad_output.dtype) != (
        x.shape,
        x.stride(),
        x.dtype,
    ):
        return None
    gradient = torch.empty_like(x)
    _native.silu_backward(x.numel(), grad_output.data_ptr(), x.data_ptr(), gradient.data_ptr())
    return gradient
