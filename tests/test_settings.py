"""What scripts set and ask before they start."""

import pickle
import threading

import pytest

import serrate as torch
import serrate.backends.cudnn as cudnn


def test_no_accelerator_is_claimed():
    for module in (torch.cuda, torch.accelerator, torch.backends.mps, torch.mps, torch.xpu, cudnn):
        assert not module.is_available()
    assert torch.accelerator.current_accelerator() is torch.version.cuda is cudnn.version() is None
    torch.cuda.set_rng_state_all(torch.cuda.get_rng_state_all())
    with pytest.raises(RuntimeError, match="no GPU"):
        torch.cuda.set_rng_state_all([torch.get_rng_state()])


def test_the_default_device_is_the_threads_own_and_yields_to_a_block():
    seen = []
    try:
        with torch.device("cpu"):
            torch.set_default_device("meta")
            assert torch.ones(1).is_cpu
        assert torch.ones(1).is_meta and torch.get_default_device() == torch.device("meta")
        thread = threading.Thread(target=lambda: seen.append(torch.ones(1).is_cpu))
        thread.start()
        thread.join()
    finally:
        torch.set_default_device(None)
    assert seen == [True]
    with pytest.raises(RuntimeError, match="GPU"):
        torch.set_default_device("cuda")
    assert torch.ones(1).is_cpu


def test_demands_are_remembered_and_checked():
    try:
        torch.use_deterministic_algorithms(True, warn_only=True)
        torch.set_float32_matmul_precision("medium")
        torch.set_default_tensor_type(torch.DoubleTensor)
        assert torch.are_deterministic_algorithms_enabled()
        assert torch.is_deterministic_algorithms_warn_only_enabled()
        assert torch.get_float32_matmul_precision() == "medium"
        assert torch.ones(1).dtype is torch.float64
    finally:
        torch.use_deterministic_algorithms(False)
        torch.set_float32_matmul_precision("highest")
        torch.set_default_dtype(torch.float32)
    with pytest.raises(RuntimeError, match="'low'"):
        torch.set_float32_matmul_precision("low")
    with pytest.raises(RuntimeError, match="positive"):
        torch.set_num_interop_threads(0)


def test_fork_rng_undoes_its_draws():
    with torch.random.fork_rng():
        inside = torch.rand(3)
    with torch.random.fork_rng(enabled=False):
        assert torch.equal(torch.rand(3), inside)
    assert not torch.equal(torch.rand(3), inside)


def test_return_types_can_be_named_and_pickled():
    result = torch.tensor([2, 1]).sort()
    assert isinstance(pickle.loads(pickle.dumps(result)), torch.return_types.sort)


def test_in_place_functions():
    x = torch.tensor([-1.0, 2.0])
    assert torch.relu_(x) is x and reversed(x)[torch.newaxis].tolist() == [[2, 0]]
