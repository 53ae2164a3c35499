"""ONNX models on NumPy arrays."""

import os
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nnpack import _native
from nnpack._native import Element
from nnpack._threads import default_count, pool_for

# The runners that wait for another call. Each holds its working memory.
IDLE_RUNNERS = 4

DTYPES: dict[Element, np.dtype[Any]] = {
    Element.Float32: np.dtype(np.float32),
    Element.Int64: np.dtype(np.int64),
    Element.Int32: np.dtype(np.int32),
    Element.Bool: np.dtype(np.bool_),
    Element.Float16: np.dtype(np.float16),
    Element.Int8: np.dtype(np.int8),
    Element.Uint8: np.dtype(np.uint8),
}

Arrays = dict[str, NDArray[Any]]
Names = tuple[str, ...]


class TensorInfo(NamedTuple):
    """An input or an output. A side that is not the same for every input is `None`."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | None, ...]


class Model:
    """An ONNX file, by its path or as its bytes. Threads and forked children may share it, and it can be pickled.

    By default it uses all the CPUs that the process may, up to `OMP_NUM_THREADS`. With `plain_sums` convolutions use no
    transform, and with `reduced_precision` they and matrix products may multiply in 16 bits.
    """

    def __init__(
        self,
        source: str | os.PathLike[str] | bytes | bytearray | memoryview,
        threads: int | None = None,
        plain_sums: bool = False,
        reduced_precision: bool = False,
    ) -> None:
        if threads is not None and threads < 1:
            raise ValueError(f"a model needs at least one thread, and not {threads}")
        flags = plain_sums, reduced_precision
        if isinstance(source, bytes | bytearray | memoryview):
            self._adopt(_native.Model.parse(bytes(source), [], *flags), threads, flags)
        else:
            self._adopt(_native.Model.load(source, *flags), threads, flags)

    def _adopt(self, model: _native.Model, threads: int | None, flags: tuple[bool, bool]) -> None:
        self._model, self._given_threads, self._flags = model, threads, flags
        self._threads = threads or default_count()
        self.inputs, self.outputs = (
            [TensorInfo(name, DTYPES[element], tuple(shape)) for name, element, shape, _ in descriptions]
            for descriptions in (model.inputs, model.outputs)
        )
        #: For each input and output, what the file calls each of its free sides, or `None`.
        self.side_names = {name: tuple(sides) for name, _, _, sides in model.outputs + model.inputs}
        #: The file's own keys and values.
        self.metadata = model.metadata
        self._dtypes = {info.name: info.dtype for info in self.inputs}
        self._output_names = tuple(info.name for info in self.outputs)
        # A deque's ends are safe for threads without a lock, which a fork could leave held.
        self._idle: deque[tuple[Names, _native.Runner]] = deque(maxlen=IDLE_RUNNERS)

    def __getstate__(self) -> dict[str, Any]:
        skeleton, tensors = self._model.snapshot()
        return {"skeleton": skeleton, "tensors": tensors, "threads": self._given_threads, "flags": self._flags}

    def __setstate__(self, state: dict[str, Any]) -> None:
        model = _native.Model.parse(state["skeleton"], state["tensors"], *state["flags"])
        self._adopt(model, state["threads"], state["flags"])

    def run(self, inputs: Mapping[str, ArrayLike], outputs: Sequence[str] | None = None) -> Arrays:
        """Gives the file's outputs by name and in its order, or else just these, which may be any of its values."""
        if isinstance(outputs, str):
            raise ValueError(f"outputs is a list of names, as in [{outputs!r}]")
        names = self._output_names if outputs is None else tuple(outputs)
        results, _ = self._run(inputs, names, is_timed=False)
        return dict(zip(names, map(np.asarray, results), strict=True))

    def profile(self, inputs: Mapping[str, ArrayLike]) -> list[tuple[str, float]]:
        """Runs it once, and tells what each step is and how many seconds it took."""
        return self._run(inputs, self._output_names, is_timed=True)[1]

    def _arrays(self, inputs: Mapping[str, ArrayLike]) -> list[NDArray[Any]]:
        if inputs.keys() != self._dtypes.keys():
            raise ValueError(f"the model's inputs are {list(self._dtypes)}, and not {list(inputs)}")
        arrays = []
        for name, dtype in self._dtypes.items():
            arrays.append(array := np.asarray(inputs[name], order="C"))
            if array.dtype != dtype:
                raise ValueError(f'the input "{name}" is {dtype}, and not {array.dtype}')
        return arrays

    def _take_runner(self, names: Names) -> _native.Runner:
        for _ in range(len(self._idle)):
            try:
                idle = self._idle.pop()
            except IndexError:
                break
            if idle[0] == names:
                return idle[1]
            self._idle.appendleft(idle)
        return self._model.runner(None if names == self._output_names else names)

    def _run(
        self, inputs: Mapping[str, ArrayLike], names: Names, is_timed: bool
    ) -> tuple[list[Any], list[tuple[str, float]]]:
        arrays = self._arrays(inputs)
        runner = self._take_runner(names)
        try:
            return runner.run(pool_for(self._threads), self._threads, arrays, is_timed)
        finally:
            self._idle.append((names, runner))
