"""The exception classes that several operators share."""


class IndexingError(IndexError, RuntimeError):
    """An index does not suit its tensor. PyTorch raises now one of these classes, now the other."""


def lacking(module: str, name: str) -> AttributeError:
    """For a module's `__getattr__`, since a program written for PyTorch may ask for anything."""
    return AttributeError(
        f"module {module!r} has no attribute {name!r}: serrate lacks it; "
        "docs/coverage.md lists what it has"
    )
