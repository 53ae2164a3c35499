"""The table of operators, and what their translations share."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch

from nnpack._native import Element, Graph, Value

Translation = TypeVar("Translation", bound=Callable[..., Any])
Operand = Value | float

ELEMENTS = {
    torch.float32: Element.Float32,
    torch.int64: Element.Int64,
    torch.int32: Element.Int32,
    torch.bool: Element.Bool,
}
# A tuple that one gives holds only the operator's first result.
OPERATORS: dict[Any, Callable[..., Any]] = {}
# What a translation raises for arguments that it does not take.
REFUSALS = (NotImplementedError, ValueError, TypeError, LookupError, ArithmeticError, AttributeError, MemoryError)


def translates(names: str) -> Callable[[Translation], Translation]:
    """For these operators, as in `add.Tensor`. The overload `default` goes without saying."""

    def register(translation: Translation) -> Translation:
        for name in names.split():
            packet, _, overload = name.partition(".")
            OPERATORS[getattr(getattr(torch.ops.aten, packet), overload or "default")] = translation
        return translation

    return register


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise NotImplementedError(otherwise)


def axis_of(x: Value, dim: int) -> int:
    return range(len(x.shape))[dim]


def converted(graph: Graph, operand: Operand, element: Element) -> Value:
    if isinstance(operand, Value):
        return operand if operand.element == element else graph.cast(operand, element)
    if element == Element.Float32:
        return graph.scalar(operand)
    require(element != Element.Int32 or -(2**31) <= operand < 2**31, "a number does not fit its type")
    return graph.filled(element, [], bool(operand) if element == Element.Bool else int(operand))


def promoted(graph: Graph, operands: Sequence[Operand], least: Element = Element.Bool) -> list[Value]:
    """In their common type. Where PyTorch's rules give another, the trial translation notices."""
    elements = {each.element for each in operands if isinstance(each, Value)} | {least}
    # A tensor without axes does not widen one of its own kind that has some.
    with_axes = {each.element for each in operands if isinstance(each, Value) and each.shape}
    if Element.Int32 in with_axes and Element.Int64 not in with_axes:
        elements.discard(Element.Int64)
    if any(isinstance(each, float) for each in operands):
        elements.add(Element.Float32)
    if Element.Int32 not in elements and any(type(each) is int for each in operands):
        elements.add(Element.Int64)
    common = next(each for each in (Element.Float32, Element.Int64, Element.Int32, Element.Bool) if each in elements)
    return [converted(graph, operand, common) for operand in operands]
