"""Runs a stretch as one native program, which it builds for each shape of its inputs.

By default a program reads the weights where they lie, in each run, so nothing is kept that could go stale. With
`freezing` it prepares them, and all programs for the same weights share that.
"""

import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.node import map_arg

from nnpack import _native
from nnpack.torch._backend.operators import ELEMENTS, OPERATORS, REFUSALS
from nnpack.torch._backend.options import Options
from nnpack.torch._backend.support import axis_order, is_symbol
from nnpack.torch._hook import hook
from nnpack.torch._host import IS_VERBOSE, log
from nnpack.torch._layout import is_lazy, strides_in

MAX_PLANS = 64


class Plan(NamedTuple):
    program: _native.Program
    # The shape, the strides and the type of each output.
    layouts: list[tuple[list[int], list[int], torch.dtype]]


class Prepared:
    """What belongs to one set of weights. It holds no tensor, because `swap_tensors` refuses one that is held."""

    def __init__(self, weights: Sequence[Tensor], on_death: Callable[[Any], object]) -> None:
        self._storages = [weakref.ref(weight.untyped_storage(), on_death) for weight in weights]
        self.store = _native.Store()
        # By the shapes and the strides of the inputs. `None` leaves those to PyTorch.
        self.plans: dict[Any, Plan | None] = {}


class Stretch:
    def __init__(
        self, nodes: list[Node], inputs: list[Node], outputs: list[Node], weights: set[Node], options: Options
    ) -> None:
        self.nodes, self.inputs, self.outputs, self.options = nodes, inputs, outputs, options
        self._orders = [axis_order(node.meta["val"]) for node in outputs]
        self._tensors = [index for index, node in enumerate(inputs) if not is_symbol(node)]
        self._symbols = [index for index, node in enumerate(inputs) if is_symbol(node)]
        # Dynamo guards the shapes and the strides of these.
        fixed = [index for index in self._tensors if inputs[index] in weights and _is_static(inputs[index].meta["val"])]
        self._varying = sorted(set(self._tensors) - set(fixed))
        self._frozen = fixed if options.freezing else []
        # Models of one class share their compiled graph, so each is known by its weights' addresses.
        self._prepared: dict[tuple[int, ...], Prepared] = {}

    def _interpret(self, values: Sequence[Any], call: Callable[..., Any]) -> list[Any]:
        known = dict(zip(self.inputs, values, strict=True))
        for node in self.nodes:
            arguments, keywords = map_arg((node.args, node.kwargs), known.__getitem__)
            known[node] = call(node.target, *arguments, **keywords)
        return [known[node] for node in self.outputs]

    def _plan(self, inputs: Sequence[Any], store: _native.Store, plain_sums: bool) -> Plan | None:
        graph, frozen = _native.Graph(plain_sums, self.options.reduced_precision and not plain_sums), set(self._frozen)

        def translate(target: Any, *arguments: Any, **keywords: Any) -> Any:
            return OPERATORS[target](graph, *arguments, **keywords) if target in OPERATORS else target(*arguments)

        try:
            values, layouts = list(inputs), []
            for index in self._tensors:
                x = inputs[index]
                if x.is_neg():
                    raise NotImplementedError("a weight is a negated view")
                values[index] = graph.input(
                    ELEMENTS[x.dtype], x.shape, x.stride(), x.data_ptr() if index in frozen else None
                )
            for value, order, node in zip(self._interpret(values, translate), self._orders, self.outputs, strict=True):
                layouts.append((value.shape, strides_in(value.shape, order), node.meta["val"].dtype))
                graph.output(value, layouts[-1][1])
            return Plan(graph.compile(store), layouts)
        except REFUSALS as error:
            if IS_VERBOSE:
                log(f"a stretch is left to PyTorch for these shapes: {error}")
            return None

    def _in_pytorch(self, inputs: Sequence[Any]) -> list[Tensor]:
        """It raises PyTorch's own errors too."""
        return self._interpret(inputs, lambda target, *arguments, **keywords: target(*arguments, **keywords))

    def _prepared_for(self, inputs: Sequence[Any]) -> Prepared:
        key = tuple([inputs[index].data_ptr() for index in self._frozen])
        found = self._prepared.get(key)
        if found is None:
            weights = [inputs[index] for index in self._frozen]
            found = self._prepared[key] = Prepared(weights, lambda _: self._prepared.pop(key, None))
        return found

    def __call__(self, arguments: Sequence[Any]) -> list[Tensor]:
        inputs = list(arguments)
        signature: list[Any] = [self.options.plain_sums or hook.switch.plain_sums()]
        for index in self._varying:
            x = inputs[index]
            x = inputs[index] = torch.empty_like(x).copy_(x) if is_lazy(x) else x
            signature += (x.shape, x.stride())
        key, prepared = (*signature, *[inputs[index] for index in self._symbols]), self._prepared_for(inputs)
        try:
            plan = prepared.plans[key]
        except KeyError:
            if len(prepared.plans) >= MAX_PLANS:
                prepared.plans.clear()
            plan = prepared.plans[key] = self._plan(inputs, prepared.store, signature[0])
        if plan is None:
            return self._in_pytorch(inputs)
        results = [
            torch.empty_strided(shape, strides, dtype=dtype, device="cpu") for shape, strides, dtype in plan.layouts
        ]
        try:
            plan.program.run(
                [inputs[index].data_ptr() for index in self._tensors], [each.data_ptr() for each in results]
            )
        except ValueError:
            return self._in_pytorch(inputs)
        return results


def _is_static(tensor: Tensor) -> bool:
    return all(type(number) is int for number in (*tensor.shape, *tensor.stride()))
