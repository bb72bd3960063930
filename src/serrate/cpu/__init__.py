"""The CPU, asked the questions that a script asks of a GPU."""

from typing import Any

from serrate.cpu import amp

__all__ = ["amp", "device_count", "is_available", "synchronize"]


def is_available() -> bool:
    """Whether tensors can be kept on the CPU, which they always can."""
    return True


def device_count() -> int:
    """The number of CPU devices, which is one however many cores it has."""
    return 1


def synchronize(device: Any = None) -> None:
    """Wait for the CPU's work. An operator has finished when it returns, so there is none."""
