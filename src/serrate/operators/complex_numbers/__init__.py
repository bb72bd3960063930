"""Complex numbers: their own operators, and the complex forms of those written for real numbers.

Kernels have no complex type, so all of this is NumPy expressions, or views of pairs of reals.
"""

from serrate.operators.complex_numbers import forms, parts  # noqa: F401
