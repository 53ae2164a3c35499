"""Takes the place of PyTorch's CPU kernels in its dispatcher, below autograd and every other transform."""

import sys
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from nnpack import _native
from nnpack._switch import Switch
from nnpack.torch import _convolution, _norm, _pooling, _silu
from nnpack.torch._host import IS_VERBOSE, log
from nnpack.torch._layout import resolved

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


def hide_from_dynamo(function: Callable[..., Any]) -> None:
    """Dynamo would compile any Python that runs after a graph break. Unlike `torch.compiler.disable`, this costs
    nothing for each call, and does not import it."""
    frames: Any = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))


class Hook:
    def __init__(self) -> None:
        self.switch = Switch(self)
        self._library: torch.library.Library | None = None
        self._installed: set[str] = set()
        self._kernels: dict[str, Callable[..., Any]] = {
            "_convolution": self._convolution_kernel,
            "convolution_backward": self._convolution_backward_kernel,
            **{name: partial(self._other_kernel, name, kernel) for name, kernel in OTHER_KERNELS.items()},
        }
        self._originals = {name: torch.library.get_kernel(getattr(aten, name).default, "CPU") for name in self._kernels}
        for kernel in (Hook._convolution_kernel, Hook._convolution_backward_kernel, Hook._other_kernel):
            hide_from_dynamo(kernel)

    @property
    def is_installed(self) -> bool:
        return self._library is not None

    def install(self) -> None:
        self._library = self._library or torch.library.Library("aten", "IMPL")
        for name in self._kernels.keys() - self._installed:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
                self._library.impl(name, self._kernels[name], "CPU")
            self._installed.add(name)

    def remove_if_safe(self) -> None:
        """Removing a kernel crashes a thread that is on its way into it. So beside other threads the kernels stay,
        and pass each call on while the switch is off."""
        if self._library is not None and len(sys._current_frames()) == 1:
            self._library._destroy()
            self._library = None
            self._installed.clear()

    def _original(self, name: str, *arguments: Any) -> Any:
        return self._originals[name].call_boxed(CPU, *arguments)

    def _convolution_kernel(self, *arguments: Any) -> Any:
        if self.switch.is_on:
            return self.convolution(False, *arguments)
        return self._original("_convolution", *arguments)

    def _convolution_backward_kernel(self, *arguments: Any) -> Any:
        if self.switch.is_on:
            return self.convolution_backward(False, *arguments)
        return self._original("convolution_backward", *arguments)

    def _other_kernel(self, name: str, kernel: Callable[..., Any], *arguments: Any) -> Any:
        try:
            outcome = kernel(*arguments) if self.switch.is_on else None
        except ValueError:
            outcome = None
        return self._original(name, *arguments) if outcome is None else outcome

    def convolution(self, plain_sums: bool, x: Tensor, weight: Tensor, bias: Tensor | None, *rest: Any) -> Any:
        """The six arguments after the tensors may be followed by flags for other devices."""
        outcome = _convolution.forward(x, weight, bias, rest, plain_sums or self.switch.plain_sums())
        if IS_VERBOSE or type(outcome) is str:
            report("convolution", x, weight, rest[:6], outcome)
            if isinstance(outcome, str):
                x, weight, bias = map(resolved, (x, weight, bias))
                return self._original("_convolution", x, weight, bias, *rest[:6], *(rest[6:] or [False] * 4))
        return outcome

    def convolution_backward(self, plain_sums: bool, grad_output: Tensor, x: Tensor, weight: Tensor, *rest: Any) -> Any:
        arguments, wanted = rest[1:7], rest[7]
        plain_sums = plain_sums or self.switch.plain_sums()
        outcome = _convolution.backward(grad_output, x, weight, arguments, wanted, plain_sums)
        report("convolution_backward", x, weight, arguments, outcome)
        if isinstance(outcome, str):
            return self._original("convolution_backward", *map(resolved, (grad_output, x, weight)), *rest)
        return outcome


hook = Hook()
