"""The table's rows and these samples import each other, which works if the table goes first."""

import tests.operators.table  # noqa: F401
