"""Sums and products of sparse tensors. Gradients flow through their values."""

from serrate.operators.sparse_algebra import addmm, mm
from serrate.operators.sparse_algebra import total as sum

__all__ = ["addmm", "mm", "sum"]
