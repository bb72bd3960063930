"""FBGEMM's operators for sparse features: their offsets, their order, and their share of ranks."""

from serrate.operators.features import (  # noqa: F401
    buckets,
    offsets,
    permutes,
    regrouping,
    selecting,
)
