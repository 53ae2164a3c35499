"""Views, constants, and operators that only move elements."""

import math
import operator
from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import torch

from nnpack._native import Element, Graph, Padding, Value
from nnpack.torch._backend.operators.table import ELEMENTS, OPERATORS, axis_of, converted, promoted, require, translates

Ints = Sequence[int]

OPERATORS[operator.getitem] = lambda _graph, values, index: values[index]
translates("sym_size.int")(lambda _graph, x, dim: x.shape[dim])
translates("sym_numel")(lambda _graph, x: math.prod(x.shape))
# Whether `as_strided` changes nothing is checked where the strides are known.
translates("alias detach as_strided")(lambda _graph, x, *_: x)


@translates("view _unsafe_view")
def view(graph: Graph, x: Value, shape: Ints) -> Value:
    return graph.reshape(x, [math.prod(x.shape) // -math.prod(shape) if side == -1 else side for side in shape])


@translates("unsqueeze")
def unsqueeze(graph: Graph, x: Value, dim: int) -> Value:
    axis = range(len(x.shape) + 1)[dim]
    return graph.reshape(x, [*x.shape[:axis], 1, *x.shape[axis:]])


@translates("squeeze squeeze.dim squeeze.dims")
def squeeze(graph: Graph, x: Value, dim: int | Ints | None = None) -> Value:
    dims = range(len(x.shape)) if dim is None else [dim] if isinstance(dim, int) else dim
    axes = {axis_of(x, each) for each in dims}
    return graph.reshape(x, [side for axis, side in enumerate(x.shape) if side != 1 or axis not in axes])


@translates("permute")
def permute(graph: Graph, x: Value, dims: Ints) -> Value:
    return graph.permute(x, [axis_of(x, dim) for dim in dims])


@translates("t transpose.int")
def transpose(graph: Graph, x: Value, dim0: int = 0, dim1: int = -1) -> Value:
    order = list(range(len(x.shape)))
    order[dim0], order[dim1] = order[dim1], order[dim0]
    return graph.permute(x, order)


@translates("expand")
def expand(graph: Graph, x: Value, shape: Ints, implicit: bool = False) -> Value:
    return graph.expand(x, [x.shape[axis - len(shape)] if side == -1 else side for axis, side in enumerate(shape)])


@translates("slice.Tensor")
def part(
    graph: Graph, x: Value, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Value:
    picked = range(x.shape[dim])[start:end:step]
    return graph.slice(x, axis_of(x, dim), picked.start, len(picked), step)


@translates("select.int")
def select(graph: Graph, x: Value, dim: int, index: int) -> Value:
    return squeeze(graph, graph.slice(x, axis_of(x, dim), range(x.shape[dim])[index], 1, 1), dim)


@translates("unbind.int")
def unbind(graph: Graph, x: Value, dim: int = 0) -> list[Value]:
    return [select(graph, x, dim, index) for index in range(x.shape[dim])]


@translates("split.Tensor split_with_sizes")
def split(graph: Graph, x: Value, lens: int | Ints, dim: int = 0) -> list[Value]:
    lens = [lens] * -(-x.shape[dim] // lens) if isinstance(lens, int) else lens
    return [part(graph, x, dim, end - each, end) for end, each in zip(accumulate(lens), lens, strict=True)]


@translates("cat")
def concatenate(graph: Graph, parts: Sequence[Value], dim: int = 0) -> Value:
    # PyTorch skips an empty list among tensors of any rank.
    parts = [each for each in promoted(graph, parts) if each.shape != [0]]
    return graph.concat(parts, axis_of(parts[0], dim))


@translates("stack")
def stack(graph: Graph, parts: Sequence[Value], dim: int = 0) -> Value:
    return concatenate(graph, [unsqueeze(graph, each, dim) for each in parts], dim)


@translates("repeat")
def repeat(graph: Graph, x: Value, counts: Ints) -> Value:
    x = graph.reshape(x, [1] * (len(counts) - len(x.shape)) + x.shape)
    for axis, count in enumerate(counts):
        outer, side, inner = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
        x = graph.reshape(
            graph.expand(unsqueeze(graph, x, axis), [*outer, count, side, *inner]), [*outer, count * side, *inner]
        )
    return x


@translates("roll")
def roll(graph: Graph, x: Value, shifts: Ints, dims: Ints) -> Value:
    for shift, dim in zip(shifts, dims, strict=True):
        cut = -shift % x.shape[dim]
        x = concatenate(graph, [part(graph, x, dim, cut), part(graph, x, dim, 0, cut)], dim)
    return x


def shuffle(graph: Graph, x: Value, split: Ints, order: Ints, shape: Ints) -> Value:
    """Regroups the last three axes."""
    moved = graph.permute(graph.reshape(x, [math.prod(x.shape[:-3]), *split]), [0, *order])
    return graph.reshape(moved, [*x.shape[:-3], *shape])


@translates("pixel_shuffle")
def pixel_shuffle(graph: Graph, x: Value, factor: int) -> Value:
    channels, height, width = x.shape[-3] // factor**2, *x.shape[-2:]
    return shuffle(
        graph,
        x,
        [channels, factor, factor, height, width],
        [1, 4, 2, 5, 3],
        [channels, height * factor, width * factor],
    )


@translates("pixel_unshuffle")
def pixel_unshuffle(graph: Graph, x: Value, factor: int) -> Value:
    channels, height, width = x.shape[-3], x.shape[-2] // factor, x.shape[-1] // factor
    return shuffle(
        graph, x, [channels, height, factor, width, factor], [1, 3, 5, 2, 4], [channels * factor**2, height, width]
    )


@translates("channel_shuffle")
def channel_shuffle(graph: Graph, x: Value, groups: int) -> Value:
    grouped = graph.reshape(x, [x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]])
    return graph.reshape(transpose(graph, grouped, 1, 2), x.shape)


def amounts_of(x: Value, pad: Ints) -> list[Ints]:
    """PyTorch lists the last axis first."""
    return [pad[2 * axis : 2 * axis + 2] or [0, 0] for axis in reversed(range(len(x.shape)))]


@translates("constant_pad_nd")
def pad_with_constant(graph: Graph, x: Value, pad: Ints, value: float = 0) -> Value:
    return graph.pad_with(x, amounts_of(x, pad), converted(graph, value, x.element))


def pad_with_itself(mode: Padding, graph: Graph, x: Value, pad: Ints) -> Value:
    amounts = amounts_of(x, pad)
    fits = mode == Padding.Replicate or all(max(pair) < side for pair, side in zip(amounts, x.shape, strict=True))
    require(fits and min(pad) >= 0, "it cuts its input, or reflects more than there is")
    return graph.pad(x, amounts, mode)


translates("reflection_pad1d reflection_pad2d reflection_pad3d")(partial(pad_with_itself, Padding.Reflect))
translates("replication_pad1d replication_pad2d replication_pad3d")(partial(pad_with_itself, Padding.Replicate))


@translates("embedding")
def embedding(graph: Graph, table: Value, indices: Value, *_for_gradients: Any) -> Value:
    return graph.gather(table, 0, indices)


@translates("index_select")
def index_select(graph: Graph, x: Value, dim: int, indices: Value) -> Value:
    return graph.gather(x, axis_of(x, dim), view(graph, indices, [-1]))


@translates("gather")
def gather(graph: Graph, x: Value, dim: int, indices: Value, sparse_grad: bool = False) -> Value:
    return graph.gather_elements(x, axis_of(x, dim), indices)


def scatter(adds: bool, graph: Graph, x: Value, dim: int, indices: Value, source: Value | float) -> Value:
    updates = source if isinstance(source, Value) else graph.expand(converted(graph, source, x.element), indices.shape)
    return graph.scatter_elements(x, axis_of(x, dim), indices, updates, adds)


translates("scatter.src scatter.value")(partial(scatter, False))
translates("scatter_add")(partial(scatter, True))


@translates("index.Tensor")
def index(graph: Graph, x: Value, indices: Sequence[Value]) -> Value:
    require(None not in indices, "it skips an axis")
    return graph.index(x, indices, torch.broadcast_shapes(*(each.shape for each in indices)))


@translates("full")
def full(graph: Graph, shape: Ints, value: float, dtype: torch.dtype | None = None, **_placement: Any) -> Value:
    scalar = promoted(graph, [value])[0] if dtype is None else converted(graph, value, ELEMENTS[dtype])
    return graph.expand(scalar, shape)


@translates("new_full")
def new_full(
    graph: Graph, x: Value, shape: Ints, value: float, dtype: torch.dtype | None = None, **_placement: Any
) -> Value:
    return graph.expand(converted(graph, value, x.element if dtype is None else ELEMENTS[dtype]), shape)


translates("ones")(lambda graph, shape, **keywords: full(graph, shape, 1.0, **keywords))
translates("zeros")(lambda graph, shape, **keywords: full(graph, shape, 0.0, **keywords))
translates("scalar_tensor")(lambda graph, value, dtype=None, **_: full(graph, [], value, dtype or torch.float32))
translates("new_ones")(lambda graph, x, shape, **keywords: new_full(graph, x, shape, 1, **keywords))
translates("new_zeros new_empty_strided")(
    lambda graph, x, shape, *_, **keywords: new_full(graph, x, shape, 0, **keywords)
)
translates("full_like")(lambda graph, x, value, **keywords: new_full(graph, x, x.shape, value, **keywords))
translates("ones_like")(lambda graph, x, **keywords: new_full(graph, x, x.shape, 1, **keywords))
translates("zeros_like")(lambda graph, x, **keywords: new_full(graph, x, x.shape, 0, **keywords))


@translates("arange arange.start arange.start_step")
def arange(graph: Graph, *bounds: float, dtype: torch.dtype | None = None, **_placement: Any) -> Value:
    require(all(bound == int(bound) for bound in bounds), "it counts in fractions")
    numbers = range(*map(int, bounds))
    natural = Element.Float32 if any(isinstance(bound, float) for bound in bounds) else Element.Int64
    return graph.range(natural if dtype is None else ELEMENTS[dtype], numbers.start, numbers.step, len(numbers))
