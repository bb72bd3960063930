"""The special functions.

Those that only `serrate.special` shows are registered when it is imported, which keeps importing
`serrate` quick.
"""

from serrate.operators.special import gamma, gaussian, modified_bessel  # noqa: F401
