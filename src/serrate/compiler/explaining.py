"""`explain`: what became of one call."""

import linecache
from collections.abc import Callable
from typing import Any

from serrate.compiler.engine import Event, explaining
from serrate.compiler.wrapping import compile


class Explanation:
    """The `kernels` that ran, the `breaks` as files and lines, and the `reasons` for new traces."""

    def __init__(self, events: list[Event]) -> None:
        self._events = events
        self.kernels = [kernel for event in events for kernel in event.kernels]
        self.breaks = [event.stopped_at for event in events if event.stopped_at]
        self.reasons = [event.why_new for event in events if event.why_new]

    def __str__(self) -> str:
        lines = []
        for number, (kernels, steps, stopped_at, why_new) in enumerate(self._events, 1):
            age = f"new, since {why_new}" if why_new else "seen before"
            lines.append(f"Trace {number}: {steps} operators in {len(kernels)} kernels; {age}")
            lines += [f"  {kernel}" for kernel in kernels]
            if stopped_at:
                lines.append('Recording stopped for a value at "{}", line {}'.format(*stopped_at))
                lines.append(f"  {linecache.getline(*stopped_at).strip()}")
        return "\n".join(lines) or "No operator was recorded."


def explain(fn: Callable[..., Any]) -> Callable[..., Explanation]:
    """A function that calls `fn` compiled, and prints and returns an account of that call.

    It shows the kernels, each line where recording had to stop, and why a trace was new. If `fn` is
    compiled already, its earlier traces count.
    """
    marks = getattr(fn, "__dict__", {})
    compiled = fn if marks.get("_engine") or marks.get("_compiled_by") else compile(fn)

    def explained(*args: Any, **kwargs: Any) -> Explanation:
        events: list[Event] = []
        outer, explaining.events = explaining.events, events
        try:
            compiled(*args, **kwargs)
        finally:
            explaining.events = outer
        print(explanation := Explanation(events))
        return explanation

    return explained
