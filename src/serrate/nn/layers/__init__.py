"""The ready-made modules, by family."""

from serrate.nn.layers import activations, basic, dicts, embeddings, lists, losses, padding
from serrate.nn.layers.activations import *
from serrate.nn.layers.basic import *
from serrate.nn.layers.dicts import *
from serrate.nn.layers.embeddings import *
from serrate.nn.layers.lists import *
from serrate.nn.layers.losses import *
from serrate.nn.layers.padding import *

__all__: list[str] = []
__all__ += activations.__all__
__all__ += basic.__all__
__all__ += padding.__all__
__all__ += dicts.__all__
__all__ += embeddings.__all__
__all__ += lists.__all__
__all__ += losses.__all__
