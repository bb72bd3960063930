"""Operators that give an image or a signal another size: padding, shuffling and interpolation."""

from serrate.operators.resampling import borders, shuffles  # noqa: F401
