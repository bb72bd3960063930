"""Nests of tuples, lists and dicts, taken apart and put together again."""

from collections.abc import Callable, Iterable
from typing import Any


def leaves(tree: Any) -> list[Any]:
    if isinstance(tree, dict):
        tree = list(tree.values())
    if isinstance(tree, tuple | list):
        return [leaf for each in tree for leaf in leaves(each)]
    return [tree]


def mapped(change: Callable[[Any], Any], tree: Any) -> Any:
    """The same nest, with each leaf changed."""
    if isinstance(tree, dict):
        return {key: mapped(change, each) for key, each in tree.items()}
    if isinstance(tree, tuple | list):
        return getattr(tree, "_make", type(tree))([mapped(change, each) for each in tree])
    return change(tree)


def refilled(tree: Any, items: Iterable[Any]) -> Any:
    """The same nest, with other leaves."""
    rest = iter(items)
    return mapped(lambda _: next(rest), tree)


def spread(prefix: Any, tree: Any) -> list[Any]:
    """For each leaf of `tree`, what stands at or above its place in `prefix`.

    It raises ValueError if the two are nested differently.
    """
    if isinstance(prefix, dict) and isinstance(tree, dict) and prefix.keys() == tree.keys():
        return spread([prefix[key] for key in tree], list(tree.values()))
    if not isinstance(prefix, dict | tuple | list):
        return [prefix] * len(leaves(tree))
    if isinstance(prefix, dict) or not isinstance(tree, tuple | list) or len(prefix) != len(tree):
        outlines = (mapped(lambda _: "*", each) for each in (prefix, tree))
        raise ValueError("the nesting {} does not fit {}; make them alike".format(*outlines))
    return [leaf for pair in zip(prefix, tree, strict=True) for leaf in spread(*pair)]
