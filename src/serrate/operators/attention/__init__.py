"""Attention on dense and jagged input, with softmax scores or HSTU's pointwise ones."""

from serrate.operators.attention.functions import hstu_attention, scaled_dot_product_attention

__all__ = ["hstu_attention", "scaled_dot_product_attention"]
