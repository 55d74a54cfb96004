"""What the loop really hands to the optimizer, and what it trains on."""

import math

import numpy as np
import pytest
import torch
from torch import nn

import tailmean
from tailmean._features.batches import Sampler
from tailmean._nets.network import Branch
from tailmean._results.fold import fold_results
from tailmean._store.run import RunFolder
from tailmean._training.inference import with_fresh_statistics
from tailmean._training.loop import Trajectory

pytestmark = pytest.mark.usefixtures("no_page")


@pytest.fixture
def steps_of(sites, tuned, tmp_path, monkeypatch):
    """Trains one member, and gives each step's optimizer and its groups' learning rates."""
    seen, make = [], Trajectory._new_optimizer

    def watched(self):
        optimizer = make(self)
        optimizer.register_step_pre_hook(
            lambda o, *_: seen.append((o, [group["lr"] for group in o.param_groups]))
        )
        return optimizer

    def train(**settings):
        tailmean.train(sites, tmp_path / "run", **tuned | {"members": 1, "lr": 1e-3} | settings)
        return tuple(zip(*seen, strict=True))

    monkeypatch.setattr(Trajectory, "_new_optimizer", watched)
    return train


def test_irm_gets_a_fresh_optimizer_after_a_tenth_of_the_steps(steps_of):
    optimizers, _ = steps_of(objectives="irm", steps=20)
    assert [o is optimizers[0] for o in optimizers] == [True] * 2 + [False] * 18
    assert all(o is optimizers[2] for o in optimizers[2:])


def test_rates_decay_with_a_fixed_head_and_miros_tenfold_variances(steps_of):
    _, rates = steps_of(objectives="miro", schedule="cosine", steps=4)
    shares = [1, (1 + math.sqrt(0.5)) / 2, 0.5, (1 - math.sqrt(0.5)) / 2]
    np.testing.assert_allclose(rates, np.outer(shares, [1e-3, 0, 1e-2]))


def test_a_whole_network_trains_its_probed_head(steps_of):
    _, rates = steps_of(preset="paper", probe=True, steps=2, average_start=1)
    assert rates[0][:2] == [1e-3, 1e-3]


def test_compiling_covers_objectives_that_ask_for_features(steps_of, monkeypatch):
    calls = []
    monkeypatch.setattr(torch, "compile", lambda f: lambda *a: calls.append(1) or f(*a))
    steps_of(objectives="coral", compile=True, steps=3)
    assert len(calls) == 3


def test_retraining_uses_validation_rows_for_the_length_that_they_chose(
    sites, tuned, tmp_path, monkeypatch
):
    drawn, draw = [], Sampler.draw
    monkeypatch.setattr(Sampler, "draw", lambda *a: drawn.append(draw(*a)) or drawn[-1])
    # No later checkpoint beats the first, at step 4.
    monkeypatch.setattr("tailmean._training.tracks.Tracks._kept_accuracy", lambda *_: 2)
    settings = tuned | {"members": 1, "preset": "full"}
    run = tailmean.train(sites, tmp_path / "run", holdout="south", **settings)
    (member,) = fold_results(RunFolder(run))[0].lead.members
    rows = np.stack([rows for rows, _ in drawn])
    assert len(rows) == 12 + 4
    assert not np.isin(rows[:12], member.rows["validation"]).any()
    assert np.isin(rows[12:], member.rows["validation"]).any()
    assert not np.isin(rows, member.rows["unseen"]).any()


def test_refreshed_statistics_are_those_of_the_batches():
    net = Branch([nn.BatchNorm1d(1)], nn.Identity(), 1, 2)
    net.stages[0].running_mean.fill_(99)
    batches = torch.tensor([[0.0, 2], [4, 8]])[..., None]
    norm = with_fresh_statistics(net, batches).stages[0]
    assert (norm.running_mean.item(), norm.running_var.item()) == pytest.approx((3.5, 5))
    assert (net.stages[0].running_mean.item(), norm.training) == (99, False)
