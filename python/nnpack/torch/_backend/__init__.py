"""The `torch.compile` backend.

AOTAutograd turns Dynamo's graph into ATen operators without in-place writes, so a value's users are all that can
see it. For inference each stretch of known operators is said to the core's graph, and becomes one native call.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from functorch.compile import make_boxed_func
from torch._dynamo.backends.common import aot_autograd
from torch.fx import GraphModule

from nnpack.torch._backend.indexing import follow_the_order_of_indices
from nnpack.torch._backend.interpolation import keep_interpolations_whole
from nnpack.torch._backend.norms import give_norms_dense_inputs
from nnpack.torch._backend.options import Options, read_options
from nnpack.torch._backend.stretches import join_stretches
from nnpack.torch._backend.support import is_plain_tensor
from nnpack.torch._hook import hook

aten = torch.ops.aten


def serve_convolutions(module: GraphModule, options: Options) -> None:
    """Gives the convolutions that are left to the hook's kernels, whether or not it is installed."""

    def convolution(*arguments: Any) -> Any:
        return hook.convolution(options.plain_sums, *arguments)

    def convolution_backward(*arguments: Any) -> Any:
        return hook.convolution_backward(options.plain_sums, *arguments)

    kernels: dict[Any, Any] = {
        aten.convolution.default: convolution,
        aten.convolution_backward.default: convolution_backward,
    }
    for node in module.graph.nodes:
        if node.target in kernels and not node.kwargs:
            tensors = [input for input in node.all_input_nodes if isinstance(input.meta.get("val"), torch.Tensor)]
            if all(is_plain_tensor(tensor.meta["val"]) for tensor in tensors):
                node.target = kernels[node.target]


def _compile_for_gradients(options: Options, module: GraphModule, _examples: Sequence[Any]) -> Callable[..., Any]:
    serve_convolutions(module, options)
    module.recompile()
    return make_boxed_func(module.forward)  # type: ignore[no-any-return]


def _compile_for_inference(options: Options, module: GraphModule, examples: Sequence[Any]) -> Callable[..., Any]:
    placeholders = module.graph.find_nodes(op="placeholder")
    metadata = torch._guards.TracingContext.get().fw_metadata
    # Parameters and buffers are the inputs that are expected to stay as they are.
    weights = {placeholders[index] for index in (metadata.static_input_indices if metadata else ())}
    join_stretches(module, weights, options)
    return _compile_for_gradients(options, module, examples)


def compile_graph(
    module: GraphModule, examples: Sequence[Any], options: Mapping[str, Any] | None = None, **_mode_and_name: Any
) -> Callable[..., Any]:
    """The entry point that `torch.compile(backend="nnpack")` finds."""
    known = read_options(options or {})
    keep_interpolations_whole(module)
    give_norms_dense_inputs(module)
    follow_the_order_of_indices(module)
    backend = aot_autograd(
        fw_compiler=partial(_compile_for_gradients, known),
        bw_compiler=partial(_compile_for_gradients, known),
        inference_compiler=partial(_compile_for_inference, known),
        keep_inference_input_mutations=True,
    )
    return backend(module, examples)
