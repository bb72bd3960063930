"""SparseAdam, under the name of its module in PyTorch."""

from serrate.optim.adam import SparseAdam

__all__ = ["SparseAdam"]
