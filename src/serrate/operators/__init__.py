"""Every operator, whole, by family.

Importing this registers those that have a public name in `serrate`, and attaches `Tensor`'s
methods. `everything` imports the rest.
"""

import serrate.autograd  # noqa: F401
from serrate.operators import (  # noqa: F401
    activations,
    arranging,
    channel_norms,
    complex_numbers,
    conversion,
    convolution,
    copies,
    creation,
    dropout,
    einsum,
    embedding,
    fourier,
    indexing,
    joining,
    legacy,
    linalg,
    losses,
    matmul,
    normalization,
    pairs,
    pointwise,
    pooling,
    products,
    queries,
    random,
    recurrent,
    reductions,
    resampling,
    shapes,
    softmax,
    sorting,
    sparse,
    sparse_algebra,
    special,
    storages,
    syntax,
    variates,
    views,
    windows,
)
