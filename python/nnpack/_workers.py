"""Carries the hook into the workers that `multiprocessing` spawns. Forked ones inherit it."""

import multiprocessing
from collections.abc import Callable

import nnpack.torch


class _Enabler:
    """Unpickling it enables the hook."""

    def __reduce__(self) -> tuple[Callable[[], "_Enabler"], tuple[()]]:
        return enable_here_and_in_workers, ()


def enable_here_and_in_workers() -> _Enabler:
    nnpack.torch.enable()
    # Each new process object copies this configuration, and takes it to its worker in a pickle.
    enabler = multiprocessing.current_process()._config["nnpack"] = _Enabler()  # type: ignore[attr-defined]
    return enabler
