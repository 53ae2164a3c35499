"""Decides whether and how one signature of a convolution is served."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from nnpack import _native
from nnpack.torch._layout import dense_strides, is_dense, is_lazy


class Arguments(NamedTuple):
    """As `aten.convolution` takes them after its tensors."""

    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]
    transposed: bool
    output_padding: Sequence[int]
    groups: int


class Filter:
    """All about a convolution but its input's shape, as the native part reads it."""

    def __init__(self, weight_shape: Sequence[int], arguments: Arguments, plain_sums: bool) -> None:
        def each(values: Sequence[int]) -> list[int]:
            return list(values) * (len(weight_shape) - 2 if len(values) == 1 else 1)

        outer, inner, *self.kernel_size = weight_shape
        self.groups, self.plain_sums = arguments.groups, plain_sums
        self.input_channels, self.output_channels = (outer, inner * self.groups)[:: 1 if arguments.transposed else -1]
        self.stride, self.padding, self.dilation = map(each, arguments[:3])
        self.output_padding = each(arguments.output_padding) if arguments.transposed else None
        if any(arguments.output_padding):
            limits = map(max, self.stride, self.dilation)
            if not self.output_padding or any(map(int.__ge__, self.output_padding, limits)):
                raise ValueError("the output padding is too large")


@dataclass(slots=True)
class Plan:
    layer: _native.Convolution
    is_last: bool
    output_shape: tuple[int, ...]
    output_strides: tuple[int, ...]
    # Tensors with gaps, or in the other layout than the result must have, are copied first.
    copies_anything: bool
    has_last_kernel: bool
    # The shape and the strides of the input's, the weight's and the bias's.
    gradient_layouts: list[tuple[tuple[int, ...], tuple[int, ...]]]


def result_is_last(x: Tensor, weight: Tensor, bias: Tensor | None, arguments: Arguments) -> bool:
    """Asks which layout PyTorch's own kernel would give. That also raises its errors for bad arguments."""
    backend = torch._C._select_conv_backend(x, weight, bias, *arguments)  # type: ignore[attr-defined]
    if x.dim() == 3:
        x, weight = x.contiguous().unsqueeze(2), weight.unsqueeze(2)
    layout = torch._C._conv_determine_backend_memory_format(x, weight, backend)  # type: ignore[attr-defined]
    return bool(layout != torch.contiguous_format)


def make_plan(
    x: Tensor, weight: Tensor, bias: Tensor | None, arguments: Arguments, plain_sums: bool, is_backward: bool
) -> Plan | str:
    """The plan, or the reason for passing the call on."""
    tensors = [x, weight] if bias is None else [x, weight, bias]
    if any(tensor.dtype != torch.float32 for tensor in tensors):
        return "a tensor is not float32"
    if any(tensor.numel() == 0 for tensor in tensors):
        return "a tensor is empty"
    if not 3 <= x.dim() == weight.dim() <= 5 or (bias is not None and bias.dim() != 1):
        return "the ranks do not suit a convolution"
    try:
        is_last = result_is_last(x, weight, bias, arguments)
        filter = Filter(weight.shape, arguments, plain_sums)
        # A kernel's gradient has the results' layout, and is planned together with the kernel.
        has_last_kernel = is_last if is_backward or is_dense(weight, is_last) else not is_last
        layer = _native.Convolution(filter, x.shape[0], x.shape[1], x.shape[2:], is_last, has_last_kernel)
    except (RuntimeError, ValueError, OverflowError, TypeError) as error:
        return f"the arguments are invalid: {error}"
    lens = tuple(tensor.numel() for tensor in tensors)
    if filter.input_channels != x.shape[1] or lens != layer.lens[: len(lens)]:
        return "the tensors' shapes do not match"
    shape = (x.shape[0], filter.output_channels, *layer.output_size)
    are_dense = is_dense(x, is_last) and is_dense(weight, has_last_kernel) and (bias is None or bias.is_contiguous())
    copies_anything = not are_dense or any(map(is_lazy, tensors))
    layouts = [(tuple(each), dense_strides(each, is_last)) for each in (x.shape, weight.shape, shape[1:2])]
    return Plan(layer, is_last, shape, dense_strides(shape, is_last), copies_anything, has_last_kernel, layouts)
