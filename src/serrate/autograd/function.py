"""`Function`: an operator whose forward and backward the user writes."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from serrate.autograd import views, watching
from serrate.autograd.grad_mode import no_grad
from serrate.autograd.graph import Grads, Node, Saved, connect, next_order, packed, released_error
from serrate.core import writing
from serrate.core.mode import local
from serrate.core.tensor import Spec, Tensor, alias, check_dense, edge_of, uninitialised


class FunctionCtx(Node):
    """What `forward` leaves for `backward`. Any attribute may be set on it."""

    def __init__(self, function: type["Function"], args: Sequence[Any]) -> None:
        recording = local.mode.grad_enabled
        self._function, self._order = function, next_order()
        self._is_tensor = [isinstance(each, Tensor) for each in args]
        edges = [edge_of(each._carrier()) if isinstance(each, Tensor) else None for each in args]
        self._edges = [edge if recording else None for edge in edges]
        self.needs_input_grad = tuple(edge is not None for edge in edges)
        self._to_save: Sequence[Tensor | None] = ()
        self._saved: list[Saved | None] | None = []
        self._dirty: Sequence[Tensor] = ()
        self._constant: Sequence[Tensor] = ()
        self._materialize = True
        self._specs: list[Spec | None] = []
        self._jagged: dict[int, Tensor] = {}  # For each jagged result, one that is arranged alike.

    def name(self) -> str:
        return self._function.__name__ + "Backward"

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keep tensors for `saved_tensors`, checked against changes and freed after `backward`."""
        for each in tensors:
            if each is not None and not isinstance(each, Tensor):
                raise TypeError(
                    f"save_for_backward: got a {type(each).__name__}; set it on ctx instead"
                )
        self._to_save = tensors

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        """The tensors given to `save_for_backward`."""
        if self._saved is None:
            raise released_error(self)
        return tuple(each and each.unpack(self) for each in self._saved)

    def mark_dirty(self, *args: Tensor) -> None:
        """Declare arguments that `forward` changed in place. It must also return them."""
        self._dirty = args

    def mark_non_differentiable(self, *args: Tensor) -> None:
        """Declare results that have no gradient."""
        self._constant = args

    def set_materialize_grads(self, value: bool) -> None:
        """Choose whether `backward` gets zeros, or None, for a result that was not used."""
        self._materialize = value

    def _backward(self, grads: Grads, wanted: Sequence[bool]) -> Grads:
        for index, spec in enumerate(self._specs):
            if grads[index] is None and spec and spec.device and self._materialize:
                grads[index] = uninitialised(spec, spec.device).zero_()
        for index, model in self._jagged.items():
            if (grad := grads[index]) is not None:
                grads[index] = model._with_values(grad)
        found = self._function.backward(self, *grads)
        found = list(found) if isinstance(found, tuple | list) else [found]
        count = len(self._edges)
        if len(found) < count or any(each is not None for each in found[count:]):
            raise RuntimeError(
                f"{self.name()}: backward returned {len(found)} gradients; "
                f"return one for each of forward's {count} arguments"
            )
        for position, (each, is_tensor) in enumerate(zip(found, self._is_tensor, strict=False)):
            if each is not None and not (is_tensor and isinstance(each, Tensor)):
                raise RuntimeError(
                    f"{self.name()}: gradient {position} is a {type(each).__name__}; "
                    "return a tensor for a tensor argument, and otherwise None"
                )
        return [each if each is None else each._carrier() for each in found[:count]]

    def _release(self) -> None:
        if self._saved:
            self._saved = None

    def _pack_saved(self) -> None:
        self._saved = packed(self._saved)

    def _adopt(self, args: Sequence[Any], results: list[Any]) -> None:
        """Put the results in the graph. Those that are not ours to change are replaced."""
        name, returned = self._function.__name__, list(results)
        self._result_count = len(results)
        for tensor in self._dirty:
            if _find(tensor, args) is None or _find(tensor, results) is None:
                raise RuntimeError(
                    f"{name}: a tensor marked dirty must be an argument, and be returned"
                )
        for index, result in enumerate(results):
            is_tensor = isinstance(result, Tensor)
            if is_tensor and result.is_nested:
                self._adopt_jagged(index, result, args, results)
                continue
            self._specs.append(
                Spec(result._shape, result._dtype, None, result.device) if is_tensor else None
            )
            if not is_tensor or not result._dtype._is_inexact:
                continue
            if _find(result, self._constant) is not None:
                results[index] = result.detach()
                continue
            check_dense(f"{name}, result {index}", result)
            if _find(result, self._dirty) is not None:
                views.check_rewritable(name, result)
                if result._base is not None and len(results) > 1:
                    raise RuntimeError(
                        f"{name}: a Function that writes to a view must return only that"
                    )
                views.rewrite_history(result, self, index, _find(result, args) or 0)
            else:
                results[index] = _as_new_result(result, args)
                connect(results[index], self, index)
        self._save(args, returned)

    def _adopt_jagged(
        self, index: int, result: Tensor, args: Sequence[Any], results: list[Any]
    ) -> None:
        if _find(result, self._dirty) is not None:
            check_dense(f"{self._function.__name__}, mark_dirty", result)
        values = result._carrier()
        self._specs.append(Spec(values._shape, values._dtype, None, values.device))
        # On no memory of its own, so that the node does not keep the result's.
        self._jagged[index] = result._with_values(values.new_empty(()).expand(values._shape))
        results[index] = result.detach()
        if values._dtype._is_inexact and _find(result, self._constant) is None:
            results[index] = result._with_values(fresh := _as_new_result(values, args))
            connect(fresh, self, index)

    def _save(self, args: Sequence[Any], returned: list[Any]) -> None:
        self._saved = []
        for tensor in self._to_save:
            is_own = _find(tensor, self._dirty) is not None or _find(tensor, args) is None
            result = (
                _find(tensor, returned)
                if is_own and _find(tensor, self._constant) is None
                else None
            )
            self._saved.append(None if tensor is None else Saved(tensor, result))


