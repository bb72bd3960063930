"""Which of our modules stands for each of PyTorch's, TorchRec's and FBGEMM's."""

import sys
from importlib import import_module
from importlib.util import find_spec
from typing import Any

ROOTS = {"torch": "serrate", "torchrec": "serrate.rec", "fbgemm_gpu": "serrate.tables"}


def _under(package: str, source: str, names: str) -> dict[str, tuple[str, ...]]:
    return {f"{package}.{name}": (source,) for name in names.split()}


# They divide their packages into other files than we do. Each of their modules that we have no
# twin of shows the names of some of ours. A package comes before its modules.
VIEWS: dict[str, tuple[str, ...]] = {
    **_under("torch.nn.utils", "serrate.nn.utils", "spectral_norm weight_norm"),
    **_under("torch.autograd", "serrate.autograd", "anomaly_mode gradcheck"),
    "torch.utils.data._utils": (),
    "torch.utils.data._utils.collate": ("serrate.utils.data",),
    "torchrec.sparse.jagged_tensor": ("serrate.rec",),
    **_under(
        "torchrec.modules",
        "serrate.rec",
        "embedding_configs embedding_modules fused_embedding_modules",
    ),
    **_under("torchrec.modules", "serrate.rec.models.layers", "crossnet mlp"),
    "torchrec.optim": ("serrate.rec",),
    "torchrec.optim.rowwise_adagrad": ("serrate.rec",),
    "torchrec.quant.embedding_modules": ("serrate.rec.quant",),
    **_under(
        "fbgemm_gpu",
        "serrate.tables",
        """split_embedding_configs split_table_batched_embeddings_ops
        split_table_batched_embeddings_ops_common split_table_batched_embeddings_ops_inference
        split_table_batched_embeddings_ops_training""",
    ),
}


def is_redirected(path: str) -> bool:
    return path.partition(".")[0] in ROOTS


def twin_of(path: str) -> str | None:
    """The name of our module that has the same place, if there is one."""
    root, dot, rest = path.partition(".")
    ours = ROOTS[root] + dot + rest
    parent = path.rpartition(".")[0]
    if parent and not ((above := twin_of(parent)) and hasattr(import_module(above), "__path__")):
        return None
    return ours if ours in sys.modules or find_spec(ours) else None


def find(path: str, name: str) -> Any:
    """Our thing of that name: in the module, or else in the nearest package above it."""
    while path:
        twin = twin_of(path)
        for source in (twin,) if twin else VIEWS.get(path, ()):
            if (found := getattr(import_module(source), name, None)) is not None:
                return found
        path = path.rpartition(".")[0]
    return None
