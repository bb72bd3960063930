"""One row for each operator, which enrols it in `test_table.py` and in the parity tests."""

import importlib
import pkgutil

import serrate.operators.everything  # noqa: F401

ROWS = [
    row
    for module in pkgutil.iter_modules(__path__)
    if module.name != "rows"
    for row in importlib.import_module(f"{__name__}.{module.name}").ROWS
]
