"""Joins the operators that the core knows into stretches, each of which becomes one call.

A view that PyTorch's own operators or the caller can see is made by PyTorch, so that it stays an alias.
"""

import operator
from collections.abc import Iterable
from typing import Any

from torch.fx import Graph, GraphModule, Node

from nnpack.torch._backend.options import Options
from nnpack.torch._backend.runner import Stretch
from nnpack.torch._backend.support import is_view, why_not
from nnpack.torch._host import IS_VERBOSE, log


def _writes(node: Node) -> bool:
    schema = getattr(node.target, "_schema", None)
    return node.op == "call_function" and (node.is_impure(impure_random=False) if schema is None else schema.is_mutable)


class Splitter:
    def __init__(self, graph: Graph, weights: set[Node], options: Options) -> None:
        self.options, self.places = options, {node: place for place, node in enumerate(graph.nodes)}
        self.known: set[Node] = set()
        # What each node is a view of, or else itself.
        self.roots: dict[Node, set[Node]] = {}
        for node in graph.nodes:
            reason = why_not(node) if node.op == "call_function" else ""
            # A list that PyTorch has made is taken apart there too.
            if reason is None and (node.target is not operator.getitem or node.args[0] in self.known):
                self.known.add(node)
            elif reason and IS_VERBOSE and node.target is not operator.getitem:
                log(f"{node.target} is left to PyTorch: {reason}")
            self.roots[node] = self.roots_of(node.all_input_nodes) if self.is_known_view(node) else {node}
        self.weights = weights - self.roots_of(
            input for node in graph.nodes if _writes(node) for input in node.all_input_nodes[:1]
        )
        self.new = Graph()
        self.copies: dict[Node, Node] = {}

    def is_known_view(self, node: Node) -> bool:
        return node in self.known and is_view(node)

    def roots_of(self, nodes: Iterable[Node]) -> set[Node]:
        return {root for node in nodes for root in self.roots[node]}

    def copy(self, node: Node) -> Node:
        """A view is only copied once something needs it."""
        missing, pending = set(), [node]
        while pending:
            each = pending.pop()
            if each not in self.copies and each not in missing:
                missing.add(each)
                pending += each.all_input_nodes
        for each in sorted(missing, key=self.places.__getitem__):
            self.copies[each] = self.new.node_copy(each, self.copies.__getitem__)
        return self.copies[node]

    def is_seen_outside(self, node: Node, group: set[Node]) -> bool:
        views, pending = set(), list(node.users)
        while pending:
            user = pending.pop()
            if not self.is_known_view(user):
                if user not in group:
                    return True
            elif user not in views:
                views.add(user)
                pending += user.users
        return False

    def close(self, group: set[Node]) -> None:
        members, inputs, pending = set(group), set(), [input for node in group for input in node.all_input_nodes]
        while pending:
            node = pending.pop()
            if node not in members and self.is_known_view(node):
                members.add(node)
                pending += node.all_input_nodes
            elif node not in members:
                inputs.add(node)
        seen = [node for node in group if self.is_seen_outside(node, group)]
        nodes, arguments, outputs = (sorted(each, key=self.places.__getitem__) for each in (members, inputs, seen))
        stretch = Stretch(nodes, arguments, outputs, self.weights, self.options)

        def run_stretch(*values: Any) -> Any:
            return stretch(values)

        call = self.new.call_function(run_stretch, tuple(map(self.copy, arguments)))
        call.meta["stretch"] = stretch
        for index, node in enumerate(outputs):
            self.copies[node] = self.new.call_function(operator.getitem, (call, index))
            self.copies[node].meta["val"] = node.meta["val"]

    def split(self) -> Graph:
        """A stretch ends where another operator needs one of its values, or writes to what it may read."""
        group: set[Node] = set()
        for node in self.places:
            if node in self.known:
                # An operator with several results takes along the node that picks its first.
                if not is_view(node) and node.target is not operator.getitem:
                    group |= {node, *(user for user in node.users if user.target is operator.getitem)}
                continue
            if group and (_writes(node) or node.op == "output" or group & self.roots_of(node.all_input_nodes)):
                self.close(group)
                group = set()
            self.copy(node)
        return self.new


def join_stretches(module: GraphModule, weights: set[Node], options: Options) -> None:
    module.graph = Splitter(module.graph, weights, options).split()
