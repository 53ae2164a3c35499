"""Makes PyTorch's CPU convolutions run on this library. `torch.compile(backend="nnpack")` needs no import."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from nnpack import _native
from nnpack.torch import _host

_host.connect()

from nnpack.torch._hook import hook  # noqa: E402 (it needs the PyTorch that has just been checked)

__all__ = ["Counts", "counts", "disable", "enable", "enabled"]


class Counts(NamedTuple):
    """Convolutions so far, in either direction."""

    served: int
    passed: int


def enable(*, plain_sums: bool = False) -> None:
    """Serves convolutions in the whole process. With `plain_sums` they use no transform, and round ten times less."""
    hook.switch.set(True, plain_sums)


def disable() -> None:
    """Lets PyTorch's own kernels serve again, once no other thread is inside `enabled`."""
    hook.switch.set(False, False)


@contextmanager
def enabled(*, plain_sums: bool = False) -> Iterator[None]:
    """As `enable`, and restores what held before on leaving."""
    with hook.switch.scope(plain_sums):
        yield


def counts() -> Counts:
    """The convolutions that this library has served, and those that it has passed to PyTorch's own kernel."""
    return Counts(*_native.counts())
