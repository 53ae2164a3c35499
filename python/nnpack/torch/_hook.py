"""Takes the place of PyTorch's CPU kernels in its dispatcher, below autograd and every other transform."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from nnpack import _native
from nnpack.torch import _convolution, _norm, _pooling, _silu
from nnpack.torch._host import IS_VERBOSE, log

aten = torch.ops.aten
CPU = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)


# Where PyTorch's own kernels are slow enough to matter to a convolutional network. `counts()` leaves them out.
OTHER_KERNELS: dict[str, Callable[..., Any]] = {
    "max_pool2d_with_indices": partial(_pooling.max_pool, 2),
    "max_pool3d_with_indices": partial(_pooling.max_pool, 3),
    "native_batch_norm_backward": _norm.backward,
    "silu": _silu.forward,
    "silu_": _silu.in_place,
    "silu_backward": _silu.backward,
}


def report(name: str, x: Tensor, weight: Tensor, arguments: Sequence[Any], outcome: object) -> None:
    if isinstance(outcome, str):
        _native.count_pass()
    if IS_VERBOSE:
        ending = f"passed: {outcome}" if isinstance(outcome, str) else "served"
        log(f"{name} input={list(x.shape)} weight={list(weight.shape)} arguments={list(arguments)} {ending}")


class Hook:
    def __init__(self) -> None:
        self.plain_sums = False
        self._library: torch.library.Library | None = None
        self._kernels: dict[str, Callable[..., Any]] = {
            "_convolution": self.convolution,
            "convolution_backward": self.convolution_backward,
            **{name: partial(self._serve_if_possible, name, kernel) for name, kernel in OTHER_KERNELS.items()},
        }
        self._originals = {name: torch.library.get_kernel(getattr(aten, name).default, "CPU") for name in self._kernels}

    @property
    def is_installed(self) -> bool:
        return self._library is not None

    def install(self, plain_sums: bool) -> None:
        self.plain_sums = plain_sums
        if self._library is None:
            self._library = torch.library.Library("aten", "IMPL")
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
                for name, kernel in self._kernels.items():
                    self._library.impl(name, kernel, "CPU")

    def remove(self) -> None:
        if self._library is not None:
            self._library._destroy()
        self._library, self.plain_sums = None, False

    def _original(self, name: str, *arguments: Any) -> Any:
        return self._originals[name].call_boxed(CPU, *arguments)

    def convolution(self, x: Tensor, weight: Tensor, bias: Tensor | None, *rest: Any) -> Any:
        """The six arguments after the tensors may be followed by flags for other devices."""
        outcome = _convolution.forward(x, weight, bias, rest, self.plain_sums)
        if IS_VERBOSE or type(outcome) is str:
            report("convolution", x, weight, rest[:6], outcome)
            if isinstance(outcome, str):
                return self._original("_convolution", x, weight, bias, *rest[:6], *(rest[6:] or [False] * 4))
        return outcome

    def convolution_backward(self, grad_output: Tensor, x: Tensor, weight: Tensor, bias_sizes: Any, *rest: Any) -> Any:
        arguments, wanted = rest[:6], rest[6]
        outcome = _convolution.backward(grad_output, x, weight, arguments, wanted, self.plain_sums)
        report("convolution_backward", x, weight, arguments, outcome)
        if isinstance(outcome, str):
            return self._original("convolution_backward", grad_output, x, weight, bias_sizes, *rest)
        return outcome

    def _serve_if_possible(self, name: str, kernel: Callable[..., Any], *arguments: Any) -> Any:
        try:
            outcome = kernel(*arguments)
        except ValueError:
            outcome = None
        return self._original(name, *arguments) if outcome is None else outcome


hook = Hook()
