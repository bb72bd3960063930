"""Convolutions, plain and transposed, in one to three dimensions."""

from serrate.operators.convolution import functions, patches  # noqa: F401
