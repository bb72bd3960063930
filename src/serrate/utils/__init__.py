"""Loading data, and trading time for memory in `backward`."""

from importlib import import_module
from typing import Any

__all__ = ["checkpoint", "data"]


def __getattr__(name: str) -> Any:
    if name in __all__:
        return import_module(f"serrate.utils.{name}")
    raise AttributeError(f"module 'serrate.utils' has no attribute {name!r}")
