"""Makes PyTorch's CPU convolutions run on this library. `torch.compile(backend="nnpack")` needs no import."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from nnpack import _native
from nnpack.torch import _host

_host.connect()

from nnpack.torch._hook import hook  # noqa: E402 (it needs the PyTorch that has just been checked)

__all__ = ["Counts", "counts", "disable", "enable", "enabled"]

_lock = threading.Lock()


class Counts(NamedTuple):
    """Convolutions so far, in either direction."""

    served: int
    passed: int


def enable(*, plain_sums: bool = False) -> None:
    """Serves convolutions in the whole process. With `plain_sums` they use no transform, so zeros stay exact."""
    with _lock:
        hook.install(plain_sums)


def disable() -> None:
    """Leaves PyTorch exactly as it was."""
    with _lock:
        hook.remove()


@contextmanager
def enabled(*, plain_sums: bool = False) -> Iterator[None]:
    """As `enable`, and restores what held before on leaving."""
    was_installed, had_plain_sums = hook.is_installed, hook.plain_sums
    enable(plain_sums=plain_sums)
    try:
        yield
    finally:
        if was_installed:
            enable(plain_sums=had_plain_sums)
        else:
            disable()


def counts() -> Counts:
    """The convolutions that this library has served, and those that it has passed to PyTorch's own kernel."""
    return Counts(*_native.counts())
