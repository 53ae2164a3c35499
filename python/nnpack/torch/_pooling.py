"""Max pooling of planar tensors, where PyTorch's own kernel goes float by float."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from nnpack import _native


class Window(NamedTuple):
    taps: int
    stride: int
    padding: int
    dilation: int
    rounds_up: bool
    counts_padding: bool


def windows(
    rank: int,
    window: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    dilation: Sequence[int] = (1,),
    rounds_up: bool = False,
    counts_padding: bool = False,
) -> list[Window]:
    """From the arguments of PyTorch's operators. Raises `ValueError` for those that it refuses."""
    lists = [
        list(values) * (rank if len(values) == 1 else 1) for values in (window, stride or window, padding, dilation)
    ]
    found = [Window(a, b, c, d, rounds_up, counts_padding) for a, b, c, d in zip(*lists, strict=True)]
    if len(found) != rank or any(min(each) < 0 or 2 * each.padding > each.taps for each in found):
        raise ValueError("the windows are invalid")
    return found


def max_pool(rank: int, x: Tensor, *arguments: Sequence[int]) -> tuple[Tensor, Tensor] | None:
    """The values and the indices, or `None` or a `ValueError` if PyTorch's own kernel should run."""
    # With a single channel or pixel, a tensor may also count as channels-last, and its results with it.
    if x.dtype != torch.float32 or x.dim() != rank + 2 or not x.is_contiguous() or x.numel() == 0 or x.stride(1) == 1:
        return None
    pooling = _native.Pooling(windows(rank, *arguments), x.shape[2:])  # type: ignore[arg-type]
    shape = (*x.shape[:2], *pooling.output_size)
    values, indices = x.new_empty(shape), x.new_empty(shape, dtype=torch.int64)
    pooling.maxima(shape[0] * shape[1], x.data_ptr(), values.data_ptr(), indices.data_ptr())
    return values, indices
