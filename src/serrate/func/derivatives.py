"""Derivatives as functions. Arguments and results may be nests of tuples, lists and dicts.

With `has_aux`, the function returns a pair, whose second part is handed back undifferentiated.
"""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

from serrate.autograd.grad_mode import enable_grad, inference_mode
from serrate.autograd.products import jacobians, or_zeros, pull_back, push_forward, variable
from serrate.core import trees
from serrate.core.mode import local
from serrate.core.tensor import Tensor, edge_of

Func = Callable[..., Any]
Argnums = int | tuple[int, ...]


class _Call:
    """`func`, run with stand-ins for the arguments at `argnums`."""

    def __init__(
        self, name: str, func: Func, args: Any, kwargs: Any, argnums: Argnums, has_aux: bool
    ) -> None:
        self.name, self.has_aux, linked = name, has_aux, local.mode.grad_enabled
        places = self._places(argnums, len(args))
        chosen = tuple(args[place] for place in places)
        self.primals = chosen if isinstance(argnums, tuple) else chosen[0]
        with inference_mode(False), enable_grad():
            self.inputs = [variable(each, linked) for each in self.tensors("an input", chosen)]
            replaced = dict(zip(places, trees.refilled(chosen, self.inputs), strict=True))
            returned = func(*[replaced.get(n, arg) for n, arg in enumerate(args)], **kwargs)
        if has_aux and not (isinstance(returned, tuple) and len(returned) == 2):
            raise RuntimeError(f"{name}: has_aux is set, so the function must return a pair")
        parts: Any = returned if has_aux else (returned, None)
        self.result, self.aux = parts
        self.outputs = self.tensors("a result", self.result)
        # Only then could anyone differentiate what we return.
        self.record = linked and _reaches_beyond(trees.leaves(returned), self.inputs)

    def _places(self, argnums: Any, count: int) -> list[int]:
        numbers = argnums if isinstance(argnums, tuple) else (argnums,)
        places = [n % count for n in numbers if isinstance(n, int) and -count <= n < count]
        if not numbers or len(set(places)) != len(numbers):
            raise RuntimeError(
                f"{self.name}: argnums is {argnums!r}; name one or more of the {count} positional "
                "arguments, each once"
            )
        return places

    def tensors(self, what: str, tree: Any) -> list[Tensor]:
        for each in (found := trees.leaves(tree)):
            if not isinstance(each, Tensor):
                raise RuntimeError(f"{self.name}: {what} is a {type(each).__name__}; use tensors")
        return found

    def matched(self, what: str, given: Any, model: Any) -> list[Tensor]:
        """The tensors of `given`, in the order of the model's."""
        try:
            found = self.tensors(what, trees.spread(given, model))
        except ValueError as error:
            raise RuntimeError(f"{self.name}: for {what}, {error}") from None
        shapes, wanted = ([list(each.shape) for each in trees.leaves(x)] for x in (found, model))
        if shapes != wanted or len(found) != len(trees.leaves(given)):
            raise RuntimeError(f"{self.name}: {what} has shapes {shapes}; pass tensors of {wanted}")
        return found

    def released(self, tree: Any) -> Any:
        if self.record:
            return tree
        return trees.mapped(lambda each: each.detach() if isinstance(each, Tensor) else each, tree)

    def with_aux(self, *parts: Any) -> Any:
        parts += (self.released(self.aux),) * self.has_aux
        return parts if len(parts) > 1 else parts[0]

    def records(self, vectors: Sequence[Tensor]) -> bool:
        is_tracked = self.record or any(each.requires_grad for each in vectors)
        return is_tracked and local.mode.grad_enabled

    def pulled(self, weights: Sequence[Tensor], record: bool) -> Any:
        with inference_mode(False):
            found = pull_back(self.outputs, self.inputs, weights, record)
        return trees.refilled(self.primals, or_zeros(found, self.inputs))


def _reaches_beyond(results: Sequence[Any], inputs: Sequence[Tensor]) -> bool:
    """Whether the results' history has any leaf but these."""
    edges = [edge_of(each._carrier()) for each in results if isinstance(each, Tensor)]
    seen = {edge[0] for each in inputs if each.is_leaf and (edge := edge_of(each._carrier()))}
    while edges:
        edge = edges.pop()
        if edge is not None and (node := edge[0]) not in seen:
            if not node._edges:
                return True
            seen.add(node)
            edges += node._edges
    return False


