"""Notices when weights have changed since they were prepared."""

import operator
from collections.abc import Sequence

from torch import Tensor

from nnpack import _native

_version = operator.attrgetter("_version")


def _sampled_addresses(weight: Tensor) -> list[int]:
    """Of both ends, and of the largest value, which any scaling changes even among zeros."""
    addresses = []
    for flat in {0, weight.numel() - 1, int(weight.abs().argmax())}:
        offset = 0
        for side, stride in zip(reversed(weight.shape), reversed(weight.stride()), strict=True):
            flat, index = divmod(flat, side)
            offset += index * stride
        addresses.append(weight.data_ptr() + offset * weight.element_size())
    return addresses


class Watch:
    def __init__(self, weights: Sequence[Tensor]) -> None:
        # These keep the memory from being freed, and so other weights from getting its addresses.
        self._aliases = [weight.detach() for weight in weights]
        self._addresses = list(map(Tensor.data_ptr, weights))
        self._versions = list(map(_version, weights))
        self._sample = _native.Sample([address for weight in weights for address in _sampled_addresses(weight)])

    def is_current(self, weights: Sequence[Tensor]) -> bool:
        return (
            self._addresses == list(map(Tensor.data_ptr, weights))
            and self._versions == list(map(_version, weights))
            and self._sample.is_current()
        )
