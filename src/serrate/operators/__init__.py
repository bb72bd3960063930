"""Every operator, whole, by family.

Importing this registers them and attaches `Tensor`'s methods.
"""

import serrate.autograd  # noqa: F401
from serrate.operators import (  # noqa: F401
    attention,
    complex_numbers,
    conversion,
    creation,
    embedding,
    fourier,
    indexing,
    int8,
    interaction,
    joining,
    legacy,
    lookup,
    losses,
    matmul,
    normalization,
    pointwise,
    quantize,
    random,
    reductions,
    resampling,
    shapes,
    softmax,
    sorting,
    sparse,
    syntax,
    table_batched,
    table_tools,
    updates,
    views,
)
