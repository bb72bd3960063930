"""The errors and warnings that several operators share."""

import os
import sys
import warnings
from typing import Any

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


class IndexingError(IndexError, RuntimeError):
    """An index does not suit its tensor. PyTorch raises now one of these classes, now the other."""


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the user's line, however many of our own calls lie between."""
    frame: Any = sys._getframe()
    level = 1
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def lacking(module: str, name: str) -> AttributeError:
    """For a module's `__getattr__`, since a program written for PyTorch may ask for anything."""
    return AttributeError(
        f"module {module!r} has no attribute {name!r}: serrate lacks it; "
        "docs/coverage.md lists what it has"
    )
