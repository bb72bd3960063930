"""Jagged tensors: batches whose rows differ in length, with no padding."""

from serrate.nested import (  # noqa: F401
    contraction,
    layers,
    ordering,
    printing,
    products,
    reductions,
    shapes,
    subscripts,
)
from serrate.nested.arrow import from_arrow, to_arrow
from serrate.nested.creation import (
    as_nested_tensor,
    masked_select,
    narrow,
    nested_tensor,
    to_padded_tensor,
)
from serrate.nested.jagged import nested_tensor_from_jagged

__all__ = [
    "as_nested_tensor",
    "from_arrow",
    "masked_select",
    "narrow",
    "nested_tensor",
    "nested_tensor_from_jagged",
    "to_arrow",
    "to_padded_tensor",
]
