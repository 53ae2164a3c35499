"""The two dense layouts of a tensor whose axes are `[batch, channels, sides...]`."""

from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor

CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def dense_layout(tensor: Tensor) -> Literal["first", "last"] | None:
    """Of a `float32` tensor that has elements and no gaps, by PyTorch's quick tests."""
    if tensor.dtype is not torch.float32 or tensor.numel() == 0:
        return None
    if tensor.is_contiguous():
        return "first"
    layout = CHANNELS_LAST.get(tensor.dim())
    return "last" if layout and tensor.is_contiguous(memory_format=layout) else None


def dense_strides(shape: Sequence[int], is_last: bool) -> tuple[int, ...]:
    axes = range(len(shape))
    return tuple(strides_in(shape, [0, *axes[2:], 1] if is_last and len(shape) > 1 else axes))


def is_dense(tensor: Tensor, is_last: bool) -> bool:
    """The stride of an axis with one element does not matter."""
    wanted = dense_strides(tensor.shape, is_last)
    return all(
        side == 1 or has == wants for side, has, wants in zip(tensor.shape, tensor.stride(), wanted, strict=True)
    )


def dense_copy(tensor: Tensor, is_last: bool) -> Tensor:
    return tensor.new_empty_strided(tensor.shape, dense_strides(tensor.shape, is_last)).copy_(tensor)


def is_lazy(tensor: Tensor) -> bool:
    """Whether its memory holds other values than it has. The dispatcher resolves that, but not for a backend."""
    return tensor.is_neg() or tensor.is_conj() or tensor._is_zerotensor()


def resolved(tensor: Any) -> Any:
    return torch.empty_like(tensor).copy_(tensor) if tensor is not None and is_lazy(tensor) else tensor


def is_readable(tensor: Tensor) -> bool:
    """Weights that are mapped from a file may lie at any byte."""
    return not is_lazy(tensor) and tensor.data_ptr() % tensor.element_size() == 0


def as_dense(tensor: Tensor, is_last: bool) -> Tensor:
    return tensor if is_dense(tensor, is_last) and is_readable(tensor) else dense_copy(tensor, is_last)


def strides_in(shape: Sequence[int], order: Sequence[int]) -> list[int]:
    """Of a tensor without gaps. `order` lists its axes, outermost first."""
    strides, stride = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis] = stride
        stride *= max(shape[axis], 1)
    return strides
