"""Signal processing."""

from serrate.signal import windows

__all__ = ["windows"]
