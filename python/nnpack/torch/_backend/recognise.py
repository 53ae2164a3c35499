"""Turns the ATen operators that the native part knows into steps. Any doubt leaves an operator to PyTorch."""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Graph, Node

from nnpack.torch._backend.steps import (
    Function,
    Norm,
    Step,
    are_equal,
    become,
    is_float_tensor,
    layout_of,
    shape_of,
    step_of,
)
from nnpack.torch._plan import Arguments, Filter
from nnpack.torch._pooling import windows

aten = torch.ops.aten
LARGEST_FLOAT = torch.finfo(torch.float32).max
POINTWISE = Arguments([1], [0], [1], False, [0], 1)


def _function(name: str, x: Node, a: Any = 0.0, b: Any = 0.0) -> Step | None:
    is_valid = a <= b if name == "clamp" else abs(a) <= LARGEST_FLOAT
    return Step("apply", (x,), then=Function(name, a, b)) if is_valid else None


def _clamp(x: Node, min: Any = None, max: Any = None) -> Step | None:
    return _function("clamp", x, -math.inf if min is None else min, math.inf if max is None else max)


def _hardsigmoid(x: Node) -> Step | None:
    has_fixed_channels = len(shape_of(x)) > 1 and isinstance(shape_of(x)[1], int)
    return Step("scale_and_shift", (x,), (1 / 6, 0.5), then=Function("clamp", 0.0, 1.0)) if has_fixed_channels else None


def _convolution(x: Node, weight: Node, bias: Node | None, *rest: Any) -> Step | None:
    Filter(shape_of(weight), Arguments(*rest), plain_sums=False)
    return Step("convolve", (x,), Arguments(*rest), weight, bias)


def _linear(bias: Node | None, x: Node, matrix: Node, beta: Any = 1, alpha: Any = 1) -> Step | None:
    """Only a classifier that follows other steps: PyTorch's own multiplication is as fast."""
    has_plain_bias = bias is None or are_equal(shape_of(bias), shape_of(matrix)[1:])
    if matrix.target is not aten.t.default or not step_of(x) or not has_plain_bias or (beta, alpha) != (1, 1):
        return None
    return Step("convolve", (x,), POINTWISE, matrix.all_input_nodes[0], bias)


def _norm(x: Node, weight: Node | None, bias: Node | None, mean: Node, variance: Node, _: float, eps: float) -> Step:
    return Step("scale_and_shift", (x,), norm=Norm(weight, bias, mean, variance, eps))


def _add(x: Node, other: Any, alpha: Any = 1) -> Step | None:
    is_plain = alpha == 1 and is_float_tensor(other) and are_equal(shape_of(x), shape_of(other))
    return Step("add", (x, other)) if is_plain else None


def _multiply(x: Node, other: Any) -> Step | None:
    for image, gate in ((x, other), (other, x)) if is_float_tensor(other) else ():
        shape = shape_of(image)
        if are_equal(shape, shape_of(gate)) or are_equal([*shape[:2]] + [1] * (len(shape) - 2), shape_of(gate)):
            return Step("multiply", (image, gate))
    return None


def _max_pool(rank: int, x: Node, *arguments: Any) -> Step | None:
    return Step("pool", (x,), windows(rank, *arguments)) if len(shape_of(x)) == rank + 2 else None


def _average_pool(
    rank: int,
    x: Node,
    window: Any,
    stride: Any = (),
    padding: Any = (0,),
    rounds_up: bool = False,
    counts_padding: bool = True,
    divisor: Any = None,
) -> Step | None:
    return None if divisor else _max_pool(rank, x, window, stride, padding, (1,), rounds_up, counts_padding)


def _mean(x: Node, dim: Any, keepdim: bool = False, dtype: Any = None) -> Step | None:
    rank = len(shape_of(x))
    is_spatial = dim and sorted(axis % rank for axis in dim) == list(range(2, rank))
    return Step("mean", (x,), (rank - 2) * keepdim) if is_spatial and dtype is None else None


def _concatenate(parts: list[Node], dim: int = 0) -> Step | None:
    return Step("concatenate", tuple(parts)) if dim % len(shape_of(parts[0])) == 1 else None


