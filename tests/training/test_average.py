import numpy as np
import pytest
import torch
from torch import nn

from tailmean import MovingAverage
from tailmean._training.average import ExponentialAverage
from tailmean._training.swad import Swad, valley
from tailmean._training.taylor import taylor_terms


@pytest.mark.parametrize(("start", "every"), [(0, 1), (5, 1), (4, 3)])
def test_the_average_is_the_float64_mean_of_steps_t0_to_t(start, every):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3))
    optimizer, average = torch.optim.SGD(net.parameters(), 0.3), MovingAverage(net, start, every)
    places = [t.data_ptr() for t in average.module.state_dict().values()]
    history = [{k: v.double().clone() for k, v in net.state_dict().items()}]
    for step in range(1, 25):
        optimizer.zero_grad()
        (net(torch.randn(8, 4)) - torch.randn(8, 3)).square().mean().backward()
        optimizer.step()
        average.update()
        history.append({k: v.double().clone() for k, v in net.state_dict().items()})
        counted = history[start::every] if step > start else history[-1:]
        for key, value in average.module.state_dict().items():
            values = torch.stack([state[key] for state in counted])
            expected = values.mean(0) if value.is_floating_point() else values[-1]
            torch.testing.assert_close(value.double(), expected, rtol=1e-6, atol=1e-6)
    assert places == [t.data_ptr() for t in average.module.state_dict().values()]


def scalar(dtype=torch.float32):
    return nn.Linear(1, 1, bias=False, dtype=dtype).requires_grad_(False)


def test_the_average_of_a_bfloat16_network_stays_in_float32():
    net = scalar(torch.bfloat16)
    average = MovingAverage(net, start=1)
    for step in range(2000):
        net.weight.fill_(1 + step // 1000)
        average.update()
    assert average.module.weight.dtype == torch.float32
    assert average.module.weight.item() == pytest.approx(1.5, abs=1e-4)


def test_the_ema_has_no_start_up_bias():
    net = scalar()
    net.weight.fill_(1000)
    average = ExponentialAverage(net, decay=0.5)
    for value, expected in [(1, 1), (4, (0.5 + 4) / 1.5), (2, (0.25 + 2 + 2) / 1.75)]:
        net.weight.fill_(value)
        average.update()
        assert average.module.weight.item() == pytest.approx(expected)


CURVES = [
    ([5, 4, 3, 2, 1], None),
    ([5, 3, 1, 1.1, 1.2, 1.1], (2, 5)),
    ([5, 1, 1, 1, 1.2, 2, 2, 2, 2, 2, 2, 0.1, 0.1], (1, 4)),
    ([5, 1, 1, 1, 2, 2, 2, 2, 2, 1.25, 2, 2], (1, 11)),
    ([2, 3, 1, 2, 3, 9, 9, 9, 9, 9], (2, 3)),
]


@pytest.mark.parametrize(("losses", "span"), CURVES)
def test_swad_averages_every_step_of_the_valley_across_restarts(losses, span):
    assert valley(losses) == span
    net, step = scalar(), 0
    swad = Swad(net)
    for loss in losses:
        for _ in range(3):
            step += 1
            net.weight.fill_(step**2)
            swad.update()
        swad.checkpoint(loss)
        state, swad = swad.state_dict(), Swad(net)
        swad.load_state_dict(state)
    first, last = span or (len(losses) - 1,) * 2
    expected = np.mean(np.arange(3 * first + 1, 3 * last + 4) ** 2)
    assert swad.module.weight.item() == pytest.approx(expected)


def test_the_taylor_term_of_a_known_function():
    rows = torch.tensor([1.0, 2.0, -3.0])
    snapshots = [{"a": torch.tensor(a), "b": torch.tensor(b)} for a, b in [(1.0, 5.0), (3.0, 1.0)]]
    # At (2, 3) with d = ±(1, -2): d'Hd / 2 is 3a d_a² = 6 for a³, and d_a d_b = -2 for ab.
    value, term = taylor_terms(lambda w: rows * w["a"] ** 3 + w["a"] * w["b"], snapshots)
    torch.testing.assert_close(value, rows * 8 + 6)
    torch.testing.assert_close(term, rows * 6 - 2)
    assert not taylor_terms(lambda w: rows * w["a"], snapshots)[1].any()
