"""AOTAutograd breaks an interpolation into dozens of indexing operators, which only a code generator makes fast again.
For inference it is hidden in an operator of our own, which calls PyTorch's kernel."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.fx import GraphModule
from torch.nn import functional


def _traced(x: Tensor, *arguments: Any) -> Any:
    """PyTorch's kernel keeps its input's layout, which its traced form does not always."""
    return functional.interpolate(x, *arguments).contiguous(memory_format=torch._prims_common.suggest_memory_format(x))


_library = torch.library.Library("nnpack", "DEF")
_library.define("interpolate(Tensor x, SymInt[]? size, float[]? scale_factor, str mode, bool? align_corners) -> Tensor")
_library.impl("interpolate", functional.interpolate, "CPU")
torch.library.register_fake("nnpack::interpolate", _traced, lib=_library)
interpolate = torch.ops.nnpack.interpolate.default


def _interpolate(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Any:
    def each(value: Any) -> Any:
        return value if value is None or isinstance(value, list | tuple) else [value] * (input.dim() - 2)

    is_plain = input.is_cpu and input.dtype == torch.float32 and not recompute_scale_factor and not antialias
    has_numbers = all(isinstance(side, int | torch.SymInt) for side in each(size) or ())
    has_numbers &= all(isinstance(factor, int | float) for factor in each(scale_factor) or ())
    # Our operator has no derivatives, and under a transform `requires_grad` does not tell who wants them.
    is_transformed = torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0
    if is_plain and has_numbers and not is_transformed and not (input.requires_grad and torch.is_grad_enabled()):
        return interpolate(input, each(size), each(scale_factor), mode, align_corners)
    return functional.interpolate(input, size, scale_factor, mode, align_corners, recompute_scale_factor, antialias)


def keep_interpolations_whole(module: GraphModule) -> None:
    has_duals = any("dual" in str(node.target) for node in module.graph.nodes if node.op == "call_function")
    for node in module.graph.nodes:
        if node.target is functional.interpolate and not has_duals:
            node.target = _interpolate
    module.recompile()
