"""A traced `x[indices]` is row-major, while PyTorch's kernel lays its result out as the indices are."""

import operator
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from nnpack.torch._backend.support import axis_order, example


def _order_of(item: Any) -> list[int] | None:
    """The order in memory of the axes of a tensor of indices that repeats none."""
    indices = item.meta.get("example_value") if isinstance(item, Node) else None
    if not isinstance(indices, Tensor) or indices.dtype not in (torch.int64, torch.int32):
        return None
    numbers = [example(number) for number in (*indices.shape, *indices.stride())]
    return axis_order(indices) if all(numbers) and 1 not in numbers[: indices.dim()] else None


def _indexed(x: Tensor, slices: tuple[slice, ...], indices: tuple[Tensor, ...], order: list[int]) -> Tensor:
    """Picks with the indices' axes in their order in memory, and then puts those axes back."""
    picked = x[(*slices, *(each.permute(order) for each in indices))]
    first = len(slices)
    return picked.movedim(list(range(first, first + len(order))), [first + axis for axis in order])


def follow_the_order_of_indices(module: GraphModule) -> None:
    for node in module.graph.find_nodes(op="call_function", target=operator.getitem):
        x, key = node.args
        items = key if isinstance(key, tuple) else (key,)
        first = sum(isinstance(item, slice) for item in items)
        orders = [_order_of(item) for item in items[first:]]
        order = orders[0] if orders and orders.count(orders[0]) == len(orders) else None
        if order and order != sorted(order) and isinstance(x.meta.get("example_value"), Tensor):
            node.target, node.args = _indexed, (x, items[:first], items[first:], order)
    module.recompile()