def _gradient(name: str, func: Func, argnums: Argnums, has_aux: bool, with_value: bool) -> Func:
    @wraps(func, updated=())
    def gradient(*args: Any, **kwargs: Any) -> Any:
        call = _Call(name, func, args, kwargs, argnums, has_aux)
        if not isinstance(call.result, Tensor) or call.result.ndim:
            shapes = [list(each.shape) for each in call.outputs]
            raise RuntimeError(
                f"{name}: the results have shapes {shapes}; return one scalar, or use vjp or jacrev"
            )
        found = call.pulled([call.result.new_ones(())], call.record)
        if with_value:
            return found, call.with_aux(call.released(call.result))
        return call.with_aux(found)

    return gradient


def grad(func: Func, argnums: Argnums = 0, has_aux: bool = False) -> Func:
    """The function that gives a scalar `func`'s gradient by its arguments at `argnums`."""
    return _gradient("grad", func, argnums, has_aux, with_value=False)


def grad_and_value(func: Func, argnums: Argnums = 0, has_aux: bool = False) -> Func:
    """Like `grad`, but the function gives the pair of the gradient and what `func` returned."""
    return _gradient("grad_and_value", func, argnums, has_aux, with_value=True)


def vjp(func: Func, *primals: Any, has_aux: bool = False) -> Any:
    """`func(*primals)`, and a function that multiplies cotangents by its Jacobian."""
    call = _Call("vjp", func, primals, {}, tuple(range(len(primals))), has_aux)

    def multiply(cotangents: Any, *, create_graph: bool | None = None) -> Any:
        weights = call.matched("a cotangent", cotangents, call.result)
        return call.pulled(weights, call.records(weights) if create_graph is None else create_graph)

    return call.with_aux(call.released(call.result), multiply)


def jvp(
    func: Func, primals: Any, tangents: Any, *, strict: bool = False, has_aux: bool = False
) -> Any:
    """`func(*primals)`, and its Jacobian times `tangents`. It takes second derivatives of `func`.

    A result that does not depend on the primals is an error if `strict`.
    """
    if not isinstance(primals, tuple):
        raise RuntimeError(f"jvp: the primals are a {type(primals).__name__}; pass a tuple")
    call = _Call("jvp", func, primals, {}, tuple(range(len(primals))), has_aux)
    vectors = call.matched("a tangent", tangents, primals)
    record = call.records(vectors)
    with inference_mode(False):
        found = push_forward(call.outputs, call.inputs, vectors, record)
    if strict and any(each is None for each in found):
        raise RuntimeError("jvp: a result does not depend on the primals; pass strict=False")
    products = trees.refilled(call.result, or_zeros(found, call.outputs))
    return call.with_aux(call.released(call.result), products)


def jacrev(
    func: Func, argnums: Argnums = 0, *, has_aux: bool = False, chunk_size: int | None = None
) -> Func:
    """The function that gives `func`'s Jacobian: for each result, a block for each argument.

    Rows are found one at a time, which is within any `chunk_size`.
    """
    if chunk_size is not None and chunk_size < 1:
        raise ValueError(f"jacrev: chunk_size is {chunk_size}; pass a positive number, or None")

    @wraps(func, updated=())
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        call = _Call("jacrev", func, args, kwargs, argnums, has_aux)
        if any(each.is_complex() for each in (*call.inputs, *call.outputs)):
            raise RuntimeError("jacrev: an input or result is complex; use view_as_real")
        with inference_mode(False):
            rows = [jacobians(each, call.inputs, call.record) for each in call.outputs]
        blocks = [trees.refilled(call.primals, row) for row in rows]
        return call.with_aux(trees.refilled(call.result, blocks))

    return jacobian


def jacfwd(func: Func, argnums: Argnums = 0, has_aux: bool = False) -> Func:
    """The same as `jacrev`, since derivatives are always taken backward."""
    return jacrev(func, argnums, has_aux=has_aux)


def hessian(func: Func, argnums: Argnums = 0) -> Func:
    """The function that gives `func`'s second derivatives by its arguments at `argnums`."""
    return jacrev(jacrev(func, argnums), argnums)
