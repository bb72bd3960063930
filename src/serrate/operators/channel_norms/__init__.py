"""Norms for input of shape `[batch, channels, ...]`."""

from serrate.operators.channel_norms import functions  # noqa: F401
