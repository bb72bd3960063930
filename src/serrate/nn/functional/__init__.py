"""Layers as plain functions, which take their weights as arguments."""

from serrate.nn.functional import (
    activations,
    attention,
    basic,
    classifiers,
    dropouts,
    losses,
    resampling,
)
from serrate.nn.functional.activations import *
from serrate.nn.functional.attention import *
from serrate.nn.functional.basic import *
from serrate.nn.functional.classifiers import *
from serrate.nn.functional.dropouts import *
from serrate.nn.functional.losses import *
from serrate.nn.functional.resampling import *

__all__: list[str] = []
__all__ += attention.__all__
__all__ += basic.__all__
__all__ += resampling.__all__
__all__ += losses.__all__
__all__ += dropouts.__all__
__all__ += classifiers.__all__
__all__ += activations.__all__
