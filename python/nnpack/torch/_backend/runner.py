"""Runs a stretch of steps as one native program, which it builds again whenever the weights have changed."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Node

from nnpack import _native
from nnpack.torch._backend.options import Options
from nnpack.torch._backend.steps import Step, shape_of
from nnpack.torch._backend.watch import Watch
from nnpack.torch._backend.weights import kernel_and_bias, scale_and_shift
from nnpack.torch._hook import hook
from nnpack.torch._host import IS_VERBOSE, log
from nnpack.torch._layout import dense_copy, dense_strides, is_dense, is_readable, resolved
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
    watch: Watch
    plain_sums: bool
    # The inputs that the program itself transposes.
    takes_planar: list[bool]
    # By the inputs' shapes and strides.
    placements: dict[Any, Placed]


def _add_step(
    builder: _native.ProgramBuilder,
    step: Step,
    inputs: list[int],
    values: Mapping[Node, Tensor],
    channels: Any,
    plain_sums: bool,
) -> int:
    match step.kind:
        case "convolve":
            kernel, bias = kernel_and_bias(step, values)
            filter = Filter(kernel.shape, step.options, plain_sums)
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
    def __init__(self, steps: dict[Node, Step], outputs: list[Output], options: Options) -> None:
        self.steps, self.outputs, self.options = steps, outputs, options
        self.inputs = list(dict.fromkeys(node for step in steps.values() for node in step.inputs if node not in steps))
        self.weights = list(dict.fromkeys(node for step in steps.values() for node in step.weights))
        self._channels = {node: shape_of(node)[1] for node in steps}
        # Models of one class share their compiled graph, so each is known by its weights' addresses.
        self._prepared: dict[tuple[int, ...], Prepared] = {}

    def _prepare(self, inputs: Sequence[Tensor], weights: Sequence[Tensor], watch: Watch, plain_sums: bool) -> Prepared:
        builder = _native.ProgramBuilder([x.shape for x in inputs])
        takes_planar = [not is_dense(x, is_last=True) for x in inputs]
        numbers = {
            node: builder.transpose([index], True) if takes_planar[index] else index
            for index, node in enumerate(self.inputs)
        }
        values = {node: resolved(weight.detach()) for node, weight in zip(self.weights, weights, strict=True)}
        for node, step in self.steps.items():
            numbers[node] = _add_step(
                builder, step, [numbers[value] for value in step.inputs], values, self._channels[node], plain_sums
            )
        results = [
            numbers[output.node] if output.is_last else builder.transpose([numbers[output.node]], False)
            for output in self.outputs
        ]
        return Prepared(builder.finish(results), watch, plain_sums, takes_planar, {})

    def _current(self, inputs: Sequence[Tensor], weights: Sequence[Tensor]) -> Prepared:
        key, plain_sums = tuple(map(Tensor.data_ptr, weights)), self.options.plain_sums or hook.switch.plain_sums()
        old = self._prepared.get(key)
        if old and old.plain_sums == plain_sums and (self.options.freezing or old.watch.is_current(key)):
            return old
        watch = Watch(weights, lambda _: self._prepared.pop(key, None))
        with torch.inference_mode():
            new = self._prepared[key] = self._prepare(inputs, weights, watch, plain_sums)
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
            dense_copy(x, not is_planar) if is_copied or not is_readable(x) else x
            for x, is_planar, is_copied in zip(inputs, takes_planar, copies, strict=True)
        ]
        results = [inputs[0].new_empty_strided(*layout) for layout in layouts]
        program.run(placement, [x.data_ptr() for x in inputs], [result.data_ptr() for result in results])
        if IS_VERBOSE:
            log(f"stretch of {len(self.steps)} steps, inputs={[list(x.shape) for x in inputs]} served")
        return results
