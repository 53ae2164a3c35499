"""Switches on the hook of each library that is installed, here and in the workers that `multiprocessing` spawns."""

import multiprocessing
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec

HOOKED_LIBRARIES = ("torch", "onnxruntime")


class _Enabler:
    """Unpickling it enables the hooks."""

    def __reduce__(self) -> tuple[Callable[[], "_Enabler"], tuple[()]]:
        return enable_here_and_in_workers, ()


def installed_libraries() -> list[str]:
    return [library for library in HOOKED_LIBRARIES if find_spec(library)]


def enable_here_and_in_workers() -> _Enabler:
    for library in installed_libraries():
        import_module(f"nnpack.{library}").enable()
    # Each new process object copies this configuration, and takes it to its worker in a pickle.
    enabler = multiprocessing.current_process()._config["nnpack"] = _Enabler()  # type: ignore[attr-defined]
    return enabler
