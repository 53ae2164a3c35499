"""Convolutions with the signatures of PyTorch's operators. Each gives a reason instead where it cannot serve.

A small layer takes a microsecond, so what runs on every call is kept to the few checks that Dynamo makes in C.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, float32
from torch._C._dynamo.guards import TensorGuards, _empty_strided_cpu  # type: ignore[attr-defined]

from nnpack.torch._layout import as_dense, is_readable
from nnpack.torch._plan import Arguments, Plan, make_plan

FLOAT = float32.itemsize
Gradients = tuple[Tensor | None, ...]


class Signature(NamedTuple):
    settings: tuple[Any, ...]
    # Of the tensors' types, shapes and strides.
    guards: TensorGuards
    plan: Plan | str


MAX_KEYS, MAX_SIGNATURES_OF_A_KEY = 2048, 16
# By the lengths of the input and the weight.
_signatures: dict[tuple[int, int], list[Signature]] = {}
_has_onednn = torch._C._get_mkldnn_enabled
_threads = torch.get_num_threads


def _plan(tensors: tuple[Tensor, ...], arguments: tuple[Any, ...], plain_sums: bool, is_backward: bool) -> Plan | str:
    """`tensors` are the input, the weight and any bias."""
    key = (tensors[0].numel(), tensors[1].numel())
    # The last two decide PyTorch's own kernel, and so the layout of its result.
    settings = (arguments, len(tensors), plain_sums, is_backward, _has_onednn(), _threads())
    for known_settings, guards, plan in _signatures.get(key, ()):
        if known_settings == settings and guards.check(*tensors):
            return plan
    if len(_signatures) >= MAX_KEYS:
        _signatures.clear()
    x, weight, bias = (*tensors, None)[:3]
    assert x is not None and weight is not None
    plan = make_plan(x, weight, bias, Arguments(*arguments[:6]), plain_sums, is_backward)
    new = Signature(settings, TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None), plan)
    _signatures[key] = [new, *_signatures.get(key, ())][:MAX_SIGNATURES_OF_A_KEY]
    return plan


def forward(
    x: Tensor, weight: Tensor, bias: Tensor | None, arguments: tuple[Any, ...], plain_sums: bool
) -> Tensor | str:
    """The six arguments may be followed by flags for other devices."""
    plan = _plan((x, weight) if bias is None else (x, weight, bias), arguments, plain_sums, False)
    if isinstance(plan, str):
        return plan
    if plan.copies_anything or (x.data_ptr() | weight.data_ptr() | (0 if bias is None else bias.data_ptr())) % FLOAT:
        x, weight = as_dense(x, plan.is_last), as_dense(weight, plan.has_last_kernel)
        bias = None if bias is None else as_dense(bias, False)
    output: Tensor = _empty_strided_cpu(plan.output_shape, plan.output_strides, float32)
    try:
        plan.layer.forward(
            x.data_ptr(), weight.data_ptr(), None if bias is None else bias.data_ptr(), output.data_ptr()
        )
    except ValueError as error:
        return str(error)
    return output


def backward(
    grad_output: Tensor, x: Tensor, weight: Tensor, arguments: tuple[Any, ...], wanted: list[bool], plain_sums: bool
) -> Gradients | str:
    plan = _plan((x, weight), arguments, plain_sums, True)
    if isinstance(plan, str):
        return plan
    if grad_output.shape != plan.output_shape or grad_output.dtype != float32:
        return "the output's gradient does not match the output"
    if grad_output.stride() != plan.output_strides or not is_readable(grad_output):
        grad_output = as_dense(grad_output, plan.is_last)
    if plan.copies_anything or (x.data_ptr() | weight.data_ptr()) % FLOAT:
        x, weight = as_dense(x, plan.is_last), as_dense(weight, plan.is_last)
    gradients = [
        _empty_strided_cpu(*layout, float32) if is_wanted else None
        for layout, is_wanted in zip(plan.gradient_layouts, wanted, strict=True)
    ]
    addresses = [None if gradient is None else gradient.data_ptr() for gradient in gradients]
    try:
        plan.layer.backward(grad_output.data_ptr(), x.data_ptr(), weight.data_ptr(), addresses)
    except ValueError as error:
        return str(error)
    if wanted[2] and not wanted[1]:
        gradients[2] = grad_output.sum([0, *range(2, x.dim())])
    return tuple(gradients)
