"""The named tuples that operators with several results give, such as `return_types.sort`."""

from typing import Any

from serrate.core.registry import OPERATORS

__all__: list[str] = []


def __getattr__(name: str) -> Any:
    for op in OPERATORS.values():
        if op.outputs and op.results_type.__name__ == name:
            return op.results_type
    raise AttributeError(f"module 'serrate.return_types' has no attribute {name!r}")
