"""What the current thread has switched on. A call reads it once, as `local.mode`."""

import threading
from collections.abc import Callable
from typing import Any


class Mode:
    __slots__ = (
        "after_pass",
        "autocast",
        "devices",
        "grad_enabled",
        "inference",
        "intercepted",
        "recorder",
    )

    def __init__(self) -> None:
        self.grad_enabled = True
        self.inference = False
        # The default device, and then those from `with device(...)`, innermost last.
        self.devices: list[Any] = [None]
        self.autocast: Callable[[Any, tuple[Any, ...]], tuple[Any, ...]] | None = None
        self.recorder: Any = None
        self.after_pass: list[Callable[[], None]] = []  # For the running backward pass to call.
        self.intercepted = False  # Either of the last two is on: one check covers both.

    def intercept(self, **handlers: Any) -> None:
        """Set `autocast` or `recorder`."""
        for name, handler in handlers.items():
            setattr(self, name, handler)
        self.intercepted = self.autocast is not None or self.recorder is not None


class _Local(threading.local):
    def __init__(self) -> None:
        self.mode = Mode()


local = _Local()
