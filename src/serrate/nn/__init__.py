"""Layers, losses, and the `Module` from which models are built."""

from importlib import import_module as _import
from typing import Any as _Any

from serrate.core.errors import lacking as _lacking
from serrate.nn import attention, functional, init, layers, parameter, utils
from serrate.nn.base.module import Module
from serrate.nn.layers import *
from serrate.nn.layers.layer import factory_kwargs
from serrate.nn.parameter import Buffer, Parameter, UninitializedBuffer, UninitializedParameter

# Loaded when they are first asked for, which keeps importing quick.
_MODULES = ["common_types", "grad", "modules", "parallel"]

__all__ = [
    "Buffer",
    "Module",
    "Parameter",
    "UninitializedBuffer",
    "UninitializedParameter",
    "attention",
    "factory_kwargs",
    "functional",
    "init",
    "parameter",
    "utils",
]
__all__ += layers.__all__
__all__ += _MODULES


def __getattr__(name: str) -> _Any:
    if name in _MODULES:
        return _import(f"{__name__}.{name}")
    raise _lacking(__name__, name)
