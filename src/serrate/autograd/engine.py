"""Runs the graph backward. It loops and never recurses, so depth is no limit."""

import heapq
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from serrate.autograd import watching
from serrate.autograd.grad_mode import set_grad_enabled
from serrate.autograd.graph import AccumulateGrad, Grads, Node, accumulate
from serrate.core.mode import local
from serrate.core.tensor import Edge, Tensor, edge_of

Tensors = Tensor | Sequence[Tensor]
Gradients = Tensor | Sequence[Tensor | None] | None


def backward(
    tensors: Tensors,
    grad_tensors: Gradients = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    inputs: Tensors | None = None,
) -> None:
    """Add the gradients of `tensors` to the `.grad` of every leaf, or only of `inputs`.

    `grad_tensors` weights each tensor's elements, and may be left out for a scalar. Saved tensors
    are freed on the way unless `retain_graph`. With `create_graph` the gradients are recorded, and
    can be differentiated in their turn.
    """
    roots = _roots("backward", tensors, grad_tensors)
    targets = None
    if inputs is not None:
        leaves = _as_tuple(inputs)
        targets = _edges("backward", "input", leaves)
        for tensor in leaves:
            tensor.retain_grad()
    _Pass(roots, targets, retain_graph, create_graph, capture=False).run()


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Gradients = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    allow_unused: bool | None = None,
    materialize_grads: bool = False,
) -> tuple[Any, ...]:
    """The gradients of `outputs` with respect to `inputs`. No `.grad` is touched.

    An input that the outputs do not depend on is an error, unless `allow_unused` makes its
    gradient None or `materialize_grads` makes it zeros.
    """
    if materialize_grads and allow_unused is False:
        raise ValueError(
            "grad: materialize_grads needs unused inputs allowed; leave out allow_unused"
        )
    inputs = _as_tuple(inputs)
    roots, targets = _roots("grad", outputs, grad_outputs), _edges("grad", "input", inputs)
    run = _Pass(roots, targets, retain_graph, create_graph, capture=True)
    for position, edge in enumerate(targets):
        if edge[0] not in run.waiting and not (allow_unused or materialize_grads):
            raise RuntimeError(
                f"grad: the outputs do not depend on input {position}; "
                "pass allow_unused=True to get None for it"
            )
    run.run()
    found = [run.captured.get(edge[:2]) for edge in targets]
    zeros_for_none = materialize_grads or not allow_unused
    for position, tensor in enumerate(inputs):
        if found[position] is None and zeros_for_none:
            found[position] = tensor.new_zeros(targets[position][2]).requires_grad_(create_graph)
    return tuple(
        each if each is None else tensor._with_values(each)
        for tensor, each in zip(inputs, found, strict=True)
    )


def after_this_pass(callback: Callable[[], None]) -> None:
    """For a hook: have the pass that is running call this as it ends, even by an exception."""
    local.mode.after_pass.append(callback)


def _as_tuple(things: Any) -> tuple[Any, ...]:
    return (
        tuple(things)
        if isinstance(things, Iterable) and not isinstance(things, Tensor)
        else (things,)
    )


def _edges(name: str, what: str, tensors: Sequence[Any]) -> list[Edge]:
    if not tensors:
        raise RuntimeError(f"{name}: there is no {what}; pass at least one tensor")
    edges = []
    for position, tensor in enumerate(tensors):
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{name}: {what} {position} is a {type(tensor).__name__}; pass tensors")
        if (edge := edge_of(tensor._carrier())) is None:
            raise RuntimeError(
                f"{name}: {what} {position} does not require gradients; compute it outside "
                "no_grad(), from tensors that have requires_grad=True"
            )
        edges.append(edge)
    return edges


def _roots(name: str, tensors: Tensors, gradients: Gradients) -> list[tuple[Edge, Tensor]]:
    outputs = _as_tuple(tensors)
    edges = _edges(name, "output", outputs)
    seeds = (None,) * len(outputs) if gradients is None else _as_tuple(gradients)
    if len(seeds) != len(outputs):
        raise RuntimeError(
            f"{name}: {len(outputs)} outputs have {len(seeds)} gradients; pass one each"
        )
    roots = []
    for position, (output, edge, seed) in enumerate(zip(outputs, edges, seeds, strict=True)):
        if output._dtype.is_complex and not (isinstance(seed, Tensor) and seed._dtype.is_complex):
            raise RuntimeError(
                f"{name}: output {position} is complex; make it real, as abs() does, or pass a "
                "complex tensor as its gradient"
            )
        if seed is not None:
            seed = output._values_of(name, seed)
        output = output._carrier()
        if seed is None and output.numel() == 1:
            seed = output.new_ones(output._shape)
        if not isinstance(seed, Tensor) or seed._shape != output._shape:
            raise RuntimeError(
                f"{name}: output {position} has shape {list(output._shape)}; reduce it to a "
                "scalar, or pass a tensor of that shape as its gradient"
            )
        roots.append((edge, seed))
    return roots


