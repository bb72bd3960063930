"""Layers, losses, and the `Module` from which models are built."""

from serrate.nn import attention, functional, init, layers, utils
from serrate.nn.base.module import Module
from serrate.nn.layers import *
from serrate.nn.parameter import Buffer, Parameter

__all__ = ["Buffer", "Module", "Parameter", "attention", "functional", "init", "utils"]
__all__ += layers.__all__
