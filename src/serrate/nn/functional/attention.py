"""Attention, as plain functions."""

from serrate.operators.attention import hstu_attention, scaled_dot_product_attention

__all__ = ["hstu_attention", "scaled_dot_product_attention"]
