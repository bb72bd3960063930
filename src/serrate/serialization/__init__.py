"""Saving and loading: PyTorch's `.pt` files, and safetensors."""

from serrate.serialization.allowing import (
    add_safe_globals,
    clear_safe_globals,
    get_safe_globals,
    safe_globals,
)
from serrate.serialization.saving import load, read_metadata, save

__all__ = [
    "add_safe_globals",
    "clear_safe_globals",
    "get_safe_globals",
    "load",
    "read_metadata",
    "safe_globals",
    "save",
]