class _Pass:
    """One run backward, towards `targets` or else towards every leaf."""

    def __init__(
        self,
        roots: list[tuple[Edge, Tensor]],
        targets: list[Edge] | None,
        retain_graph: bool | None,
        create_graph: bool,
        capture: bool,
    ) -> None:
        self.roots = roots
        self.keep = create_graph if retain_graph is None else retain_graph
        self.create_graph = create_graph
        self.capture = capture
        self.targets = None if targets is None else {edge[:2] for edge in targets}
        self.captured: dict[tuple[Node, int], Tensor | None] = {}
        self.buffers: dict[Node, Grads] = {}
        self.waiting = self.count_senders()  # For each node that takes part, gradients to come.

    def count_senders(self) -> dict[Node, int]:
        senders: dict[Node, list[Node]] = {edge[0]: [] for edge, _ in self.roots}
        stack = list(senders)
        while stack:
            node = stack.pop()
            for edge in node._edges:
                if edge is not None:
                    if edge[0] not in senders:
                        senders[edge[0]] = []
                        stack.append(edge[0])
                    senders[edge[0]].append(node)
        if self.targets is None:
            return {node: len(each) for node, each in senders.items()}
        waiting: dict[Node, int] = {}
        stack = [node for node, _ in self.targets if node in senders]
        while stack:
            if (node := stack.pop()) not in waiting:
                waiting[node] = len(senders[node])
                stack += senders[node]
        return waiting

    def run(self) -> None:
        mode = local.mode
        outer, mode.after_pass = mode.after_pass, []
        was_partial, mode.partial_pass = mode.partial_pass, self.targets is not None
        try:
            mode.without_autocast(self.walk)
        finally:
            mode.partial_pass = was_partial
            callbacks, mode.after_pass = mode.after_pass, outer
            for callback in callbacks:
                callback()

    def walk(self) -> None:
        waiting, step = self.waiting, self.step
        if watching.detector is not None:
            step = watching.detector.checking(step)
        if local.mode.profiler is not None:
            step = local.mode.profiler.timing_nodes(step)
        with set_grad_enabled(self.create_graph):
            for root, seed in self.roots:
                self.send(None, root, seed)
            # `id` only settles ties, which are between leaves, whose order changes no result.
            ready = [
                (-node._order, id(node), node) for node in self.buffers if waiting.get(node) == 0
            ]
            heapq.heapify(ready)
            while ready:
                node = heapq.heappop(ready)[2]
                step(node)
                del waiting[node]
                for edge in node._edges:
                    if edge is not None and (child := edge[0]) in waiting:
                        waiting[child] -= 1
                        if not waiting[child]:
                            heapq.heappush(ready, (-child._order, id(child), child))

    def step(self, node: Node) -> Grads:
        """Run the node, and return the gradients that it gave."""
        grads = self.buffers.pop(node, None)
        if grads is None:
            return []
        if node._hooks or self.capture:
            self.observe(node, grads)
        wanted = [edge is not None and edge[0] in self.waiting for edge in node._edges]
        if not any(wanted) and (self.capture or not isinstance(node, AccumulateGrad)):
            return []
        hooks = node._hooks
        for hook in list(hooks.before.values()) if hooks else ():
            grads = _replaced(grads, hook(tuple(grads)))
        given = tuple(grads) if hooks and hooks.after else ()
        found = list(node._backward(grads, wanted))
        for hook in list(hooks.after.values()) if hooks else ():
            found = _replaced(found, hook(tuple(found), given))
        if not self.keep:
            node._release()
        for edge, is_wanted, each in zip(node._edges, wanted, found, strict=True):
            if is_wanted and edge is not None and each is not None:
                self.send(node, edge, each)
        return found

    def observe(self, node: Node, grads: Grads) -> None:
        """Show the gradients of the node's results to tensor hooks, `retain_grad` and `grad`."""
        for index, hook in list(node._hooks.on_result.values()) if node._hooks else ():
            if (each := grads[index]) is not None:
                grads[index] = _hooked(each, hook)
        for index, each in enumerate(grads):
            asked = self.targets is None or (node, index) in self.targets
            if self.capture:
                if asked:
                    self.captured[node, index] = each
            elif node._hooks and index in node._hooks.retained and each is not None:
                tensor = node._hooks.retained[index]()
                if tensor is not None:
                    accumulate(tensor, [each])

    def send(self, sender: Node | None, edge: Edge, grad: Tensor) -> None:
        node, index, shape, dtype = edge
        if grad._shape != shape:
            grad = _unbroadcast(sender, grad, shape)
        if grad._dtype is not dtype:
            grad = (grad if dtype.is_complex else grad.real).to(dtype)
        grads = self.buffers.get(node)
        if grads is None:
            grads = self.buffers[node] = [None] * node._result_count
        earlier = grads[index]
        grads[index] = grad if earlier is None else earlier + grad


def _unbroadcast(sender: Node | None, grad: Tensor, shape: tuple[int, ...]) -> Tensor:
    pairs = zip(reversed(shape), reversed(grad._shape), strict=False)
    if grad.ndim < len(shape) or any(size not in (1, other) for size, other in pairs):
        raise RuntimeError(
            f"{sender} gave a gradient of shape {list(grad._shape)} for a tensor of shape "
            f"{list(shape)}; the two must match"
        )
    return grad.sum_to_size(shape)


def _hooked(grad: Tensor, hook: Callable[[Tensor], Any]) -> Tensor:
    new = hook(grad)
    if new is None:
        return grad
    if not isinstance(new, Tensor) or (new._shape, new._dtype) != (grad._shape, grad._dtype):
        raise RuntimeError(
            f"the hook {hook!r} must return None, or a {grad._dtype} tensor of shape "
            f"{list(grad._shape)}"
        )
    return new


def _replaced(grads: Grads, new: Any) -> Grads:
    if new is None:
        return grads
    if len(new) != len(grads) or not all(each is None or isinstance(each, Tensor) for each in new):
        raise RuntimeError(f"a node's hook must return None, or a tuple of {len(grads)} gradients")
    return list(new)
