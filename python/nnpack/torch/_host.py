"""Checks the installed PyTorch, borrows its threads, and keeps the log."""

import ctypes
import os
import re
import sys
from pathlib import Path

from nnpack import _native

OLDEST_PYTORCH = (2, 10)
IS_VERBOSE = os.environ.get("NNPACK_VERBOSE") == "1"


def log(message: str) -> None:
    print(f"nnpack: {message}", file=sys.stderr)


def cpu_library(folder: Path) -> Path:
    """PyTorch's library of CPU kernels, by any platform's name for it."""
    name = {"darwin": "libtorch_cpu.dylib", "win32": "torch_cpu.dll"}.get(sys.platform, "libtorch_cpu.so")
    # A distribution that keeps it elsewhere has loaded it already, and the loader knows it by name.
    return folder / name if (folder / name).exists() else Path(name)


def connect() -> None:
    needed = "nnpack.torch needs PyTorch {}.{} or later".format(*OLDEST_PYTORCH)
    try:
        import torch
    except ModuleNotFoundError as error:
        raise ImportError(f"{needed}, and none is installed: pip install torch") from error
    if tuple(map(int, re.findall(r"\d+", torch.__version__)[:2])) < OLDEST_PYTORCH:
        raise ImportError(f"{needed}, and this is {torch.__version__}")
    library = ctypes.CDLL(str(cpu_library(Path(torch.__file__).parent / "lib")))
    functions = (library.torch_parallel_for, library.torch_get_num_threads)
    _native.use_threads(*(ctypes.cast(function, ctypes.c_void_p).value or 0 for function in functions))
