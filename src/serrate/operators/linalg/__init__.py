"""Linear algebra over batches of matrices. LAPACK comes from NumPy.

A few internal operators compute the factors, and have derivatives. The public names are composites
of those: they widen 16-bit floats to float32 on the way in, and round once on the way out.
"""

from serrate.operators.linalg import (  # noqa: F401
    cholesky,
    determinants,
    functions,
    ldl,
    least_squares,
    lowrank,
    lu,
    norms,
    qr,
    solving,
    spectra,
    triangular,
)
