"""What a script asks before it picks an Apple GPU. This release keeps no tensors on one."""

from serrate.backends.mps import is_available

__all__ = ["is_available"]
