"""What a script asks before it picks an Intel GPU. This release keeps no tensors on one."""

__all__ = ["is_available"]


def is_available() -> bool:
    """Whether tensors can be kept on an Intel GPU."""
    return False
