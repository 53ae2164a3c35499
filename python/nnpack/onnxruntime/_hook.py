"""Changes the class itself, so that subclasses and names that were imported earlier are served too.

A served object holds no model of ONNX Runtime's. Its own `run` and getters hide the class's. Any other method finds an
attribute missing, and gets it from a twin that ONNX Runtime loads only then.
"""

import functools
import os
import sys
import threading
from typing import Any

import onnxruntime

from nnpack._model import Model
from nnpack._switch import Switch
from nnpack.onnxruntime._served import Served

IS_VERBOSE = os.environ.get("NNPACK_VERBOSE") == "1"
# Azure's provider only runs operators of its own, which we refuse.
PROVIDERS_ON_THE_CPU = {"CPUExecutionProvider", "AzureExecutionProvider"}
SERVED_METHODS = ("run", "get_inputs", "get_outputs", "get_providers", "get_modelmeta")
# The attribute in which a served object keeps its `Served`.
SERVED = "_nnpack"


class Hook:
    def __init__(self) -> None:
        self.switch = Switch(self)
        self.served = self.passed = 0
        self._lock = threading.Lock()
        self._original = onnxruntime.InferenceSession.__init__

    def install(self) -> None:
        if onnxruntime.InferenceSession.__init__ is not self._original:
            return

        @functools.wraps(self._original)
        def initialise(target: Any, *arguments: Any, **options: Any) -> None:
            def make_theirs(other: Any) -> None:
                self._original(other, *arguments, **options)

            model = self._model_or_none(arguments, options) if self.switch.is_on else None
            if model is None:
                return make_theirs(target)
            served = Served(model, make_theirs)
            setattr(target, SERVED, served)
            for name in SERVED_METHODS:
                # A subclass's own method must still be called.
                if getattr(type(target), name) is getattr(onnxruntime.InferenceSession, name):
                    setattr(target, name, getattr(served, name))

        onnxruntime.InferenceSession.__init__ = initialise
        onnxruntime.InferenceSession.__getattr__ = _missing_attribute

    def remove_if_safe(self) -> None:
        """It stays, because served objects may still need it. While the switch is off it does nothing."""

    def _model_or_none(self, arguments: tuple[Any, ...], options: dict[str, Any]) -> Model | None:
        model = None
        try:
            model = self._load(*arguments, **options)
            outcome = "served"
        except (NotImplementedError, ValueError, TypeError, OSError, MemoryError) as reason:
            outcome = f"passed to ONNX Runtime: {reason}"
        with self._lock:
            self.served += model is not None
            self.passed += model is None
        if IS_VERBOSE:
            print(f"nnpack: a model is {outcome}", file=sys.stderr)
        return model

    def _load(
        self,
        path_or_bytes: Any,
        sess_options: Any = None,
        providers: Any = None,
        provider_options: Any = None,
        **_: Any,
    ) -> Model:
        names = {each if isinstance(each, str) else each[0] for each in providers or ()}
        if others := names - PROVIDERS_ON_THE_CPU:
            raise NotImplementedError(f"it is meant for {', '.join(sorted(others))}")
        if sess_options and (sess_options.optimized_model_filepath or sess_options.enable_profiling):
            raise NotImplementedError("ONNX Runtime is to write a file about it")
        threads = sess_options.intra_op_num_threads if sess_options else 0
        return Model(path_or_bytes, threads if threads > 0 else None, self.switch.plain_sums())


def _missing_attribute(target: Any, name: str) -> Any:
    """ONNX Runtime's methods keep their state in attributes with one underscore."""
    served = vars(target).get(SERVED)
    if served is None or name.startswith("__") or not name.startswith("_"):
        raise AttributeError(f"{type(target).__name__!r} object has no attribute {name!r}")
    return getattr(served.theirs, name)


hook = Hook()