def _find(tensor: Any, among: Sequence[Any]) -> int | None:
    return next((position for position, each in enumerate(among) if each is tensor), None)


def _as_new_result(result: Tensor, args: Sequence[Any]) -> Tensor:
    fresh = alias(result)
    for arg in args:
        if isinstance(arg, Tensor) and arg._storage is result._storage:
            # A view of an argument. Writes to either could not pass through our backward.
            arg = arg._carrier()
            base = fresh._base = arg if arg._base is None else arg._base
            fresh._base_edge = base._edge
            vars(fresh)["_sealed"] = True
    return fresh


class Function:
    """Subclass it with static `forward(ctx, ...)` and `backward(ctx, *grads)`, and call `apply`.

    With a static `setup_context(ctx, inputs, output)`, `forward` takes no `ctx`.
    """

    @staticmethod
    def forward(*args: Any, **kwargs: Any) -> Any:
        """Compute the results. Nothing is recorded in here."""
        raise NotImplementedError("a Function needs a static method `forward`")

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        """Save what `backward` needs, if `forward` is written without `ctx`."""
        raise NotImplementedError

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Any) -> Any:
        """Return a gradient, or None, for each argument of `forward`."""
        raise NotImplementedError(
            "a Function needs a static method `backward` to be differentiated"
        )

    @classmethod
    def apply(cls, *args: Any) -> Any:
        """Run `forward`, and record it for `backward`."""
        for arg in args if local.mode.grad_enabled else ():
            # Its history is in its values, where the node's edges would not lead.
            if isinstance(arg, Tensor) and arg.is_sparse and arg.requires_grad:
                check_dense(f"{cls.__name__}.apply", arg)
        ctx = FunctionCtx(cls, args)
        with no_grad():
            if cls.setup_context is Function.setup_context:
                output = cls.forward(ctx, *args)
            else:
                output = cls.forward(*args)
                cls.setup_context(ctx, args, output)
        for tensor in ctx._dirty:
            writing.count_write(tensor)
        results = list(output) if isinstance(output, tuple) else [output]
        if any(ctx._edges):
            ctx._adopt(args, results)
        ctx._to_save = ctx._dirty = ctx._constant = ()
        if any(ctx._edges):
            watching.inspect_node(ctx)
        return tuple(results) if isinstance(output, tuple) else results[0]


class _Undifferentiable(Node):
    def __init__(self, count: int, sources: Sequence[Any]) -> None:
        self._result_count, self._edges, self._order = count, sources, next_order()

    def _backward(self, grads: Grads, wanted: Sequence[bool]) -> Grads:
        raise RuntimeError("a backward marked once_differentiable cannot be differentiated again")


def once_differentiable(fn: Callable[..., Any]) -> Callable[..., Any]:
    """Mark a `backward` that is not written in operators, so that a second derivative raises."""

    @functools.wraps(fn)
    def backward(ctx: FunctionCtx, *grads: Any) -> Any:
        with no_grad():
            found = fn(ctx, *grads)
        if not local.mode.grad_enabled:
            return found
        results = found if isinstance(found, tuple) else (found,)
        sources = [*ctx._edges, *(edge_of(each._carrier()) for each in grads if each is not None)]
        node = _Undifferentiable(len(results), sources)
        results = tuple(each if each is None else each.detach() for each in results)
        for index, result in enumerate(results):
            if result is not None:
                connect(result._carrier(), node, index)
        return results

    return backward
