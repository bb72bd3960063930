"""Operators that give an image or a signal another size: padding, shuffling and interpolation."""

from serrate.operators.resampling import borders, grids, resizing, shuffles  # noqa: F401
