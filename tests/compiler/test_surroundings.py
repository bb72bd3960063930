"""What goes on around a trace: handlers, settings, threads, forks, interrupts and memory."""

import os
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

import serrate as torch
from serrate import compiler, nn
from serrate.compiler import recording
from serrate.compiler.trace import Memory, Step
from serrate.core.mode import local

always = partial(torch.compile, mode="max-autotune")


@pytest.mark.parametrize("refused", [lambda x: x // (x - 1), lambda x: x[x + 5]])
def test_an_error_about_values_computed_in_the_trace_can_be_caught_inside(refused):
    @partial(always, fullgraph=True)
    def function(x):
        try:
            return refused(x)
        except (RuntimeError, IndexError):
            return -x

    assert function(torch.tensor([1, 2])).tolist() == [-1, -2]


def test_the_default_dtype_is_that_of_the_moment():
    def in_doubles(function):
        torch.set_default_dtype(torch.float64)
        try:
            return function()
        finally:
            torch.set_default_dtype(torch.float32)

    x = torch.tensor([2**24 + 1])
    assert always(in_doubles)(lambda: x / 7).item() == (2**24 + 1) / 7
    is_above = always(lambda: x + 0 > 2.0**24)
    assert (is_above().item(), in_doubles(is_above).item()) == (False, True)


def test_arguments_and_results_may_contain_themselves():
    box = [torch.ones(1)]
    box.append(box)
    assert torch.compile(lambda box: box[0] + 1)(box).item() == 2
    assert always(lambda: box)() is box


def test_another_threads_read_is_no_break():
    weight = torch.ones(1)

    @partial(always, fullgraph=True)
    def function():
        result = weight + 1
        with ThreadPoolExecutor(1) as pool:
            return result + pool.submit(weight.item).result()

    assert function().item() == 3


def test_another_thread_may_combine_what_is_waiting_with_a_tensor_of_the_same_form():
    waiting, other = torch.ones(2), torch.ones(2)
    waiting + other

    @always
    def function():
        waiting.mul_(2)
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(torch.add, waiting, other).result()

    assert function().tolist() == [3, 3]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_a_forked_worker_runs_eagerly():
    @partial(always, fullgraph=True)
    def function(x):
        y = x + 1
        if not (child := os.fork()):
            try:
                os._exit(int((y + 1).item()))
            finally:
                os._exit(99)
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

    assert function(torch.ones(1)) == 3


def test_an_interrupt_while_results_are_handed_out_loses_none():
    class Interrupting(list):
        is_due = True

        def __getitem__(self, slot):
            if self.is_due:
                self.is_due = False
                raise KeyboardInterrupt
            return super().__getitem__(slot)

    def run(trace, *args):
        original(trace, *args)
        trace.memory.roots = Interrupting(trace.memory.roots)

    kept, original = [], None

    @always
    def function(x):
        nonlocal original
        recorder = local.mode.recorder
        original, recorder._run = recorder._run, run
        kept.append(x + 1234)

    with pytest.raises(KeyboardInterrupt):
        function(torch.ones(1))
    assert kept[0].item() == 1235


def test_an_interrupt_while_a_step_is_recorded_spoils_no_later_call(monkeypatch):
    def interrupt(op, *args):
        if op.name == "add":
            raise KeyboardInterrupt
        return Step(op, *args)

    x = torch.ones(1)
    function = always(lambda: x * 4321 + 1)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(recording, "Step", interrupt)
        function()
    assert x._storage.pending is None and function().item() == 4322


class TestMemory:
    def test_a_loop_over_batches_does_not_keep_them_all(self, monkeypatch):
        monkeypatch.setattr(recording, "_MOST_ABANDONED", 4000)

        @always
        def function():
            total, batches = 0, []
            for _ in range(50):
                batch = torch.tensor([1.0] * 250)
                batches.append(weakref.ref(batch._storage.root))
                total = total + batch.sum()
            return total, sum(each() is not None for each in batches)

        total, held = function()
        assert total.item() == 50 * 250 and held <= 10

    def test_a_fused_group_does_not_wait_for_the_end(self, monkeypatch):
        root, held = Memory.root, []

        def watched(self, slot):
            pairs = zip(self.roots, self.sizes, strict=True)
            held.append(sum(size for each, size in pairs if each is not None))
            return root(self, slot)

        monkeypatch.setattr(Memory, "root", watched)
        x = torch.ones(20, 250)
        sums = always(lambda: [(row.cumsum(0) * 2).sum() for row in x])()
        assert [each.item() for each in sums] == [250 * 251] * 20
        assert max(held) < x.nbytes + 3 * x[0].nbytes

    def test_packed_parts_of_a_weight_are_bounded(self):
        x, keys = torch.ones(16, 8), torch.ones(64, 8)
        scores = always(lambda count: x @ keys[:count].T)
        for count in range(40, 64):
            assert all(scores(count).sum() == 128 * count for _ in range(2))
        assert len(keys._storage.derived) <= 6


class TestWrappers:
    def test_explain_keeps_a_methods_self_and_outer_decorators(self):
        class Scale:
            factor = 3

            @torch.no_grad()
            @torch.compile
            def apply(self, x):
                self.result = x * self.factor

        scale = Scale()
        assert compiler.explain(scale.apply)(torch.ones(1, requires_grad=True)).kernels == ["mul"]
        assert scale.result.item() == 3 and not scale.result.requires_grad

    def test_explain_knows_the_traces_of_a_module_compiled_in_place(self):
        net = nn.ReLU()
        net.compile()
        net(torch.ones(1))
        explanation = compiler.explain(net)(torch.ones(2))
        assert (explanation.kernels, explanation.reasons) == (["relu"], [])

    def test_static_and_class_methods(self):
        class Shift:
            amount = 2
            by_one = torch.compile(staticmethod(lambda x: x + 1))
            by_amount = torch.compile(classmethod(lambda cls, x: x + cls.amount))

        assert Shift().by_amount(Shift().by_one(torch.ones(1))).item() == 4

    def test_a_disabled_module_is_still_a_module(self):
        inner = nn.Linear(1, 1)
        net = always(nn.Sequential(compiler.disable(inner), nn.ReLU()))
        assert len(net) == 2 and len(list(net.parameters())) == 2
        assert compiler.explain(net)(torch.ones(1)).kernels == ["relu"]

    def test_a_result_that_is_returned_again_is_watched_once(self):
        cached = torch.ones(1, requires_grad=True) * 2
        function = always(lambda: cached)
        assert function() is function() and len(cached.grad_fn._hooks.before) == 1

    def test_training_and_deletion_are_the_originals(self):
        net = nn.Linear(1, 1)
        compiled = torch.compile(net)
        net.eval()
        assert not compiled.training
        compiled.training = True
        del compiled.bias
        assert net.training and not hasattr(net, "bias")
