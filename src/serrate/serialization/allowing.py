"""The classes and functions that the user trusts a file to name."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

_allowed: list[Any] = []


def _entries(caller: str, given: Iterable[Any]) -> list[Any]:
    entries = list(given)
    for entry in entries:
        is_pair = isinstance(entry, tuple) and len(entry) == 2 and isinstance(entry[1], str)
        if not is_pair and not (hasattr(entry, "__module__") and hasattr(entry, "__qualname__")):
            raise TypeError(
                f"{caller}: got {entry!r:.80}; pass classes and functions, "
                "or pairs of one and the dotted name that files give it"
            )
    return entries


def add_safe_globals(safe_globals: Iterable[Any]) -> None:
    """Let `load` build these classes and call these functions, with a file's own arguments.

    An entry may be a pair of one and the dotted name that files give it.
    """
    _allowed.extend(_entries("add_safe_globals", safe_globals))


def get_safe_globals() -> list[Any]:
    """What has been added."""
    return list(dict.fromkeys(_allowed))


def clear_safe_globals() -> None:
    """Take back all that has been added."""
    _allowed.clear()


@contextmanager
def safe_globals(safe_globals: Iterable[Any]) -> Iterator[None]:
    """`add_safe_globals`, for the length of a `with` block."""
    entries = _entries("safe_globals", safe_globals)
    _allowed.extend(entries)
    try:
        yield
    finally:
        for entry in entries:
            if entry in _allowed:
                _allowed.remove(entry)


def by_name() -> dict[str, Any]:
    pairs = (
        entry if isinstance(entry, tuple) else (entry, f"{entry.__module__}.{entry.__qualname__}")
        for entry in _allowed
    )
    return {name: thing for thing, name in pairs}
