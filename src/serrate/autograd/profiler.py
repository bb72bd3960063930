"""The profiler's older form, which has no schedule."""

from typing import Any

from serrate.profiler import profiler
from serrate.profiler.collecting import record_function
from serrate.profiler.events import Event, EventList

__all__ = ["profile", "record_function"]


class profile(profiler.profile):
    """`serrate.profiler.profile`, which does nothing unless `enabled`, and prints as its table."""

    def __init__(self, enabled: bool = True, *, use_cuda: bool = False, **options: Any) -> None:
        kinds = profiler.ProfilerActivity
        super().__init__(activities=[kinds.CPU, *[kinds.CUDA] * use_cuda], **options)
        self.enabled = enabled

    def start(self) -> None:
        """Begin, if it is enabled."""
        if self.enabled:
            super().start()

    @property
    def function_events(self) -> EventList:
        """Everything that was recorded."""
        return self.events()

    @property
    def self_cpu_time_total(self) -> float:
        """The microseconds that the events cover."""
        return self.events().self_cpu_time_total

    def total_average(self) -> Event:
        """All the events as one."""
        return self.events().total_average()

    def table(self, *args: Any, **kwargs: Any) -> str:
        """Every event as a line of text."""
        return self.events().table(*args, **kwargs)

    def __str__(self) -> str:
        return repr(self) if self._events is None else self.table()
