"""Apple's GPUs, which are not used."""

__all__ = ["is_available", "is_built"]


def is_available() -> bool:
    """Whether tensors can be kept on an Apple GPU."""
    return False


def is_built() -> bool:
    """Whether this release could keep tensors on an Apple GPU, given one."""
    return False
