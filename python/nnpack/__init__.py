"""Fast CPU inference. `Model` runs an ONNX file, and `nnpack.torch` and `nnpack.onnxruntime` are hooks for those."""

from nnpack._model import Model, TensorInfo
from nnpack._native import VERSION as __version__
from nnpack._native import isa

__all__ = ["Model", "TensorInfo", "__version__", "isa"]
