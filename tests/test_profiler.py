import json

import pytest

import serrate as torch
from serrate.core.mode import local
from serrate.profiler import profile, record_function, schedule


def work():
    weight = torch.ones(3, 4, requires_grad=True)
    with record_function("forward"):
        loss = torch.mm(torch.ones(2, 3), weight).relu_().sum()
    loss.backward()


def test_operators_nodes_and_blocks_are_counted_and_nested():
    with profile(record_shapes=True, profile_memory=True, with_flops=True, with_stack=True) as run:
        work()
    assert not local.mode.intercepted
    found = {each.key: each for each in run.key_averages()}
    names = "aten::mm", "aten::relu_", "MmBackward0", "forward"
    assert [found[name].count for name in names] == [2, 1, 1, 1]
    product = next(each for each in run.events() if each.name == "aten::mm")
    assert product.input_shapes == [[2, 3], [3, 4]]
    assert (product.flops, product.cpu_memory_usage, product.depth) == (48, 32, 1)
    assert product.stack[0].endswith(": work")
    outermost = sum(each.cpu_time_total for each in run.events() if not each.depth)
    assert run.events().self_cpu_time_total == pytest.approx(outermost)
    table = run.key_averages(group_by_input_shape=True).table("flops", row_limit=2)
    assert (table.count("aten::mm"), "[[2, 3], [3, 4]]" in table) == (2, True)


def test_it_counts_each_call_once_under_autocast_and_compile():
    x = torch.ones(2, 2)
    with torch.autograd.profiler.profile() as run, torch.autocast("cpu"):
        y = torch.compile(lambda x: x.mm(x) + 1, fullgraph=True)(x)
    assert (y.dtype, y.tolist()) == (torch.bfloat16, [[3, 3], [3, 3]])
    assert [each.name for each in run.function_events if not each.depth] == [
        "aten::mm",
        "aten::add",
    ]
    assert str(run).count("aten::mm") == 1


def test_a_schedule_hands_over_each_cycle(tmp_path):
    handler = torch.profiler.tensorboard_trace_handler(str(tmp_path))
    with profile(
        schedule=schedule(wait=1, warmup=1, active=2, repeat=2), on_trace_ready=handler
    ) as run:
        for step in range(10):
            with record_function(f"step {step}"):
                work()
            run.step()
    traces = [json.loads(path.read_text())["traceEvents"] for path in sorted(tmp_path.iterdir())]
    steps = [[x["name"] for x in trace if x["name"].startswith("step")] for trace in traces]
    assert steps == [["step 2", "step 3"], ["step 6", "step 7"]]
    assert all(each["ph"] == "X" and each["dur"] > 0 for each in traces[0])


def test_misuse():
    with profile() as run:
        with pytest.raises(RuntimeError, match="another is running"):
            profile().start()
        with pytest.raises(AssertionError, match="no recording has ended"):
            run.events()
    with pytest.raises(AttributeError, match="cannot sort by 'speed'"):
        run.key_averages().table("speed")
