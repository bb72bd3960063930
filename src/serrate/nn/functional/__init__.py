"""Layers as plain functions, which take their weights as arguments."""

from serrate.nn.functional import attention, basic
from serrate.nn.functional.attention import *
from serrate.nn.functional.basic import *

__all__: list[str] = []
__all__ += attention.__all__
__all__ += basic.__all__
