"""Makes each `onnxruntime.InferenceSession` for the CPU run on this library. ONNX Runtime does what we cannot."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from nnpack.onnxruntime._hook import hook

__all__ = ["Counts", "counts", "disable", "enable", "enabled"]


class Counts(NamedTuple):
    """Inference objects so far."""

    served: int
    passed: int


def enable(*, plain_sums: bool = False) -> None:
    """Serves the objects that are made from now on, in the whole process. With `plain_sums` they use no transform."""
    hook.switch.set(True, plain_sums)


def disable() -> None:
    """Leaves new objects to ONNX Runtime, once no other thread is inside `enabled`. The others stay as they are."""
    hook.switch.set(False, False)


@contextmanager
def enabled(*, plain_sums: bool = False) -> Iterator[None]:
    """As `enable`, and restores what held before on leaving."""
    with hook.switch.scope(plain_sums):
        yield


def counts() -> Counts:
    """The objects that this library has served, and those that it has passed to ONNX Runtime."""
    return Counts(hook.served, hook.passed)
