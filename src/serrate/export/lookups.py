"""Finds the inputs whose length no launch depends on, so that a new one needs no new program.

Those are the ids, and their weights, that go only to pooled lookups. Their length changes with
almost every request, and it is only the kernels that read it.
"""

from typing import Any, NamedTuple

from serrate.export.graph import Graph, Node, operator_of
from serrate.export.terms import Term, numbers_in

# For each lookup, its ids and their weights. Its shape rule compares their lengths, and no more.
_LOOKUPS = {
    "pool_tables": ("indices", "scales"),
    "look_up_tables": ("indices", "per_sample_weights"),
    "embedding_bag": ("input", "per_sample_weights"),
}


class Loose(NamedTuple):
    inputs: frozenset[int]
    pairs: list[tuple[int, int]]  # Of inputs that must be equally long.


def loose_inputs(graph: Graph) -> Loose:
    shapes = [each.example for each in graph.inputs]
    loose = {n for n, shape in enumerate(shapes) if isinstance(shape, list) and len(shape) == 1}
    loose.difference_update(numbers_in(graph.result))
    groups = []
    for node in graph.nodes:
        listed, others = _listed_and_others(node)
        loose.difference_update(numbers_in(others))
        groups.append(numbers_in(listed))
    while tied := [each for each in groups if not loose.issuperset(each) and loose & {*each}]:
        loose.difference_update(*tied)
    pairs = [(each[0], each[1]) for each in groups if len(each) == 2 and each[0] in loose]
    return Loose(frozenset(loose), pairs)


def _listed_and_others(node: Node) -> tuple[list[Term], list[Term]]:
    op = operator_of(node)
    if op is None or node.name not in _LOOKUPS:
        return [], [node.args, *node.keywords.values()]
    given: dict[str, Any] = dict(zip(op.parameters, node.args, strict=False)) | node.keywords
    (layout,) = given.get("layout", {"": {}}).values()
    if layout.get("pooling") == "none" or given.get("max_norm") is not None:
        return [], list(given.values())
    listed = [given.pop(name, None) for name in _LOOKUPS[node.name]]
    return listed, list(given.values())
