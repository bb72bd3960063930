"""A module as calls of operators, on sizes that are free. It is what a file holds."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import serrate.operators.everything  # noqa: F401
from serrate.amp import autocast
from serrate.compiler.trace import Origin
from serrate.core import dtypes
from serrate.core.operator import Operator
from serrate.core.registry import OPERATORS
from serrate.core.tensor import Tensor
from serrate.export.errors import ExportError, place
from serrate.export.recording import Refusal
from serrate.export.symbols import ARITHMETIC, COMPARISONS
from serrate.export.terms import Term, Values, builder, map_results

# Methods that are no operators, and that look at sizes or strides themselves.
METHODS = (
    *("__getitem__", "__setitem__", "detach", "is_contiguous", "permute", "to_padded_tensor"),
    *("t_", "transpose_", "squeeze_", "unsqueeze_", "swapaxes_", "swapdims_"),
)
_QUERIES = ("dim", "size", "stride", "storage_offset")


class Node(NamedTuple):
    kind: str  # "operator", "in place", "method", "arithmetic" or "assumption".
    name: str
    args: list[Term]
    keywords: dict[str, Term]
    results: list[int]  # The values that it gives.
    origin: Origin
    autocast: str | None = None  # The dtype, if it is on.
    text: str = ""  # An assumption in words.


class Input(NamedTuple):
    name: str
    dtype: str  # Or "int" or "float".
    example: Any  # The shape, or the number.


class Graph(NamedTuple):
    """The first values are the inputs."""

    inputs: list[Input]
    arguments: Term  # The positional ones, and those by keyword.
    constants: dict[int, Tensor]
    nodes: list[Node]
    result: Term
    default_dtype: str


class Call:
    """A node that is ready to run."""

    def __init__(self, node: Node) -> None:
        self.node, self._function = node, _function(node)
        self._args = builder(node.args)
        self._keywords = {name: builder(each) for name, each in node.keywords.items()}
        self._autocast = node.autocast and dtypes.named(node.autocast)

    def __call__(self, values: Values) -> Any:
        args = self._args(values)
        keywords = {name: each(values) for name, each in self._keywords.items()}
        try:
            if not self._autocast:
                return self._function(*args, **keywords)
            with autocast("cpu", self._autocast, cache_enabled=False):
                return self._function(*args, **keywords)
        except Refusal as refusal:
            raise refused(self.node, str(refusal)) from None

    def replay(self, values: Values) -> None:
        node, results = self.node, []
        try:
            result = self(values)
        except ExportError:
            raise
        except Exception as error:
            error.add_note(f"export: {node.name} was called at {place(node.origin)}")
            raise
        if type(result) is Tensor:
            results.append(result)
        else:
            map_results(result, lambda each: results.append(each) or each)  # type: ignore[func-returns-value]
        if len(results) != len(node.results):
            raise ExportError(
                f"export: {node.name} at {place(node.origin)} gave {len(node.results)} results "
                f"for the example, and gives {len(results)} here; pass sizes like the example's, "
                "or export a module that does not loop over that dimension"
            )
        values.update(zip(node.results, results, strict=True))


def refused(node: Node, reason: str) -> ExportError:
    name = {"__getitem__": "indexing", "__setitem__": "assigning to an index"}.get(node.name)
    name = name or node.name + "_" * (node.kind == "in place")
    return ExportError(f"export: {name} at {place(node.origin)} cannot be exported: {reason}")


def operator_of(node: Node) -> Operator | None:
    if node.kind not in ("operator", "in place"):
        return None
    if node.name not in OPERATORS:
        raise ValueError(f"it names the unknown operator {node.name!r}")
    return OPERATORS[node.name]


def _function(node: Node) -> Callable[..., Any]:
    kind, name = node.kind, node.name
    if op := operator_of(node):
        return op.function if kind == "operator" else op.inplace  # type: ignore[attr-defined]
    if kind == "method" and name in (*METHODS, *_QUERIES):
        return lambda *args, **kwargs: _call_method(name, args, kwargs)
    if kind == "arithmetic" and name in ARITHMETIC:
        return lambda *numbers: ARITHMETIC[name][0](*_checked(numbers))
    if kind == "assumption" and name in COMPARISONS:
        return lambda *numbers: _check_assumption(node, *_checked(numbers))
    raise ValueError(f"it names the unknown {kind} {name!r}")


def _call_method(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if not isinstance(args[0], Tensor):
        raise TypeError(f"export: {name} is a method of tensors, but got {type(args[0]).__name__}")
    return getattr(args[0], name)(*args[1:], **kwargs)


def _checked(numbers: Sequence[Any]) -> Sequence[Any]:
    for each in numbers:
        if not isinstance(each, int | float) or (isinstance(each, int) and each.bit_length() > 256):
            raise TypeError(f"export: arithmetic is on numbers, but got a {type(each).__name__}")
    return numbers


def _check_assumption(node: Node, left: float, right: float) -> None:
    test, sign, _ = COMPARISONS[node.name]
    if not test(left, right):
        raise ExportError(
            f"export: the plan assumes that {node.text}, because of {place(node.origin)}, but "
            f"here that would be {left} {sign} {right}; pass inputs for which it holds, or export "
            "again with an example like this one"
        )
