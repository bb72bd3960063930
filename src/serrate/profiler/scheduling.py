"""Which steps of a long job are profiled."""

import enum
from collections.abc import Callable


class ProfilerAction(enum.Enum):
    """What a profiler does during a step. After RECORD_AND_SAVE, the trace is ready."""

    NONE = 0
    WARMUP = 1
    RECORD = 2
    RECORD_AND_SAVE = 3


def schedule(
    *,
    wait: int,
    warmup: int,
    active: int,
    repeat: int = 0,
    skip_first: int = 0,
    skip_first_wait: int = 0,
) -> Callable[[int], ProfilerAction]:
    """Cycles of idle, warm-up and recorded steps, after `skip_first` steps.

    There are `repeat` cycles, or with 0 no end of them. `skip_first_wait` drops the first's wait.
    """
    if min(wait, warmup, active - 1, repeat, skip_first) < 0:
        raise AssertionError(
            f"schedule: got {wait=}, {warmup=}, {active=}, {repeat=} and {skip_first=}; "
            "none may be negative, and `active` must be positive"
        )

    def action_at(step: int) -> ProfilerAction:
        position = step - skip_first + (wait if skip_first_wait else 0)
        cycle, place = divmod(position, wait + warmup + active)
        if step < skip_first or 0 < repeat <= cycle or place < wait:
            return ProfilerAction.NONE
        if place < wait + warmup:
            return ProfilerAction.WARMUP
        is_last = place == wait + warmup + active - 1
        return ProfilerAction.RECORD_AND_SAVE if is_last else ProfilerAction.RECORD

    return action_at
