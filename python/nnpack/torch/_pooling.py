"""Max pooling of planar tensors, where PyTorch's own kernel goes float by float."""

from collections.abc import Sequence

import torch
from torch import Tensor

from nnpack import _native


def windows(
    rank: int,
    window: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    dilation: Sequence[int] = (1,),
    rounds_up: bool = False,
    counts_padding: bool | None = None,
) -> _native.Pooling:
    """From the arguments of PyTorch's operators. Raises `ValueError` for those that are not served."""
    lists = [
        list(values) * (rank if len(values) == 1 else 1) for values in (window, stride or window, padding, dilation)
    ]
    if lists[3] != [1] * rank or len(lists[0]) != rank or min(sum(lists, [])) < 0:
        raise ValueError("the windows are dilated or invalid")
    return _native.Pooling(lists[0], lists[1], lists[2], rounds_up, counts_padding)


def max_pool(rank: int, x: Tensor, *arguments: Sequence[int]) -> tuple[Tensor, Tensor] | None:
    """The values and the indices, or `None` or a `ValueError` if PyTorch's own kernel should run."""
    # With a single channel or pixel, a tensor may also count as channels-last, and its results with it.
    if x.dtype != torch.float32 or x.dim() != rank + 2 or not x.is_contiguous() or x.numel() == 0 or x.stride(1) == 1:
        return None
    pooling = windows(rank, *arguments)  # type: ignore[arg-type]
    shape = (*x.shape[:2], *pooling.output_size(x.shape[2:]))
    values, indices = x.new_empty(shape), x.new_empty(shape, dtype=torch.int64)
    pooling.maxima(shape[0] * shape[1], x.shape[2:], (x.data_ptr(), values.data_ptr(), indices.data_ptr()))
    return values, indices
