"""The layers again, under the module paths that PyTorch gives them: names only."""

import sys as _sys
from importlib.machinery import ModuleSpec as _ModuleSpec
from importlib.util import module_from_spec as _module_from_spec

from serrate.nn import layers as _layers
from serrate.nn.base.module import Module
from serrate.nn.layers import *
from serrate.nn.modules import module, utils  # noqa: F401

__all__ = ["Module"]
__all__ += _layers.__all__

# Each of PyTorch's modules, and the families that have its classes, base classes included.
_FAMILIES = {
    "activation": ("activations", "attention"),
    "adaptive": ("classifiers",),
    "batchnorm": ("norms", "lazy"),
    "channelshuffle": ("resampling",),
    "container": ("lists", "dicts", "wrappers"),
    "conv": ("convolution", "lazy"),
    "distance": ("pairs",),
    "dropout": ("dropouts",),
    "flatten": ("basic",),
    "fold": ("convolution",),
    "instancenorm": ("norms", "lazy"),
    "lazy": ("lazy",),
    "linear": ("basic", "pairs", "lazy", "attention"),
    "linear_cross_entropy_options": ("classifiers",),
    "loss": ("losses", "classifiers"),
    "normalization": ("norms", "basic"),
    "padding": ("padding",),
    "pixelshuffle": ("resampling",),
    "pooling": ("pooling",),
    "rnn": ("recurrent",),
    "sparse": ("embeddings",),
    "transformer": ("transformer",),
    "upsampling": ("resampling",),
}
_RENAMED = {"_Dropout": "_DropoutNd", "_Weighted": "_WeightedLoss", "_LazyNorm": "_LazyNormBase"}

for _name, _families in _FAMILIES.items():
    _namespace = _module_from_spec(_ModuleSpec(f"{__name__}.{_name}", None))
    for _family in _families:
        for _key, _thing in vars(getattr(_layers, _family)).items():
            if isinstance(_thing, type):
                setattr(_namespace, _RENAMED.get(_key, _key), _thing)
    globals()[_name] = _sys.modules[_namespace.__name__] = _namespace
