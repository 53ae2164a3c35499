"""A traced batch norm keeps its input's strides, while PyTorch's kernel writes one of the two dense layouts."""

from typing import Any

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format
from torch.fx import GraphModule
from torch.nn import functional

from nnpack.torch._layout import dense_layout, dense_strides


def _dense(x: Tensor) -> Any:
    """With PyTorch's own strides for the axes of one element too, because later operators choose by them."""
    layout = dense_layout(x)
    is_last = layout == "last" or (not layout and suggest_memory_format(x) != torch.contiguous_format)
    strides = dense_strides(x.shape, is_last)
    return x if x.stride() == strides or not x.is_cpu else x.new_empty_strided(x.shape, strides).copy_(x)


def give_norms_dense_inputs(module: GraphModule) -> None:
    for node in module.graph.nodes:
        if node.target in (functional.batch_norm, torch.batch_norm) and node.args:
            with module.graph.inserting_before(node):
                node.update_arg(0, module.graph.call_function(_dense, node.args[:1]))
    module.recompile()
