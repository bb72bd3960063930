"""Operators that work on each element alone. Each is one scalar formula in the kernel language."""

from serrate.operators.pointwise import (  # noqa: F401
    activations,
    arithmetic,
    comparisons,
    functions,
    logarithms,
    parts,
    rectifiers,
    trigonometry,
)
