"""Clipping gradients, packing sequences, and other ways to treat a module's parameters."""

from serrate.nn.utils import rnn
from serrate.nn.utils.clip_grad import clip_grad_norm_, clip_grad_value_

__all__ = ["clip_grad_norm_", "clip_grad_value_", "rnn"]
