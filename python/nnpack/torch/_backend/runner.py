"""Runs a stretch of steps as one native program, which it builds again whenever the weights have changed."""

import weakref
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor
from torch.fx import Node

from nnpack import _native
from nnpack.torch._backend.steps import Step, shape_of
from nnpack.torch._backend.watch import Watch
from nnpack.torch._backend.weights import kernel_and_bias, scale_and_shift
from nnpack.torch._hook import hook
from nnpack.torch._host import IS_VERBOSE, log
from nnpack.torch._layout import dense_copy, dense_strides, is_dense
from nnpack.torch._plan import Filter

MAX_PLACEMENTS = 64


class Output(NamedTuple):
    node: Node
    is_last: bool


class Placed(NamedTuple):
    placement: _native.Placement
    # The inputs that must be copied first.
    copies: list[bool]
    # The shape and the strides of each output.
    layouts: list[tuple[list[int], tuple[int, ...]]]


class Prepared(NamedTuple):
    program: _native.Program
    # `None` for weights that do not count their changes, which are then prepared for each call.
    watch: Watch | None
    plain_sums: bool
    # The inputs that the program itself transposes.
    takes_planar: list[bool]
    # By the inputs' shapes and strides.
    placements: dict[Any, Placed]


def _add_step(
    builder: _native.ProgramBuilder, step: Step, inputs: list[int], values: Mapping[Node, Tensor], channels: Any
) -> int:
    match step.kind:
        case "convolve":
            kernel, bias = kernel_and_bias(step, values)
            filter = Filter(kernel.shape, step.options, hook.plain_sums)
            biases = None if bias is None else bias.tolist()
            return builder.convolve(inputs, filter, (kernel.data_ptr(), kernel.numel()), biases, step.then)
        case "scale_and_shift" if step.norm:
            scale, shift = scale_and_shift(step.norm, values)
            return builder.scale_and_shift(inputs, scale.tolist(), shift.tolist(), step.then)
        case "scale_and_shift":
            return builder.scale_and_shift(
                inputs, [step.options[0]] * channels, [step.options[1]] * channels, step.then
            )
        case "apply" | "add":
            return int(getattr(builder, step.kind)(inputs, step.then))
        case "pool" | "mean":
            return int(getattr(builder, step.kind)(inputs, step.options))
    return int(getattr(builder, step.kind)(inputs))


class Stretch:
    def __init__(self, steps: dict[Node, Step], outputs: list[Output]) -> None:
        self.steps, self.outputs = steps, outputs
        self.inputs = list(dict.fromkeys(node for step in steps.values() for node in step.inputs if node not in steps))
        self.weights = list(dict.fromkeys(node for step in steps.values() for node in step.weights))
        self._channels = {node: shape_of(node)[1] for node in steps}
        # Models of one class share their compiled graph, so each is known by its first weight.
        self._prepared: dict[int, Prepared] = {}

    def _prepare(self, inputs: Sequence[Tensor], weights: Sequence[Tensor]) -> Prepared:
        watch = None if any(weight.is_inference() for weight in weights) else Watch(weights)
        builder = _native.ProgramBuilder([x.shape for x in inputs])
        takes_planar = [not is_dense(x, is_last=True) for x in inputs]
        numbers = {
            node: builder.transpose([index], True) if takes_planar[index] else index
            for index, node in enumerate(self.inputs)
        }
        values = {node: weight.detach() for node, weight in zip(self.weights, weights, strict=True)}
        for node, step in self.steps.items():
            numbers[node] = _add_step(
                builder, step, [numbers[value] for value in step.inputs], values, self._channels[node]
            )
        results = [
            numbers[output.node] if output.is_last else builder.transpose([numbers[output.node]], False)
            for output in self.outputs
        ]
        return Prepared(builder.finish(results), watch, hook.plain_sums, takes_planar, {})

    def _current(self, inputs: Sequence[Tensor], weights: Sequence[Tensor]) -> Prepared:
        key = id(weights[0]) if weights else 0
        old = self._prepared.get(key)
        if old and old.plain_sums == hook.plain_sums and old.watch and old.watch.is_current(weights):
            return old
        if weights and not old:
            weakref.finalize(weights[0], _forget, weakref.ref(self), key)
        new = self._prepared[key] = self._prepare(inputs, weights)
        return new

    def __call__(self, inputs: Sequence[Tensor], weights: Sequence[Tensor]) -> list[Tensor]:
        program, _, _, takes_planar, placements = self._current(inputs, weights)
        signature = tuple([(x.shape, x.stride()) for x in inputs])
        found = placements.get(signature)
        if found is None:
            if len(placements) >= MAX_PLACEMENTS:
                placements.clear()
            gapped = [not is_dense(x, not is_planar) for x, is_planar in zip(inputs, takes_planar, strict=True)]
            placement = program.place([x.shape for x in inputs])
            shapes = zip(placement.output_shapes, self.outputs, strict=True)
            layouts = [(shape, dense_strides(shape, output.is_last)) for shape, output in shapes]
            found = placements[signature] = Placed(placement, gapped, layouts)
        placement, copies, layouts = found
        inputs = [
            dense_copy(x, not is_planar) if is_copied or x.is_neg() or x.data_ptr() % x.element_size() else x
            for x, is_planar, is_copied in zip(inputs, takes_planar, copies, strict=True)
        ]
        results = [inputs[0].new_empty_strided(*layout) for layout in layouts]
        program.run(placement, [x.data_ptr() for x in inputs], [result.data_ptr() for result in results])
        if IS_VERBOSE:
            log(f"stretch of {len(self.steps)} steps, inputs={[list(x.shape) for x in inputs]} served")
        return results


def _forget(stretch: "weakref.ref[Stretch]", key: int) -> None:
    if alive := stretch():
        alive._prepared.pop(key, None)
