"""Operators that fold dimensions away, or scan along them."""

from serrate.operators.reductions import calculus, extremes, scans, statistics, summaries, totals  # noqa: F401
