"""Sorting, and what rests on order: ranks, distinct values, searches and histograms."""

from serrate.operators.sorting import (  # noqa: F401
    distinct,
    histograms,
    ordering,
    ranks,
    searching,
)
