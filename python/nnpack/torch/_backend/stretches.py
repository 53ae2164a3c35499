"""Joins consecutive steps into stretches, and decides the layout in which values leave them."""

import operator
from typing import Any

import torch
from torch.fx import GraphModule, Node

from nnpack.torch._backend.interpolation import interpolate
from nnpack.torch._backend.options import Options
from nnpack.torch._backend.runner import Output, Stretch
from nnpack.torch._backend.steps import layout_of, step, step_of

aten = torch.ops.aten
MAX_LOOKAHEAD = 16


def follows_its_input(node: Node) -> bool:
    """Whether it takes any strides, and gives the same values in a new tensor that follows them."""
    if node.target is interpolate:
        # With a fractional factor, PyTorch's kernels for the two layouts may pick different pixels.
        return all(float(factor).is_integer() for factor in node.args[2] or ())  # type: ignore[union-attr, arg-type]
    return node.target is aten.constant_pad_nd.default or torch.Tag.pointwise in getattr(node.target, "tags", ())


def takes_any_layout(user: Node, depth: int = MAX_LOOKAHEAD) -> bool:
    """Whether neither it nor anything behind it can tell which strides its inputs had."""
    if user.target is step or user.target is aten.sym_size.int:
        return True
    follows = follows_its_input(user)
    return follows and depth > 0 and all(takes_any_layout(later, depth // len(user.users) - 1) for later in user.users)


def _output(node: Node) -> Output:
    """Unless nobody can tell, a value has the layout that PyTorch would have given it."""
    return Output(node, all(map(takes_any_layout, node.users)) or layout_of(node) == "last")


def _groups(nodes: list[Node]) -> list[list[Node]]:
    """A stretch ends where another operator needs one of its values."""
    groups: list[list[Node]] = [[]]
    for node in nodes:
        if step_of(node):
            groups[-1].append(node)
        elif any(value in groups[-1] for value in node.all_input_nodes):
            groups.append([])
    return [group for group in groups if group]


def join_stretches(module: GraphModule, options: Options) -> None:
    graph = module.graph
    # Later stretches go first, because their steps refer to the nodes that earlier ones replace.
    groups = [
        (group, [_output(node) for node in group if set(node.users) - set(group)])
        for group in _groups(list(graph.nodes))
    ]
    for group, outputs in reversed(groups):
        stretch = Stretch({node: node.meta["step"] for node in group}, outputs, options)

        def run_stretch(inputs: Any, weights: Any, stretch: Stretch = stretch) -> Any:
            return stretch(inputs, weights)

        with graph.inserting_before(group[-1].next):
            call = graph.call_function(run_stretch, (tuple(stretch.inputs), tuple(stretch.weights)))
            call.meta["stretch"] = stretch
            for index, output in enumerate(outputs):
                output.node.replace_all_uses_with(
                    graph.call_function(operator.getitem, (call, index)), propagate_meta=True
                )
        for node in reversed(group):
            graph.erase_node(node)
