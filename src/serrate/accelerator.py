"""What a script asks to find an accelerator of any kind. This release keeps tensors on none."""

from serrate.core.devices import device
from serrate.cuda import device_count, is_available, synchronize

__all__ = ["current_accelerator", "device_count", "is_available", "synchronize"]


def current_accelerator(check_available: bool = False) -> device | None:
    """The kind of accelerator that can hold tensors, or None."""
    return device("cuda") if is_available() else None
