"""`serrate.compile` as a user meets it."""

import copy
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import serrate as torch
from serrate import compiler, nn
from serrate.compiler import engine
from serrate.core.mode import local
from tests.operators.table.rows import assert_close

always = partial(torch.compile, mode="max-autotune")


@pytest.fixture(autouse=True)
def fresh():
    compiler.reset()


def model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 8), nn.GELU(), nn.Dropout(0.25), nn.Linear(8, 1))


class TestAnyPython:
    def test_branches_prints_and_closures(self, capsys):
        seen = []

        @always
        def function(x):
            y = x + len(seen)
            seen.append(y)
            print(y)
            return y * 2 if y.sum() > 2 else -y

        assert [function(torch.ones(2)).tolist() for _ in range(2)] == [[-1, -1], [4, 4]]
        assert capsys.readouterr().out == "tensor([1., 1.])\ntensor([2., 2.])\n"

    def test_writes_keep_their_order(self):
        a = torch.ones(2)
        before, after = always(lambda: (a * 2, a.add_(5).unsqueeze_(0) * 2))()
        assert (before.tolist(), after.tolist(), a._version) == ([2, 2], [[12, 12]], 2)

    def test_memory_that_numpy_sees_is_never_deferred(self):
        array, private = np.ones(2), torch.ones(2)

        @always
        def function():
            results = torch.from_numpy(array) * 2, private * 3
            array[:] = 7
            private.numpy()[:] = 7
            return results

        assert [each.tolist() for each in function()] == [[2, 2], [3, 3]]

    def test_draws_are_reserved_when_recorded(self):
        def function():
            torch.manual_seed(0)
            return torch.rand(3), torch.rand(3), torch.manual_seed(1) and torch.randn(2)

        assert all(map(torch.equal, always(function)(), function()))

    def test_an_exception_runs_what_came_before_it(self):
        a = torch.ones(2)
        with pytest.raises(RuntimeError, match="broadcast"):
            always(lambda: a.add_(1).add_(torch.ones(3)))()
        assert a.tolist() == [2, 2] and not local.mode.intercepted

    def test_a_bad_index_can_be_caught_inside(self):
        @always
        def function(x, index):
            try:
                return x[index]
            except IndexError:
                return -x

        assert function(torch.ones(2), torch.tensor([5])).tolist() == [-1, -1]

    def test_an_error_found_late_names_its_line_and_spoils_only_what_follows(self):
        a, kept = torch.ones(2), []

        @always
        def function():
            kept.append(a.mul_(2) + 1)
            kept.append(a[torch.arange(2) + 1].exp())
            a.zero_()

        with pytest.raises(IndexError) as caught:
            function()
        line = function.__wrapped__.__code__.co_firstlineno + 3
        assert caught.value.__notes__ == [f'compile: it was called at "{__file__}", line {line}']
        assert a.tolist() == [2, 2] and kept[0].tolist() == [3, 3]
        with pytest.raises(RuntimeError, match="never computed"):
            kept[1].sum().item()

    def test_functions_hooks_and_user_kernels(self):
        @torch.kernel
        def twice(x):
            x[0] *= 2

        class Double(torch.autograd.Function):
            forward = staticmethod(lambda ctx, x: twice(y := x + 0) or y)
            backward = staticmethod(lambda ctx, grad: grad * 2)

        @always
        def step(x):
            y = Double.apply(x * 3)
            y.register_hook(lambda grad: grad + 1)
            y.sum().backward()
            return y

        x = torch.ones(1, requires_grad=True)
        assert (step(x).item(), x.grad.item()) == (6, 12)

    def test_another_thread_sees_what_is_waiting(self):
        a = torch.ones(2)
        a + 1

        @always
        def function():
            a.mul_(3)
            with ThreadPoolExecutor(1) as pool:
                return pool.submit(lambda: a + 1).result()

        assert function().tolist() == [4, 4]


class TestModules:
    def train(self, wrap_model=lambda m: m, wrap_step=lambda f: f):
        net = wrap_model(model())
        optimizer = torch.optim.AdamW(net.parameters())

        @wrap_step
        def step(x, rate):
            optimizer.param_groups[0]["lr"] = rate
            optimizer.zero_grad()
            loss = (net(x).squeeze(1) - x.sum(1)).square().mean()
            loss.backward()
            optimizer.step()
            return loss

        losses = [step(torch.randn(5 + n, 4), 0.1 / (n + 1)) for n in range(6)]
        return [losses, list(net.parameters())]

    def test_training_with_backward_outside(self):
        assert_close(self.train(wrap_model=always), self.train())
        assert compiler.stats()["traces"] == 2  # Backward is recorded too.

    def test_a_whole_step(self):
        assert_close(self.train(wrap_step=partial(always, fullgraph=True)), self.train())
        assert compiler.stats()["traces"] <= 2

    def test_in_place(self):
        net = model()
        keys = list(net.state_dict())
        assert net.compile(mode="max-autotune") is None
        assert_close(self.train(wrap_model=lambda _: net), self.train())
        assert compiler.stats()["calls"] == 6 and list(net.state_dict()) == keys
        assert copy.deepcopy(net)._compiled_by is None

    def test_the_wrapper_shares_state_and_can_be_copied(self):
        net = model()
        compiled = always(net).eval()
        compiled.note = 1
        assert net.note == compiled.note == 1 and not net.training
        assert next(iter(compiled.state_dict())) == "_orig_mod.0.weight"
        for twin in (copy.deepcopy(compiled), pickle.loads(pickle.dumps(compiled))):
            assert_close(twin(torch.ones(2, 4)), net(torch.ones(2, 4)))

    def test_threads_share_one(self):
        net, barrier = model().eval(), threading.Barrier(4)
        compiled = always(net)

        def work(seed):
            barrier.wait()
            batches = [torch.full((n, 4), seed / 4) for n in range(2, 40)]
            with torch.no_grad():
                return all(compiled(x).allclose(net(x)) for x in batches)

        with ThreadPoolExecutor(4) as pool:
            assert all(pool.map(work, range(4)))


