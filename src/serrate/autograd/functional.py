"""Jacobians, Hessians and their products with vectors, for functions of tensors.

In each, `inputs` is a tensor or a tuple of them, and so is what `func` returns. With
`create_graph` the results can be differentiated. A derivative that is zero because one thing does
not depend on another is an error if `strict`.
"""

from collections.abc import Callable, Sequence
from typing import Any

from serrate.autograd.grad_mode import enable_grad
from serrate.autograd.products import jacobians, or_zeros, pull_back, push_forward, variable
from serrate.core.tensor import Tensor

__all__ = ["hessian", "hvp", "jacobian", "jvp", "vhp", "vjp"]

Func = Callable[..., Any]


class _Call:
    """`func`, run on stand-ins for its inputs."""

    def __init__(self, name: str, func: Func, inputs: Any, record: bool, strict: bool) -> None:
        self.name, self.record, self.strict, self.given = name, record, strict, inputs
        self.inputs = [variable(each, record) for each in self._tensors("inputs", inputs)]
        self.returned = func(*self.inputs)
        self.outputs = self._tensors("func's results", self.returned)
        self._check_used("result", [each if each.requires_grad else None for each in self.outputs])

    def _tensors(self, what: str, given: Any) -> tuple[Tensor, ...]:
        items = given if isinstance(given, tuple) else (given,)
        for each in items:
            if not isinstance(each, Tensor):
                raise TypeError(
                    f"{self.name}: {what} hold a {type(each).__name__}; "
                    "use a tensor or a tuple of tensors"
                )
        return items

    def _check_used(self, what: str, found: Sequence[Tensor | None]) -> None:
        for index, each in enumerate(found):
            if each is None and self.strict:
                raise RuntimeError(
                    f"{self.name}: the derivative for {what} {index} is zero everywhere; "
                    "pass strict=False to get zeros"
                )

    def vectors(self, v: Any, models: Sequence[Tensor]) -> Sequence[Tensor]:
        shapes = [list(each.shape) for each in models]
        if v is None and len(models) == 1 and models[0].numel() == 1:
            return [models[0].new_ones(shapes[0])]
        vectors = () if v is None else self._tensors("the vectors", v)
        if (found := [list(each.shape) for each in vectors]) != shapes:
            raise RuntimeError(f"{self.name}: `v` has shapes {found}; pass tensors of {shapes}")
        return vectors

    def gradients(self) -> list[Tensor]:
        if isinstance(self.returned, tuple) or self.returned.numel() != 1:
            shapes = [list(each.shape) for each in self.outputs]
            raise RuntimeError(f"{self.name}: func's results have shapes {shapes}; return a scalar")
        found = pull_back(self.outputs, self.inputs, self.vectors(None, self.outputs), True)
        self._check_used("input", found)
        return or_zeros(found, self.inputs)

    def arranged(self, items: Sequence[Any], like: Any) -> Any:
        return tuple(items) if isinstance(like, tuple) else items[0]

    def finished(self, found: Sequence[Any], what: str = "input") -> tuple[Any, Any]:
        """The results, with what was found for each input or result."""
        self._check_used(what, found)
        models, like = (
            (self.inputs, self.given) if what == "input" else (self.outputs, self.returned)
        )
        outputs = [each if self.record else each.detach() for each in self.outputs]
        return self.arranged(outputs, self.returned), self.arranged(or_zeros(found, models), like)

    def blocks(self, outputs: Sequence[Tensor], like: Any) -> Any:
        rows = []
        for output in outputs:
            found = jacobians(output, self.inputs, self.record, zeros=not self.strict)
            self._check_used("input", found)
            rows.append(self.arranged(found, self.given))
        return self.arranged(rows, like)


def _check_strategy(name: str, strategy: str, vectorize: bool, strict: bool) -> None:
    if strategy not in ("reverse-mode", "forward-mode"):
        raise AssertionError(
            f"{name}: the strategy is {strategy!r}; use 'reverse-mode' or 'forward-mode'"
        )
    if vectorize and strict:
        raise RuntimeError(f"{name}: `vectorize` does not go with `strict`; drop one")


@enable_grad()
def vjp(
    func: Func, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """`func(*inputs)`, and `v` times its Jacobian. A scalar result needs no `v`."""
    call = _Call("vjp", func, inputs, create_graph, strict)
    weights = call.vectors(v, call.outputs)
    return call.finished(pull_back(call.outputs, call.inputs, weights, create_graph))


@enable_grad()
def jvp(
    func: Func, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """`func(*inputs)`, and its Jacobian times `v`. It takes second derivatives of `func`."""
    call = _Call("jvp", func, inputs, create_graph, strict)
    tangents = call.vectors(v, call.inputs)
    return call.finished(push_forward(call.outputs, call.inputs, tangents, create_graph), "result")


@enable_grad()
def jacobian(
    func: Func,
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> Any:
    """The derivatives of `func`: at `[i][j]`, those of result `i` by input `j`.

    There is one backward pass for each element of the results, whatever `vectorize` and `strategy`.
    """
    _check_strategy("jacobian", strategy, vectorize, strict)
    call = _Call("jacobian", func, inputs, create_graph, strict)
    return call.blocks(call.outputs, call.returned)


@enable_grad()
def hessian(
    func: Func,
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    outer_jacobian_strategy: str = "reverse-mode",
) -> Any:
    """The second derivatives of a scalar `func`: at `[i][j]`, those by inputs `i` and `j`.

    There is one backward pass for each element of the inputs, whatever the last two arguments.
    """
    _check_strategy("hessian", outer_jacobian_strategy, vectorize, strict)
    call = _Call("hessian", func, inputs, create_graph, strict)
    return call.blocks(call.gradients(), inputs)


@enable_grad()
def vhp(
    func: Func, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """The scalar `func(*inputs)`, and `v` times its Hessian."""
    call = _Call("vhp", func, inputs, create_graph, strict)
    weights = call.vectors(v, call.inputs)
    return call.finished(pull_back(call.gradients(), call.inputs, weights, create_graph))


@enable_grad()
def hvp(
    func: Func, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """The scalar `func(*inputs)`, and its Hessian times `v`. `vhp` is quicker, and mostly equal."""
    call = _Call("hvp", func, inputs, create_graph, strict)
    tangents = call.vectors(v, call.inputs)
    return call.finished(push_forward(call.gradients(), call.inputs, tangents, create_graph))
