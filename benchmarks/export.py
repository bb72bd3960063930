"""Serving one request with the DLRM of `dlrm.py`: our exported plan against the peers' best.

Each contender starts from the dense features, the ids and the lengths. The peers are TorchRec's
model, a leaner one written straight on FBGEMM's module, and the leanest that we could write: one
`embedding_bag` on all the tables, eager and compiled.
"""

import itertools
import shutil
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np
import torch

import serrate
from benchmarks import dlrm
from benchmarks.common import Wanted, normal, own
from benchmarks.dlrm import DENSE, LENGTH, ROWS, TABLES, WIDTH
from benchmarks.harness import OURS, Case

REQUESTS = 2048  # Their rows fill the cache twice over.
Logits = Callable[[Any, Any, Any], Any]


def cases(wanted: Wanted) -> Iterator[Case]:
    built = cache(models)
    for lengths, varies in ((f"{LENGTH} ids", False), (f"0 to {2 * LENGTH} ids", True)):
        if wanted(name := f"DLRM, batch 1, bags of {lengths}"):
            servers = {
                each: server(serrate if each == OURS else torch, logits, varies)
                for each, logits in built().items()
            }
            yield Case(name, 3, servers, 1e-4)


def models() -> dict[str, Logits]:
    ours = dlrm.with_same_weights(dlrm.our_model()).logits
    return {
        OURS: serrate.export(ours, requests(serrate, False)[0]),
        "TorchRec": dlrm.with_same_weights(dlrm.torchrec_model()).logits,
        **lean_models(),
    }


def lean_models() -> dict[str, Logits]:
    parts = []

    def keep(dense_part: Any) -> Any:
        parts.append(dense_part)
        return dense_part

    model = dlrm.with_same_weights(dlrm.lean_model(keep))
    # FBGEMM keeps the tables end to end, so a single `embedding_bag` can read them all.
    rows = model.tables[0].as_strided((TABLES * ROWS, WIDTH), (WIDTH, 1))
    firsts = torch.arange(TABLES) * ROWS

    def one_table(dense: Any, ids: Any, lengths: Any) -> Any:
        ids = ids + firsts.repeat_interleave(lengths, output_size=len(ids))
        pooled = torch.nn.functional.embedding_bag(
            ids, rows, lengths.cumsum(0) - lengths, mode="sum"
        )
        return parts[0](dense, pooled.view(1, -1))

    found = {"PyTorch with FBGEMM": model.logits, "PyTorch, one table": one_table}
    return found | ({"torch.compile": torch.compile(one_table)} if shutil.which("g++") else {})


def requests(framework: Any, varies: bool) -> list[tuple[Any, Any, Any]]:
    random, found = np.random.default_rng(1), []
    for dense in normal(REQUESTS, 1, DENSE):
        lengths = (
            random.integers(2 * LENGTH + 1, size=TABLES) if varies else np.full(TABLES, LENGTH)
        )
        ids = random.integers(ROWS, size=lengths.sum())
        found.append((own(framework, dense), own(framework, ids), own(framework, lengths)))
    return found


def server(framework: Any, logits: Logits, varies: bool) -> Callable[[], Any]:
    """Gradients are off for good, as in a server. It has met each request's shapes once."""
    framework.set_grad_enabled(False)
    waiting = requests(framework, varies)
    for request in {len(each[1]): each for each in waiting}.values():
        logits(*request)
    queue = itertools.cycle(waiting)
    return lambda: logits(*next(queue))
