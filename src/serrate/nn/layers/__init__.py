"""The ready-made modules, by family."""

from serrate.nn.layers import (
    activations,
    attention,
    basic,
    classifiers,
    convolution,
    dicts,
    dropouts,
    embeddings,
    lazy,
    lists,
    losses,
    norms,
    padding,
    pairs,
    pooling,
    recurrent,
    resampling,
    transformer,
    wrappers,
)
from serrate.nn.layers.activations import *
from serrate.nn.layers.attention import *
from serrate.nn.layers.basic import *
from serrate.nn.layers.classifiers import *
from serrate.nn.layers.convolution import *
from serrate.nn.layers.dicts import *
from serrate.nn.layers.dropouts import *
from serrate.nn.layers.embeddings import *
from serrate.nn.layers.lazy import *
from serrate.nn.layers.lists import *
from serrate.nn.layers.losses import *
from serrate.nn.layers.norms import *
from serrate.nn.layers.padding import *
from serrate.nn.layers.pairs import *
from serrate.nn.layers.pooling import *
from serrate.nn.layers.recurrent import *
from serrate.nn.layers.resampling import *
from serrate.nn.layers.transformer import *
from serrate.nn.layers.wrappers import *

__all__: list[str] = []
__all__ += activations.__all__
__all__ += attention.__all__
__all__ += transformer.__all__
__all__ += basic.__all__
__all__ += wrappers.__all__
__all__ += resampling.__all__
__all__ += recurrent.__all__
__all__ += pairs.__all__
__all__ += dropouts.__all__
__all__ += classifiers.__all__
__all__ += padding.__all__
__all__ += dicts.__all__
__all__ += embeddings.__all__
__all__ += lists.__all__
__all__ += lazy.__all__
__all__ += losses.__all__
__all__ += convolution.__all__
__all__ += norms.__all__
__all__ += pooling.__all__
