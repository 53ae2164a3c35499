"""The methods of `InferenceSession` that programs use, on a model of ours."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import onnxruntime

from nnpack._model import Model, TensorInfo


class NodeArg(NamedTuple):
    name: str
    type: str
    shape: list[int | str | None]


class ModelMetadata:
    def __init__(self, served: "Served") -> None:
        self.custom_metadata_map = dict(served.model.metadata)
        self._served = served

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._served.theirs.get_modelmeta(), name)


class Served:
    def __init__(self, model: Model, make_theirs: Callable[[Any], None]) -> None:
        self.model = model
        self._make_theirs = make_theirs
        self._dtypes = {info.name: info.dtype for info in model.inputs}
        self._output_names = {info.name for info in model.outputs}

    @cached_property
    def theirs(self) -> Any:
        twin = object.__new__(onnxruntime.InferenceSession)
        self._make_theirs(twin)
        return twin

    def run(self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None) -> Any:
        """A call that we refuse goes to ONNX Runtime, which answers it or raises its own error."""
        if self._output_names.issuperset(output_names or ()) and not (run_options and run_options.terminate):
            try:
                inputs = {name: self._as_array(name, value) for name, value in input_feed.items()}
                results = self.model.run(inputs, output_names or None)
                return [results[name] for name in output_names or results]
            except (ValueError, NotImplementedError, TypeError):
                pass
        return self.theirs.run(output_names, input_feed, run_options)

    def _as_array(self, name: str, value: Any) -> Any:
        is_plain = isinstance(value, list | tuple | int | float)
        return np.asarray(value, self._dtypes.get(name)) if is_plain else value

    def _describe(self, info: TensorInfo) -> NodeArg:
        names = self.model.side_names[info.name]
        shape = [name if side is None else side for side, name in zip(info.shape, names, strict=True)]
        return NodeArg(info.name, f"tensor({'float' if info.dtype == np.float32 else info.dtype.name})", shape)

    def get_inputs(self) -> list[NodeArg]:
        return [self._describe(info) for info in self.model.inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [self._describe(info) for info in self.model.outputs]

    def get_providers(self) -> list[str]:
        return ["CPUExecutionProvider"]

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(self)
