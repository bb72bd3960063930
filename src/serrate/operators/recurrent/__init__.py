"""Recurrent networks: Elman's, the LSTM and the GRU, over sequences of any lengths."""

from serrate.operators.recurrent import functions  # noqa: F401
