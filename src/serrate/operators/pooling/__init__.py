"""Maxima, averages and norms of the cells that cover a tensor's last one to three dimensions."""

from serrate.operators.pooling import functions  # noqa: F401
