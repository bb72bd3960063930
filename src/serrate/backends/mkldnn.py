"""oneDNN, which is not used."""

__all__ = ["enabled", "is_available"]

enabled = False


def is_available() -> bool:
    """Whether oneDNN can be used."""
    return False
