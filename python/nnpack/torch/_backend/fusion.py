"""Passes that make one step of two. Each takes a value only from its sole user."""

from collections.abc import Iterator
from dataclasses import replace

from torch.fx import Graph, Node

from nnpack.torch._backend.steps import Function, Step, become, step_of


def _pairs(graph: Graph, kind: str) -> Iterator[tuple[Node, Step, Node, Step]]:
    """Each step of this kind with each step that feeds it and nothing else, and that ends in no function yet."""
    for node in list(graph.nodes):
        outer = step_of(node)
        for source in sorted(set(outer.inputs), reverse=True) if outer and outer.kind == kind else ():
            inner = step_of(source)
            is_sole_use = len(source.users) == 1 and outer and outer.inputs.count(source) == 1
            if outer and inner and is_sole_use and inner.then == Function() and step_of(node) is outer:
                yield node, outer, source, inner


def fold_norms(graph: Graph) -> None:
    """A norm after a convolution becomes part of its weights."""
    for node, outer, _, inner in _pairs(graph, "scale_and_shift"):
        if outer.norm and inner.kind == "convolve" and not inner.norm and len(inner.inputs) == 1:
            become(node, replace(inner, norm=outer.norm, then=outer.then))


def fuse_residuals(graph: Graph) -> None:
    """A sum with a convolution's result becomes its residual."""
    for node, outer, source, inner in _pairs(graph, "add"):
        if inner.kind == "convolve" and len(inner.inputs) == 1:
            residual = next(term for term in outer.inputs if term is not source)
            become(node, replace(inner, inputs=(*inner.inputs, residual), then=outer.then))


def fuse_functions(graph: Graph) -> None:
    """A function runs as the end of the step before it."""
    for node, outer, _, inner in _pairs(graph, "apply"):
        if inner.kind in ("convolve", "scale_and_shift", "add", "apply"):
            become(node, replace(inner, then=outer.then))


PASSES = (fold_norms, fuse_residuals, fuse_functions)
