"""Notices when weights have changed since they were prepared, and when they are gone.

PyTorch does not count the writes of fused optimisers, through `.data` or NumPy, or by another process. So each call
reads every byte.
"""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from nnpack import _native


def span(tensor: Tensor) -> int:
    """The bytes from the first element to the end of the last."""
    last = sum((side - 1) * stride for side, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return (last + 1) * tensor.element_size()


class Watch:
    """For the weights at these addresses. It holds no tensor, because `swap_tensors` refuses one that is held."""

    def __init__(self, weights: Sequence[Tensor], on_death: Callable[[Any], object]) -> None:
        self._storages = [weakref.ref(weight.untyped_storage(), on_death) for weight in weights]
        self._spans = [span(weight) for weight in weights]
        self._digest = _native.digest([weight.data_ptr() for weight in weights], self._spans)

    def is_current(self, addresses: Sequence[int]) -> bool:
        return _native.digest(addresses, self._spans) == self._digest
