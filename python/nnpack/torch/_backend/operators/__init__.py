"""ATen's operators in terms of the core's graph. Each takes the graph, and then the operator's own arguments."""

from nnpack.torch._backend.operators import elementwise, layers, shapes
from nnpack.torch._backend.operators.table import ELEMENTS, OPERATORS, REFUSALS

__all__ = ["ELEMENTS", "OPERATORS", "REFUSALS", "elementwise", "layers", "shapes"]