class TestNumbers:
    def test_a_thousand_calls_compile_nothing_new(self):
        settings = {"temperature": 1.0}

        @always
        def function(x, rate, step):
            scores = (x * rate + step) / settings["temperature"]
            return nn.functional.dropout(scores.tanh(), rate).softmax(1).sum(1)

        random = np.random.default_rng(0)
        for step in range(1000):
            lengths = torch.tensor(random.integers(0, 9, random.integers(1, 20))) + 1
            x = torch.nested.nested_tensor_from_jagged(
                torch.ones(lengths.sum(), 4), lengths=lengths
            )
            settings["temperature"] = 1 + step / 7
            assert function(x, random.uniform(0.1, 0.9), step).allclose(torch.ones(()))
            if step == 3:
                early = compiler.stats()
        assert compiler.stats() == early | {"calls": 1000}

    def test_they_keep_pythons_precision_and_pytorchs_promotion(self):
        compiled = always(lambda x, k: x * k + 0)
        assert compiled(torch.ones(1, dtype=torch.float64), 0.1).item() == 0.1
        assert compiled(torch.ones(1, dtype=torch.int64), 2**60 + 1).item() == 2**60 + 1
        assert compiled(torch.ones(1), 2**70).item() == 2.0**70
        integers = torch.ones(1, dtype=torch.int8)
        assert [compiled(integers, k).dtype for k in (2, 2.0)] == [torch.int8, torch.float32]


class TestControls:
    def test_small_work_goes_back_to_eager_and_large_work_does_not(self):
        compiled = torch.compile(lambda x: (x * 2 + 1).relu())
        for size, eager_calls in [(8, 0), (8, 1), (1 << 20, 1), (1 << 20, 1)]:
            compiled(torch.ones(size))
            assert compiler.stats()["eager_calls"] == eager_calls

    def test_fullgraph_names_the_line(self):
        with pytest.raises(RuntimeError, match=r"test_compile.py\", line \d+ needs a value"):
            torch.compile(lambda x: (x + 1).item(), fullgraph=True)(torch.ones(1))

    def test_static_sizes(self):
        compiled = always(torch.exp, dynamic=False)
        for size in (2, 3, 2):
            compiled(torch.ones(size))
        assert compiler.stats()["traces"] == 2

    def test_disable(self):
        assert torch.compile(torch.exp, disable=True) is torch.exp
        inner = compiler.disable(compiler.is_compiling)
        assert always(lambda: (compiler.is_compiling(), inner()))() == (True, False)

    def test_stances(self):
        compiled, x = always(lambda x: x.add_(1) * 2), torch.ones(2)
        with compiler.set_stance("force_eager"):
            compiled(x)
        compiler.set_stance("eager_on_recompile")(compiled)(x)
        assert compiler.stats()["traces"] == 0
        compiled(x)
        with compiler.set_stance("fail_on_recompile"):
            assert compiled(x).tolist() == [10, 10]
            with pytest.raises(RuntimeError, match=r"step 1 is add\(float64\[1-D\]"):
                compiled(x.double())
        compiled(x.double())

    @pytest.mark.parametrize(
        "options", [{"mode": "fast"}, {"backend": "tvm"}, {"options": {"triton": True}}]
    )
    def test_what_is_unknown_is_refused(self, options):
        with pytest.raises(RuntimeError, match="there is no"):
            torch.compile(torch.exp, **options)

    def test_explain(self, capsys):
        @always
        def function(x, twice):
            y = x.exp() + 1
            if y.sum() > 0:
                y = y * 2 if twice else y.sqrt()
            return y

        function(torch.ones(3), True)
        explanation = compiler.explain(function)(torch.ones(3), False)
        assert explanation.kernels == ["fused(exp, add, sum)", "gt", "sqrt"]
        text = capsys.readouterr().out
        assert "if y.sum() > 0:" in text and "seen before" in text
        assert "step 1 is sqrt(float32[1-D]), where an earlier trace has" in text

    def test_the_cache_and_each_trace_are_bounded(self, monkeypatch):
        monkeypatch.setattr(engine, "_MOST_TRACES", 3)

        @partial(always, backend="eager")
        def function(x, count):
            for _ in range(count):
                x = x + 1
            return x

        assert [function(torch.zeros(1), n).item() for n in (1, 2, 3, 5000)] == [1, 2, 3, 5000]
        assert len(function._engine._plans) == 3 and compiler.stats()["traces"] > 4
