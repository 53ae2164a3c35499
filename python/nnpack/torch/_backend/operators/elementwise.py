"""Arithmetic, comparisons, functions and casts."""

import math
from functools import partial
from typing import Any

import torch

from nnpack._native import Element, Graph, Operation, Value
from nnpack.torch._backend.operators.table import ELEMENTS, Operand, converted, promoted, require, translates


def apply(operation: Operation, graph: Graph, *operands: Operand) -> Value:
    return graph.apply(operation, promoted(graph, operands))


def in_floats(operation: Operation, graph: Graph, *operands: Operand) -> Value:
    return graph.apply(operation, promoted(graph, operands, Element.Float32))


def mirrored(operation: Operation, graph: Graph, a: Operand, b: Operand) -> Value:
    return apply(operation, graph, b, a)


def logical(operation: Operation, graph: Graph, *operands: Value) -> Value:
    return graph.apply(operation, [converted(graph, operand, Element.Bool) for operand in operands])


def bitwise(operation: Operation, graph: Graph, *operands: Value) -> Value:
    require(all(operand.element == Element.Bool for operand in operands), "its operands are integers")
    return graph.apply(operation, operands)


for names, form, operation in [
    ("abs", apply, Operation.Abs),
    ("mul.Tensor mul.Scalar", apply, Operation.Mul),
    ("maximum", apply, Operation.Max),
    ("minimum", apply, Operation.Min),
    ("fmod.Tensor fmod.Scalar", apply, Operation.Remainder),
    ("remainder.Tensor remainder.Scalar", apply, Operation.Modulo),
    ("eq.Tensor eq.Scalar", apply, Operation.Equal),
    ("gt.Tensor gt.Scalar", apply, Operation.Greater),
    ("ge.Tensor ge.Scalar", apply, Operation.GreaterOrEqual),
    ("lt.Tensor lt.Scalar", mirrored, Operation.Greater),
    ("le.Tensor le.Scalar", mirrored, Operation.GreaterOrEqual),
    ("logical_and", logical, Operation.Min),
    ("logical_or", logical, Operation.Max),
    ("bitwise_and.Tensor", bitwise, Operation.Min),
    ("bitwise_or.Tensor", bitwise, Operation.Max),
    ("div.Tensor div.Scalar", in_floats, Operation.Div),
    ("_prelu_kernel", in_floats, Operation.Prelu),
    ("atan", in_floats, Operation.Atan),
    ("cos", in_floats, Operation.Cos),
    ("erf", in_floats, Operation.Erf),
    ("exp", in_floats, Operation.Exp),
    ("expm1", in_floats, Operation.ExpMinusOne),
    ("floor", in_floats, Operation.Floor),
    ("hardswish", in_floats, Operation.Hardswish),
    ("log", in_floats, Operation.Log),
    ("round", in_floats, Operation.Round),
    ("sigmoid", in_floats, Operation.Sigmoid),
    ("silu", in_floats, Operation.Silu),
    ("sin", in_floats, Operation.Sin),
    ("sqrt", in_floats, Operation.Sqrt),
    ("tanh", in_floats, Operation.Tanh),
]:
    translates(names)(partial(form, operation))  # type: ignore[arg-type, operator, misc]


def scaled(graph: Graph, x: Operand, factor: float) -> Operand:
    return x if factor == 1 else apply(Operation.Mul, graph, x, factor)


@translates("add.Tensor add.Scalar")
def add(graph: Graph, a: Operand, b: Operand, alpha: float = 1) -> Value:
    return apply(Operation.Add, graph, a, scaled(graph, b, alpha))


@translates("sub.Tensor sub.Scalar")
def subtract(graph: Graph, a: Operand, b: Operand, alpha: float = 1) -> Value:
    return apply(Operation.Sub, graph, a, scaled(graph, b, alpha))


@translates("rsub.Tensor rsub.Scalar")
def subtract_from(graph: Graph, a: Operand, b: Operand, alpha: float = 1) -> Value:
    return subtract(graph, b, a, alpha)


@translates("neg")
def negate(graph: Graph, x: Value) -> Value:
    return apply(Operation.Mul, graph, x, -1)


@translates("reciprocal")
def reciprocal(graph: Graph, x: Value) -> Value:
    return in_floats(Operation.Div, graph, 1, x)


