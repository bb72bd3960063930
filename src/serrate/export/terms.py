"""Nested arguments and results as terms, which are JSON with numbered values for leaves.

None, bools, integers, finite floats, strings and lists stand for themselves. All else is an object
with one key: "value", "float", "tuple", "dict", or a kind from `kinds`.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from serrate.core.tensor import Tensor, strided
from serrate.export import kinds
from serrate.export.symbols import Symbol

Term = Any
Values = dict[int, Any]
Builder = Callable[[Values], Any]

# Holds an object that a graph cannot. That matters only if its node is needed.
UNKNOWN = "unknown"


def encode(given: Any, number_of: Callable[[Any], int | None]) -> Term:
    """`number_of` is asked about each dense tensor and number. None leaves a number as it is."""
    if isinstance(given, np.generic):
        given = given.item()
    if given is None or type(given) is bool or isinstance(given, str):
        return given
    is_dense = isinstance(given, Tensor) and given._layout is strided
    if is_dense or isinstance(given, Symbol | int | float):
        if (number := number_of(given)) is not None:
            return {"value": number}
        if isinstance(given, int):
            return int(given)
        return float(given) if math.isfinite(given) else {"float": repr(given)}
    if found := kinds.split(given):
        return {found[0]: {name: _part(part, number_of) for name, part in found[1].items()}}
    if isinstance(given, list | range):
        return [encode(each, number_of) for each in given]
    if isinstance(given, tuple):
        return {"tuple": [encode(each, number_of) for each in given]}
    if isinstance(given, dict):
        return {"dict": [[_part(k, number_of), encode(v, number_of)] for k, v in given.items()]}
    return {UNKNOWN: given}


def _part(given: Any, number_of: Callable[[Any], int | None]) -> Term:
    """An object's plain numbers describe it, so they are never free."""
    return encode(given, lambda leaf: None if type(leaf) in (int, float) else number_of(leaf))


def walk(term: Term) -> Iterator[tuple[str, Any]]:
    """The key and the contents of each object in a term."""
    if isinstance(term, list):
        for each in term:
            yield from walk(each)
    elif isinstance(term, dict):
        ((key, contents),) = term.items()
        yield key, contents
        if key != UNKNOWN:
            yield from walk(list(contents.values()) if isinstance(contents, dict) else contents)


def numbers_in(term: Term) -> list[int]:
    return [contents for key, contents in walk(term) if key == "value"]


def builder(term: Term) -> Builder:
    """What makes the term's object from the values. Parts with no values in them are made now."""
    build = _builder(term)
    if numbers_in(term):
        return build
    constant = build({})
    return lambda values: constant


def _builder(term: Term) -> Builder:
    if isinstance(term, list):
        items = [builder(each) for each in term]
        return lambda values: [each(values) for each in items]
    if not isinstance(term, dict):
        return lambda values: term
    ((key, contents),) = term.items()
    if key == "value":
        return lambda values: values[contents]
    if key == UNKNOWN:
        return lambda values: contents
    if key == "float":
        return lambda values: float(contents)
    if key in ("tuple", "dict"):
        make, listed = tuple if key == "tuple" else dict, _builder(list(contents))
        return lambda values: make(listed(values))
    if key not in kinds.JOINS:
        raise ValueError(f"it has an object of the unknown kind {key!r}")
    join, parts = kinds.JOINS[key], {name: builder(each) for name, each in contents.items()}
    return lambda values: join(**{name: each(values) for name, each in parts.items()})


def map_results(result: Any, change: Callable[[Any], Any]) -> Any:
    """An operator's result with each dense tensor and each number changed, in order."""
    if isinstance(result, Tensor) and result.is_nested:
        kind, parts = kinds.split(result)  # type: ignore[misc]
        values, offsets = map_results([parts["values"], parts["offsets"]], change)
        return kinds.JOINS[kind](values, offsets, parts["packed"])
    if isinstance(result, Tensor | int | float):
        return change(result)
    if isinstance(result, tuple | list):
        changed = [map_results(each, change) for each in result]
        return getattr(result, "_make", type(result))(changed)
    return result
