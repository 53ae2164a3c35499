"""Fast CPU convolutions. `nnpack.torch` gives them to PyTorch."""

from nnpack._native import VERSION as __version__
from nnpack._native import isa

__all__ = ["__version__", "isa"]
