"""AdamW, under the name of its module in PyTorch."""

from serrate.optim.adam import AdamW

__all__ = ["AdamW"]
