"""Layers as plain functions, which take their weights as arguments."""

from serrate.nn.functional import basic
from serrate.nn.functional.basic import *

__all__: list[str] = []
__all__ += basic.__all__
