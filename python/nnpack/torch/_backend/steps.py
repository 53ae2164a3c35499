"""Steps: the operations that the native part can run. In the graph each is a node that calls `step`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import torch
from torch._subclasses import FakeTensor
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true


class Function(NamedTuple):
    name: str = "identity"
    a: float = 0.0
    b: float = 0.0


class Norm(NamedTuple):
    """A batch norm with fixed statistics."""

    weight: Node | None
    bias: Node | None
    mean: Node
    variance: Node
    epsilon: float


@dataclass(frozen=True)
class Step:
    """`kind` names a method of the native builder. A convolution's second input is its residual."""

    kind: str
    inputs: tuple[Node, ...]
    options: Any = None
    weight: Node | None = None
    bias: Node | None = None
    norm: Norm | None = None
    then: Function = Function()

    @property
    def weights(self) -> list[Node]:
        return [node for node in (self.weight, self.bias, *(self.norm or ())) if isinstance(node, Node)]


def step(*_operands: Any) -> None:
    raise AssertionError("each step becomes part of a stretch before the graph runs")


def step_of(node: Node) -> Step | None:
    return node.meta["step"] if node.target is step else None


def become(node: Node, new: Step) -> None:
    """Turns a node into a step with the same result, and erases what only the old one used."""
    unused = node.all_input_nodes
    node.target, node.args, node.kwargs, node.meta["step"] = step, (*new.inputs, *new.weights), {}, new
    while unused:
        old = unused.pop()
        if old.op == "call_function" and not old.users and not old._erased:
            unused += old.all_input_nodes
            node.graph.erase_node(old)


def shape_of(node: Node) -> Sequence[Any]:
    """Its sides may be symbolic."""
    return node.meta["val"].shape  # type: ignore[no-any-return]


def are_equal(first: Sequence[Any], second: Sequence[Any]) -> bool:
    """For whatever inputs the graph is given."""
    return len(first) == len(second) and all(statically_known_true(a == b) for a, b in zip(first, second, strict=True))


def is_plain_tensor(node: Any) -> bool:
    value = node.meta.get("val") if isinstance(node, Node) else None
    return isinstance(value, FakeTensor) and value.device.type == "cpu" and value.layout == torch.strided


def is_float_tensor(node: Any) -> bool:
    if not is_plain_tensor(node) or node.meta["val"].dtype != torch.float32:
        return False
    return all(statically_known_true(side > 0) for side in shape_of(node))


def layout_of(node: Node) -> Literal["first", "last", "other"]:
    """Where PyTorch would keep the channels of this value."""
    value = node.meta["val"]
    order = torch._prims_common.compute_elementwise_output_logical_to_physical_perm(value)[0]
    long_axes = [axis for axis in order if not are_equal([value.shape[axis]], [1])]
    if long_axes == sorted(long_axes):
        return "first"
    return "last" if long_axes == sorted(long_axes, key=lambda axis: (axis == 1, axis)) else "other"
