"""Products, norms, pooling, reductions and resizing."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from nnpack._native import Element, Graph, Operation, Value
from nnpack.torch._backend.interpolation import interpolate
from nnpack.torch._backend.operators.elementwise import add, apply, scaled, where
from nnpack.torch._backend.operators.shapes import squeeze
from nnpack.torch._backend.operators.table import OPERATORS, Operand, axis_of, require, translates
from nnpack.torch._plan import Arguments, Filter
from nnpack.torch._pooling import windows

Ints = Sequence[int]
Reduction = Callable[[Graph, Value, Ints], Value]

translates("mm bmm mv dot")(Graph.matmul)


@translates("convolution")
def convolution(graph: Graph, x: Value, weight: Value, bias: Value | None, *rest: Any) -> Value:
    # It refuses what PyTorch does.
    Filter(weight.shape, Arguments(*rest), plain_sums=False)
    return graph.convolve(x, weight, bias, Arguments(*rest))


@translates("addmm baddbmm")
def product_and_term(graph: Graph, term: Value, a: Value, b: Value, beta: float = 1, alpha: float = 1) -> Operand:
    require(alpha != 0, "whether it reads its matrices depends on PyTorch's kernel")
    product = scaled(graph, graph.matmul(a, b), alpha)
    return product if beta == 0 else add(graph, product, term, beta)


@translates("_scaled_dot_product_flash_attention_for_cpu")
def attention(
    graph: Graph,
    queries: Value,
    keys: Value,
    values: Value,
    dropout_p: float = 0,
    is_causal: bool = False,
    attn_mask: Value | None = None,
    scale: float | None = None,
) -> tuple[Value]:
    require(dropout_p == 0, "it has dropout")
    scale = queries.shape[-1] ** -0.5 if scale is None else scale
    return (graph.attention([queries, keys, values], attn_mask, scale, is_causal),)


@translates("_softmax")
def softmax(graph: Graph, x: Value, dim: int, half_to_float: bool) -> Value:
    return graph.softmax(x, axis_of(x, dim))


@translates("_safe_softmax")
def safe_softmax(graph: Graph, x: Value, dim: int) -> Value:
    is_masked = apply(Operation.Equal, graph, graph.largest(x, [axis_of(x, dim)]), -math.inf)
    return where(graph, is_masked, 0.0, graph.softmax(x, axis_of(x, dim)))


@translates("_log_softmax")
def log_softmax(graph: Graph, x: Value, dim: int, half_to_float: bool) -> Value:
    return graph.log_softmax(x, axis_of(x, dim))


@translates("_native_batch_norm_legit_no_training")
def batch_norm(
    graph: Graph,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value,
    variance: Value,
    _momentum: float,
    eps: float,
) -> tuple[Value]:
    return (graph.batch_norm(x, [weight, bias], mean, variance, eps),)


@translates("_native_batch_norm_legit.no_stats")
def instance_norm(
    graph: Graph, x: Value, weight: Value | None, bias: Value | None, training: bool, _momentum: float, eps: float
) -> tuple[Value]:
    """PyTorch says it as a batch norm in training, with the batch among the channels."""
    require(training and x.shape[0] == 1, "it takes statistics over a batch")
    return (graph.group_norm(x, x.shape[1], [weight, bias], eps),)


@translates("native_group_norm")
def group_norm(graph: Graph, x: Value, weight: Value | None, bias: Value | None, *rest: Any) -> tuple[Value]:
    *_sides, groups, eps = rest
    return (graph.group_norm(x, groups, [weight, bias], eps),)


@translates("native_layer_norm")
def layer_norm(
    graph: Graph, x: Value, shape: Ints, weight: Value | None, bias: Value | None, eps: float
) -> tuple[Value]:
    return (graph.layer_norm(x, len(x.shape) - len(shape), [weight, bias], eps),)


def euclidean_norm(graph: Graph, x: Value, axes: Ints) -> Value:
    return graph.apply(Operation.Sqrt, [graph.sum(graph.apply(Operation.Mul, [x, x]), axes)])


@translates("_weight_norm_interface")
def weight_norm(graph: Graph, direction: Value, size: Value, dim: int = 0) -> tuple[Value]:
    others = [axis for axis in range(len(direction.shape)) if axis != axis_of(direction, dim)]
    return (
        graph.apply(
            Operation.Mul, [direction, graph.apply(Operation.Div, [size, euclidean_norm(graph, direction, others)])]
        ),
    )


def reduce(
    reduction: Reduction, graph: Graph, x: Value, dim: Ints | None = None, keepdim: bool = False, dtype: Any = None
) -> Value:
    require(dtype is None, "it changes the type")
    axes = [axis_of(x, each) for each in dim or range(len(x.shape))]
    result = reduction(graph, x, axes)
    return result if keepdim else squeeze(graph, result, axes)


translates("sum sum.dim_IntList")(partial(reduce, Graph.sum))
translates("mean mean.dim")(partial(reduce, Graph.mean))
translates("amax")(partial(reduce, Graph.largest))
translates("amin")(partial(reduce, Graph.smallest))


@translates("linalg_vector_norm")
def vector_norm(graph: Graph, x: Value, ord: float = 2, *arguments: Any, **keywords: Any) -> Value:
    require(ord == 2, "it is not Euclidean")
    return reduce(euclidean_norm, graph, x, *arguments, **keywords)


@translates("var.correction")
def variance(
    graph: Graph, x: Value, dim: Ints | None = None, correction: float | None = None, keepdim: bool = False
) -> Value:
    biased = reduce(Graph.variance, graph, x, dim, keepdim)
    count = math.prod(x.shape) / math.prod(biased.shape)
    freedom = count - (1 if correction is None else correction)
    return apply(Operation.Mul, graph, biased, count / freedom if freedom > 0 else math.inf)


@translates("cumsum")
def running_sum(graph: Graph, x: Value, dim: int, dtype: Any = None) -> Value:
    require(dtype is None and x.element != Element.Float32, "PyTorch adds floats up as doubles")
    return graph.running_sum(graph.cast(x, Element.Int64), axis_of(x, dim))


@translates("argmin")
def arg_min(graph: Graph, x: Value, dim: int, keepdim: bool = False) -> Value:
    return reduce(lambda graph, x, axes: graph.arg_min(x, axes[0]), graph, x, [dim], keepdim)


@translates("argmax")
def arg_max(graph: Graph, x: Value, dim: int, keepdim: bool = False) -> Value:
    return reduce(lambda graph, x, axes: graph.arg_max(x, axes[0]), graph, x, [dim], keepdim)


def max_pool(rank: int, graph: Graph, x: Value, *arguments: Any) -> tuple[Value]:
    return (graph.max_pool(x, windows(rank, *arguments)),)


def average_pool(
    rank: int,
    graph: Graph,
    x: Value,
    window: Ints,
    stride: Ints = (),
    padding: Ints = (0,),
    rounds_up: bool = False,
    counts_padding: bool = True,
    divisor: int | None = None,
) -> Value:
    require(divisor is None, "it has a divisor of its own")
    return graph.average_pool(x, windows(rank, window, stride, padding, (1,), rounds_up, counts_padding))


for rank in (2, 3):
    translates(f"max_pool{rank}d_with_indices")(partial(max_pool, rank))
    translates(f"avg_pool{rank}d")(partial(average_pool, rank))


@translates("_adaptive_avg_pool2d _adaptive_avg_pool3d")
def adaptive_pool(graph: Graph, x: Value, size: Ints) -> Value:
    window, rests = zip(*(divmod(side, count) for side, count in zip(x.shape[2:], size, strict=True)), strict=True)
    require(not any(rests), "its windows differ in size")
    return average_pool(len(size), graph, x, window)


def resize(
    graph: Graph, x: Value, size: Ints | None, factors: Sequence[float] | None, mode: str, aligns: bool | None
) -> Value:
    # With a fractional factor, PyTorch's kernels for the two layouts may pick different pixels.
    require(all(float(factor).is_integer() for factor in factors or ()), "its factor is not whole")
    size = size or [side * int(factor) for side, factor in zip(x.shape[2:], factors or (), strict=True)]
    if mode in ("nearest", "nearest-exact"):
        return graph.resize_nearest(x, [*x.shape[:2], *size], mode == "nearest-exact")
    require(mode.endswith("linear") and 0 not in x.shape, f"its mode is {mode}")
    return graph.resize_linear(x, [*x.shape[:2], *size], bool(aligns))


OPERATORS[interpolate] = resize
