"""ONNX models on NumPy arrays."""

import os
from collections import deque
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nnpack import _native
from nnpack._native import Element
from nnpack._threads import default_count, pool_for

# The plans that wait for their shapes to come again. Each holds its working memory.
IDLE_PLANS = 4

DTYPES: dict[Element, np.dtype[Any]] = {
    Element.Float32: np.dtype(np.float32),
    Element.Int64: np.dtype(np.int64),
    Element.Int32: np.dtype(np.int32),
    Element.Bool: np.dtype(np.bool_),
}

Arrays = dict[str, NDArray[Any]]
Shapes = list[tuple[int, ...]]


class TensorInfo(NamedTuple):
    """An input or an output. A side that the file leaves free is `None`."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | None, ...]


class Model:
    """An ONNX file, by its path or as its bytes. Threads may share it, and it keeps working after `fork`.

    By default it uses all the CPUs that the process may, up to `OMP_NUM_THREADS`.
    With `plain_sums` convolutions use no transform, and with
    `reduced_precision` they and matrix products may multiply in 16 bits.
    """

    def __init__(
        self,
        source: str | os.PathLike[str] | bytes | bytearray | memoryview,
        threads: int | None = None,
        plain_sums: bool = False,
        reduced_precision: bool = False,
    ) -> None:
        self._thread_count = default_count() if threads is None else threads
        if self._thread_count < 1:
            raise ValueError(f"a model needs at least one thread, and not {threads}")
        if isinstance(source, bytes | bytearray | memoryview):
            self._model = _native.Model.parse(bytes(source), plain_sums, reduced_precision)
        else:
            self._model = _native.Model.load(source, plain_sums, reduced_precision)
        self.inputs, self.outputs = (
            [TensorInfo(name, DTYPES[element], tuple(shape)) for name, element, shape in descriptions]
            for descriptions in (self._model.inputs, self._model.outputs)
        )
        # A deque's ends are safe for threads without a lock, which a fork could leave held.
        self._idle: deque[tuple[Shapes, _native.Plan]] = deque(maxlen=IDLE_PLANS)

    def run(self, inputs: Mapping[str, ArrayLike]) -> Arrays:
        """Gives the outputs by name, in the file's order."""
        return self._run(inputs, is_timed=False)[0]

    def profile(self, inputs: Mapping[str, ArrayLike]) -> list[tuple[str, float]]:
        """Runs it once, and tells what each step is and how many seconds it took."""
        return self._run(inputs, is_timed=True)[1]

    def _arrays(self, inputs: Mapping[str, ArrayLike]) -> list[NDArray[Any]]:
        names = [info.name for info in self.inputs]
        if inputs.keys() != set(names):
            raise ValueError(f"the model's inputs are {names}, and not {list(inputs)}")
        arrays = [np.asarray(inputs[name], order="C") for name in names]
        for array, info in zip(arrays, self.inputs, strict=True):
            if array.dtype != info.dtype:
                raise ValueError(f'the input "{info.name}" is {info.dtype}, and not {array.dtype}')
        return arrays

    def _take_plan(self, shapes: Shapes) -> _native.Plan:
        for _ in range(len(self._idle)):
            try:
                idle = self._idle.pop()
            except IndexError:
                break
            if idle[0] == shapes:
                return idle[1]
            self._idle.appendleft(idle)
        return self._model.plan(pool_for(self._thread_count), self._thread_count, shapes)

    def _run(self, inputs: Mapping[str, ArrayLike], is_timed: bool) -> tuple[Arrays, list[tuple[str, float]]]:
        arrays = self._arrays(inputs)
        shapes = [array.shape for array in arrays]
        plan = self._take_plan(shapes)
        results = [np.empty(shape, info.dtype) for shape, info in zip(plan.output_shapes, self.outputs, strict=True)]
        sources, targets = ([array.ctypes.data for array in group] for group in (arrays, results))
        steps = plan.run(pool_for(self._thread_count), self._thread_count, sources, targets, is_timed)
        self._idle.append((shapes, plan))
        return {info.name: result for info, result in zip(self.outputs, results, strict=True)}, steps
