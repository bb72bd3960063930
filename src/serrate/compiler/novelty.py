"""Says in words how a new trace differs from the nearest of the earlier ones."""

from collections.abc import Sequence
from itertools import takewhile
from operator import eq
from typing import Any, NamedTuple

from serrate.compiler.trace import Trace, View


class Summary(NamedTuple):
    calls: tuple[str, ...]  # Operators, and the kinds of their arguments.
    wiring: tuple[Any, ...]
    alive: frozenset[int]


def summary_of(trace: Trace, with_sizes: bool) -> Summary:
    def kind(arg: Any) -> str:
        if type(arg) is View:
            return f"{arg.dtype.name}{list(arg.shape) if with_sizes else f'[{len(arg.shape)}-D]'}"
        if isinstance(arg, list):
            return f"[{', '.join(map(kind, arg))}]"
        return type(arg).__name__ if type(arg) in (int, float, tuple) else repr(arg)[:40]

    calls = [f"{step.op.name}({', '.join(map(kind, step.args))})" for step in trace.steps]
    return Summary(tuple(calls), tuple(trace.key), trace.alive)


def why_new(new: Summary, earlier: Sequence[Summary]) -> str:
    if not earlier:
        return "it is the first"

    def shared(other: Summary) -> int:
        return sum(takewhile(bool, map(eq, new.calls, other.calls)))

    nearest = max(earlier, key=lambda each: (shared(each), each.wiring == new.wiring))
    if nearest.calls != new.calls:
        at = shared(nearest)
        now, before = (
            each.calls[at] if at < len(each.calls) else "the end" for each in (new, nearest)
        )
        return f"step {at + 1} is {now}, where an earlier trace has {before}"
    if nearest.wiring != new.wiring:
        return "its operators take other dimensions, or other tensors share memory"
    if nearest.alive != new.alive:
        return "other results are still in use"
    return "sizes or numbers that were equal before, and let steps merge, now differ"
