"""Decides which nodes the core runs, by a trial translation of each. Any doubt leaves an operator to PyTorch."""

import operator
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx import Node
from torch.fx.node import map_arg

from nnpack._native import Graph, Value
from nnpack.torch._backend.operators import ELEMENTS, OPERATORS, REFUSALS
from nnpack.torch._layout import strides_in

aten = torch.ops.aten


def example(number: Any) -> Any:
    """The value that a symbol had when the graph was traced, or `None` if it depends on data."""
    return number.node.hint if isinstance(number, torch.SymInt | torch.SymBool) else number


def is_plain_tensor(value: Any) -> bool:
    return type(value) in (FakeTensor, Tensor) and value.layout == torch.strided and value.device.type == "cpu"


def result_of(node: Node) -> Any:
    """Of an operator with several results, the core computes only the first."""
    value = node.meta.get("val")
    return value[0] if isinstance(value, tuple | list) and value else value


def is_symbol(node: Node) -> bool:
    return isinstance(node.meta.get("val"), torch.SymInt | int)


def is_view(node: Node) -> bool:
    """Whether it computes nothing, so that it may stand both inside a stretch and outside it."""
    if node.target is operator.getitem:
        return is_view(node.all_input_nodes[0])
    return is_symbol(node) or node.target is aten._unsafe_view.default or getattr(node.target, "is_view", False)


def axis_order(tensor: Tensor) -> list[int]:
    """Outermost first."""
    shape, strides = ([example(number) for number in numbers] for numbers in (tensor.shape, tensor.stride()))
    return sorted(range(len(shape)), key=lambda axis: (-strides[axis], shape[axis] == 1))


def _stand_in(graph: Graph, value: Any) -> Any:
    if isinstance(value, tuple | list):
        return [_stand_in(graph, each) if is_plain_tensor(each) else None for each in value]
    if isinstance(value, torch.SymInt | int) and example(value) is not None:
        return example(value)
    if not is_plain_tensor(value) or value.dtype not in ELEMENTS:
        raise NotImplementedError(f"an operand is {getattr(value, 'dtype', type(value).__name__)}")
    shape = [example(side) for side in value.shape]
    return graph.input(ELEMENTS[value.dtype], shape, [example(stride) for stride in value.stride()], None)


def _try(node: Node) -> None:
    graph = Graph(False, False)
    arguments, keywords = map_arg((node.args, node.kwargs), lambda input: _stand_in(graph, input.meta.get("val")))
    if is_symbol(node) and node.target not in OPERATORS:
        if getattr(node.target, "__module__", None) not in ("_operator", "torch") or node.target is operator.getitem:
            raise NotImplementedError("the core does not have it")
        return
    if node.target not in OPERATORS:
        raise NotImplementedError("the core does not have it")
    got, want = OPERATORS[node.target](graph, *arguments, **keywords), result_of(node)
    if isinstance(got, tuple) and any(user.target is not operator.getitem or user.args[1] != 0 for user in node.users):
        raise NotImplementedError("a result after the first is used")
    if is_symbol(node):
        return
    got = got[0] if isinstance(got, tuple | list) else got
    shape = [example(side) for side in want.shape]
    if (
        not is_plain_tensor(want)
        or not isinstance(got, Value)
        or (got.shape, got.element) != (shape, ELEMENTS.get(want.dtype))
    ):
        raise NotImplementedError("its result has another type")
    strides = [example(stride) for stride in want.stride()]
    is_dense = all(
        side == 1 or a == b for side, a, b in zip(shape, strides, strides_in(shape, axis_order(want)), strict=True)
    )
    if not is_view(node) and not is_dense:
        raise NotImplementedError("its result has gaps")
    if node.target is aten.as_strided.default and not _keeps_its_strides(node):
        raise NotImplementedError("it changes the strides")


def _keeps_its_strides(node: Node) -> bool:
    """`as_strided` often only says the strides of the axes that have one element."""
    old, new = node.all_input_nodes[0].meta["val"], node.meta["val"]
    pairs = [(old.storage_offset(), new.storage_offset()), *zip(old.shape, new.shape, strict=True)]
    pairs += [(a, b) for side, a, b in zip(old.shape, old.stride(), new.stride(), strict=True) if str(side) != "1"]
    return all(str(a) == str(b) for a, b in pairs)


def why_not(node: Node) -> str | None:
    """Why PyTorch must run this operator, if it must."""
    try:
        _try(node)
    except REFUSALS as error:
        return str(error)
    return None
