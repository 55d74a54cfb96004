"""Our loop in float64, beside a plain one written from the equations of Arpit et al."""

import copy
from types import SimpleNamespace

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from tailmean._core.job import Hyperparameters
from tailmean._core.recipe import Probing, Sampling, Training
from tailmean._features.batches import Batches, Sampler
from tailmean._methods.table import METHODS
from tailmean._nets.network import Branch
from tailmean._task.one_class import ONE_CLASS
from tailmean._training.average import MovingAverage
from tailmean._training.loop import Trajectory
from tailmean._training.objective import Objective
from tailmean._training.tracks import Tracks

STEPS, EVERY, START, LR, DECAY = 40, 5, 4, 0.02, 1e-3
RNG = np.random.default_rng(0)
LABELS, DOMAINS = RNG.integers(3, size=300), np.arange(300) % 3
INPUTS = torch.tensor(RNG.normal(size=(300, 3, 6, 6)) + 0.2 * LABELS[:, None, None, None])
SOURCES = np.flatnonzero(DOMAINS < 2)
TRAINING, VALIDATION, UNSEEN = SOURCES[:120], SOURCES[120:], np.flatnonzero(DOMAINS == 2)


class Double(Branch):
    """A branch gives float32 otherwise."""

    def forward(self, x):
        return self.head(self.features(x))


class Inputs:
    batch = 64
    example = INPUTS[:1]

    def __getitem__(self, rows):
        return INPUTS[rows]


def network(seed):
    torch.manual_seed(seed)
    stage = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU())
    return Double([stage], nn.Flatten(), 64, 3).double()


def batches(seed):
    sampler = Sampler(
        ONE_CLASS, TRAINING, LABELS, DOMAINS, Sampling(batch_size=8, class_balanced=False)
    )
    more = {"viewed": TRAINING, "augment": nn.Identity(), "device": torch.device("cpu")}
    return Batches(sampler=sampler, labels=LABELS, views=[Inputs()], seed=seed, **more)


def ours(seed):
    net, drawn = network(seed), batches(seed)
    training = Training(steps=STEPS, checkpoint_every=EVERY, label_smoothing=0, precision="float32")
    scored = {"training": TRAINING, "validation": VALIDATION, "unseen": UNSEEN, "curve": UNSEEN}
    split = SimpleNamespace(validation=VALIDATION)
    data = SimpleNamespace(scored=scored, labels=LABELS, domains=DOMAINS, split=split)
    averages = {"sma": MovingAverage(net, START)}
    tracks = Tracks(ONE_CLASS, net, averages, drawn, data, refresh=False, snapshot_steps=())
    objective = Objective()._begin(ONE_CLASS, training, net, Inputs.example, 2)
    hyper = Hyperparameters(
        seed=seed, trial=0, draw=0, lr=LR, weight_decay=DECAY, dropout=0, augment=()
    )
    trajectory = Trajectory(net, objective, drawn, tracks, training, Probing(probe=False), hyper)
    list(trajectory.run(STEPS, lambda _: None))
    return trajectory


def plain(seed):
    """The losses, and for each track the chosen step and its logits on the unseen domain."""
    net = network(seed).eval()  # BatchNorm is frozen.
    weights = parameters_to_vector(net.parameters()).detach()
    first = second = torch.zeros_like(weights)
    losses, checkpoints = [], {"online": [], "sma": []}

    def with_weights(values):
        other = copy.deepcopy(net)
        vector_to_parameters(values.clone(), other.parameters())
        return other

    for t in range(1, STEPS + 1):
        batch, now = batches(seed).at(t), with_weights(weights)
        loss = F.cross_entropy(now(batch.inputs), batch.labels)
        losses.append(loss.item())
        gradient = parameters_to_vector(torch.autograd.grad(loss, list(now.parameters())))
        gradient = gradient + DECAY * weights
        first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient**2
        weights = weights - LR * (first / (1 - 0.9**t)) / ((second / (1 - 0.999**t)).sqrt() + 1e-8)
        if t <= START:  # Eq. 1.
            average = weights
        else:
            average = (t - START) / (t - START + 1) * average + weights / (t - START + 1)
        if t % EVERY == 0:
            for track, values in (("online", weights), ("sma", average)):
                logits = with_weights(values)(INPUTS).detach()
                right = (logits.argmax(1).numpy() == LABELS)[VALIDATION]
                score = np.mean([right[DOMAINS[VALIDATION] == d].mean() for d in (0, 1)])
                checkpoints[track].append((score, t, logits[UNSEEN]))
    return losses, {
        track: max(each, key=lambda c: c[:2])[1:] for track, each in checkpoints.items()
    }


def test_losses_choices_averages_and_their_ensemble_are_the_papers(monkeypatch):
    for module in ("_nets.network", "_training.inference"):  # They would round to float32.
        monkeypatch.setattr(f"tailmean.{module}.as_floats", lambda x: x)
    members = []
    for seed in range(3):
        trajectory, (losses, chosen) = ours(seed), plain(seed)
        np.testing.assert_allclose(trajectory.loss_curve()[:, 1], losses, rtol=1e-6)
        logits = trajectory.tracks.logits()
        for track, (step, expected) in chosen.items():
            assert trajectory.tracks.selected[track] == step
            torch.testing.assert_close(logits[f"{track}/unseen"], expected, rtol=0, atol=1e-10)
        members.append((logits["sma/unseen"], chosen["sma"][1]))
    found, expected = zip(*members, strict=True)
    ensemble = METHODS["eoa"].combiner(3, 3, ONE_CLASS)(torch.stack(found)).softmax(1)
    torch.testing.assert_close(
        ensemble, (sum(expected) / 3).softmax(1), rtol=0, atol=1e-10
    )  # Eq. 2.
