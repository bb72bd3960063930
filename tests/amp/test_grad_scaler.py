import pytest

import serrate as torch


def scaled(factor=1.0, **options):
    weight = torch.ones(2, requires_grad=True)
    scaler = torch.amp.GradScaler("cpu", 4.0, **options)
    scaler.scale((weight * factor).sum()).backward()
    return weight, torch.optim.SGD([weight], lr=0.5), scaler


def test_a_good_step_is_unscaled_and_grows_the_scale():
    weight, optimizer, scaler = scaled(growth_interval=1)
    assert weight.grad.tolist() == [4, 4]
    scaler.step(optimizer)
    scaler.update()
    assert (weight.tolist(), scaler.get_scale()) == ([0.5, 0.5], 8)


def test_an_overflow_is_skipped_and_shrinks_the_scale():
    weight, optimizer, scaler = scaled(3e38)
    scaler.step(optimizer)
    scaler.update()
    other = torch.cpu.amp.GradScaler()
    other.load_state_dict(scaler.state_dict())
    assert (weight.tolist(), other.get_scale()) == ([1, 1], 2)


def test_sparse_gradients():
    table, scaler = torch.nn.Embedding(3, 1, sparse=True), torch.GradScaler("cpu")
    scaler.scale(table(torch.tensor([2, 2])).sum()).backward()
    scaler.unscale_(torch.optim.SGD(table.parameters(), lr=1))
    assert table.weight.grad.to_dense().tolist() == [[0], [0], [2]]


def test_calls_out_of_order_are_refused():
    _, optimizer, scaler = scaled()
    with pytest.raises(AssertionError, match="call step"):
        scaler.update()
    scaler.unscale_(optimizer)
    with pytest.raises(RuntimeError, match="unscaled already"):
        scaler.unscale_(optimizer)
    scaler.step(optimizer)
    with pytest.raises(RuntimeError, match="stepped already"):
        scaler.step(optimizer)


def test_without_a_gpu_it_passes_everything_through():
    with pytest.warns(UserWarning, match="no GPU"):
        scaler = torch.cuda.amp.GradScaler()
    loss = torch.ones(())
    assert scaler.scale(loss) is loss
    assert (scaler.state_dict(), scaler.get_scale()) == ({}, 1)
