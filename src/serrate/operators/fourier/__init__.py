"""Discrete Fourier transforms. NumPy computes them, and `serrate.fft` names them."""

from serrate.operators.fourier import short_time, transforms  # noqa: F401
