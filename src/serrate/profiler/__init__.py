"""Where the time goes, by operator: as a table, or as a trace for Perfetto and Chrome."""

from serrate.profiler.collecting import record_function
from serrate.profiler.profiler import ProfilerActivity, profile, tensorboard_trace_handler
from serrate.profiler.scheduling import ProfilerAction, schedule

__all__ = [
    "ProfilerAction",
    "ProfilerActivity",
    "profile",
    "record_function",
    "schedule",
    "tensorboard_trace_handler",
]
