"""Every operator, whole, by family.

Importing this registers them and attaches `Tensor`'s methods.
"""

import serrate.autograd  # noqa: F401
from serrate.operators import (  # noqa: F401
    attention,
    complex_numbers,
    conversion,
    creation,
    einsum,
    embedding,
    fourier,
    indexing,
    int8,
    interaction,
    jagged,
    joining,
    legacy,
    linalg,
    lookup,
    losses,
    matmul,
    normalization,
    pointwise,
    products,
    quantize,
    random,
    reductions,
    resampling,
    shapes,
    softmax,
    sorting,
    sparse,
    special,
    syntax,
    table_batched,
    table_tools,
    updates,
    views,
)
