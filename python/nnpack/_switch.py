"""Who wants the hook: the whole process, or a thread inside `enabled()`."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Protocol


@dataclass(eq=False)
class Wish:
    is_on: bool = False
    plain_sums: bool = False
    # The `enabled()` that this one lies inside.
    outer: "Wish | None" = None


class Kernels(Protocol):
    def install(self) -> None: ...
    def remove_if_safe(self) -> None: ...


class Switch:
    """The hook is on while any thread's innermost `enabled()` wants that. With none, the process's wish holds."""

    def __init__(self, kernels: Kernels) -> None:
        self.is_on = False
        self._kernels, self._lock = kernels, threading.Lock()
        self._process = Wish()
        self._scopes: list[Wish] = []
        self._own: ContextVar[Wish | None] = ContextVar("nnpack", default=None)
        self._anyone_wants_plain_sums = False

    def plain_sums(self) -> bool:
        """A thread outside `enabled()` may be working for any of those inside."""
        own = self._own.get()
        return own.plain_sums if own in self._scopes else self._anyone_wants_plain_sums  # type: ignore[union-attr]

    def set(self, is_on: bool, plain_sums: bool) -> None:
        """Inside `enabled()`, it holds until that ends."""
        with self._lock:
            own = self._own.get()
            wish = own if own and own in self._scopes else self._process
            self._install_if(is_on)
            wish.is_on, wish.plain_sums = is_on, plain_sums
            self._update()

    @contextmanager
    def scope(self, plain_sums: bool) -> Iterator[None]:
        own = Wish(True, plain_sums, self._own.get())
        with self._lock:
            self._install_if(True)
            self._scopes.append(own)
            self._own.set(own)
            self._update()
        try:
            yield
        finally:
            with self._lock:
                self._scopes.remove(own)
                self._own.set(own.outer)
                self._update()

    def _install_if(self, is_wanted: bool) -> None:
        try:
            if is_wanted:
                self._kernels.install()
        except BaseException:
            # The switch is off, or every kernel would have been there already.
            self._kernels.remove_if_safe()
            raise

    def _update(self) -> None:
        wishes = [wish for wish in self._scopes if all(wish is not other.outer for other in self._scopes)]
        is_on = any(wish.is_on for wish in wishes or [self._process])
        if is_on:
            self._kernels.install()
        self.is_on = is_on
        self._anyone_wants_plain_sums = any(wish.plain_sums for wish in [self._process, *wishes])
        if not is_on:
            self._kernels.remove_if_safe()