def _reshape_of_one_pixel(node: Node) -> Step | None:
    """Adds or drops sides of one, as a classifier's head does. The mean of one pixel is that pixel."""
    x, shape = node.all_input_nodes[0], shape_of(node)
    inner = step_of(x)
    if (
        not inner
        # Another user could tell that a copy is no alias.
        or len(x.users) > 1
        or len(shape) < 2
        or not all(are_equal([*shape[:2]] + [1] * (len(s) - 2), s) for s in (shape, shape_of(x)))
    ):
        return None
    if node.target is aten.as_strided.default:
        strides = zip(shape[:2], node.meta["val"].stride(), x.meta["val"].stride(), strict=False)
        keeps_order = all(are_equal([side], [1]) or are_equal([new], [old]) for side, new, old in strides)
        if not keeps_order or any(node.args[3:]):
            return None
    return Step("mean", (x,), len(shape) - 2)


RULES: dict[Any, Callable[..., Step | None]] = {
    aten.convolution.default: _convolution,
    aten.addmm.default: _linear,
    aten.mm.default: lambda x, matrix: _linear(None, x, matrix),
    aten.relu.default: lambda x: _function("relu", x),
    aten.leaky_relu.default: lambda x, slope=0.01: _function("relu", x, slope) if slope else None,
    aten.hardtanh.default: lambda x, low=-1.0, high=1.0: _clamp(x, low, high),
    aten.clamp.default: _clamp,
    aten.sigmoid.default: lambda x: _function("sigmoid", x),
    aten.silu.default: lambda x: _function("silu", x),
    aten.hardswish.default: lambda x: _function("hardswish", x),
    aten.hardsigmoid.default: _hardsigmoid,
    aten.gelu.default: lambda x, approximate="none": _function("gelu", x) if approximate == "none" else None,
    aten.clone.default: lambda x, memory_format=None: _function("identity", x) if step_of(x) else None,
    aten.add.Tensor: _add,
    aten.mul.Tensor: _multiply,
    aten.avg_pool2d.default: lambda *arguments: _average_pool(2, *arguments),
    aten.avg_pool3d.default: lambda *arguments: _average_pool(3, *arguments),
    aten.mean.dim: _mean,
    aten.cat.default: _concatenate,
}

# For operators that have several results, of which only the first may be used.
RULES_OF_FIRST_RESULTS: dict[Any, Callable[..., Step | None]] = {
    aten._native_batch_norm_legit_no_training.default: _norm,
    aten.max_pool2d_with_indices.default: lambda *arguments: _max_pool(2, *arguments),
    aten.max_pool3d_with_indices.default: lambda *arguments: _max_pool(3, *arguments),
}


def _step_for(node: Node) -> Step | None:
    if node.target in (aten.view.default, aten._unsafe_view.default, aten.as_strided.default):
        return _reshape_of_one_pixel(node)
    rule = RULES.get(node.target)
    if node.target is operator.getitem and node.args[1] == 0:
        node = node.all_input_nodes[0]
        rule = RULES_OF_FIRST_RESULTS.get(node.target) if len(node.users) == 1 else None
    # Any other input is a number that is only known when the graph runs.
    if rule is None or not isinstance(node.args[0], Node | list) or not all(map(is_float_tensor, node.all_input_nodes)):
        return None
    try:
        return rule(*node.args, **node.kwargs)
    except ValueError:
        return None


def recognise_steps(graph: Graph, weights: set[Node]) -> None:
    """`weights` are the inputs that steps may prepare."""
    graph.eliminate_dead_code()
    for node in list(graph.nodes):
        new = _step_for(node) if node.op == "call_function" and is_float_tensor(node) else None
        if new and weights.issuperset(new.weights):
            shapes = [shape_of(value) for value in (node, *new.inputs)]
            has_fixed_weights = all(isinstance(side, int) for weight in new.weights for side in shape_of(weight))
            if has_fixed_weights and all(2 <= len(shape) <= 5 for shape in shapes) and layout_of(node) != "other":
                become(node, new)