@translates("rsqrt")
def inverse_root(graph: Graph, x: Value) -> Value:
    return reciprocal(graph, in_floats(Operation.Sqrt, graph, x))


@translates("pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar")
def power(graph: Graph, base: Operand, exponent: Operand) -> Value:
    return graph.power(*promoted(graph, [base, exponent], Element.Float32))


@translates("ne.Tensor ne.Scalar")
def differs(graph: Graph, a: Operand, b: Operand) -> Value:
    return graph.negation(apply(Operation.Equal, graph, a, b))


@translates("isnan")
def is_nan(graph: Graph, x: Value) -> Value:
    return differs(graph, x, x)


@translates("logical_not bitwise_not")
def negation(graph: Graph, x: Value) -> Value:
    return graph.negation(x)


@translates("where.self")
def where(graph: Graph, condition: Value, a: Operand, b: Operand) -> Value:
    return graph.apply(Operation.Where, [condition, *promoted(graph, [a, b])])


@translates("masked_fill.Scalar masked_fill.Tensor")
def masked_fill(graph: Graph, x: Value, mask: Value, value: Operand) -> Value:
    return where(graph, mask, converted(graph, value, x.element), x)


def triangle(bound: Operation, graph: Graph, x: Value, diagonal: int = 0) -> Value:
    rows, columns = (graph.range(Element.Int64, 0, 1, count) for count in x.shape[-2:])
    distances = apply(Operation.Sub, graph, columns, graph.reshape(rows, [x.shape[-2], 1]))
    is_kept = apply(Operation.Equal, graph, distances, apply(bound, graph, distances, diagonal))
    return where(graph, is_kept, x, converted(graph, 0, x.element))


translates("triu")(partial(triangle, Operation.Max))
translates("tril")(partial(triangle, Operation.Min))


@translates("relu")
def relu(graph: Graph, x: Value) -> Value:
    return graph.relu(x, 0)


@translates("leaky_relu")
def leaky_relu(graph: Graph, x: Value, negative_slope: float = 0.01) -> Value:
    return graph.relu(x, negative_slope)


@translates("clamp clamp_min")
def clamp(graph: Graph, x: Value, min: float | None = None, max: float | None = None) -> Value:
    return graph.clamp(x, -math.inf if min is None else min, math.inf if max is None else max)


@translates("clamp_max")
def clamp_above(graph: Graph, x: Value, max: float) -> Value:
    return clamp(graph, x, None, max)


@translates("hardtanh")
def hard_tanh(graph: Graph, x: Value, min_val: float = -1, max_val: float = 1) -> Value:
    return graph.clamp(x, min_val, max_val)


@translates("hardsigmoid")
def hard_sigmoid(graph: Graph, x: Value) -> Value:
    return graph.hard_sigmoid(x, 1 / 6, 0.5)


@translates("gelu")
def gelu(graph: Graph, x: Value, approximate: str = "none") -> Value:
    return graph.apply({"none": Operation.Gelu, "tanh": Operation.GeluByTanh}[approximate], [x])


@translates("elu")
def elu(graph: Graph, x: Value, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Operand:
    require(input_scale == 1, "it scales its input")
    return scaled(graph, graph.elu(x, alpha), scale)


@translates("softplus")
def softplus(graph: Graph, x: Value, beta: float = 1, threshold: float = 20) -> Operand:
    steep = scaled(graph, x, beta)
    curve = scaled(graph, in_floats(Operation.Softplus, graph, steep), 1 / beta)
    return where(graph, apply(Operation.Greater, graph, steep, threshold), x, curve)


@translates("mish")
def mish(graph: Graph, x: Value) -> Value:
    return apply(Operation.Mul, graph, x, graph.apply(Operation.Tanh, [graph.apply(Operation.Softplus, [x])]))


@translates("_to_copy clone lift_fresh_copy")
def copy(graph: Graph, x: Value, dtype: torch.dtype | None = None, **placement: Any) -> Value:
    require(not placement.get("pin_memory"), "it pins memory")
    return x if dtype is None else graph.cast(x, ELEMENTS[dtype])


@translates("copy")
def overwrite(graph: Graph, old: Value, new: Value, non_blocking: bool = False) -> Value:
    return graph.expand(graph.cast(new, old.element), old.shape)
