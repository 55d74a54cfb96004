import copy
import math

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from tailmean._core.recipe import Training
from tailmean._core.settings import ARGUMENTS
from tailmean._features.batches import Batch
from tailmean._nets.network import Branch
from tailmean._task.one_class import ONE_CLASS
from tailmean._training.objectives import OBJECTIVES, Distil
from tailmean._training.own import arguments_of

LN2, LN3 = math.log(2), math.log(3)
# The network is the identity, and every label is 0. Domain 0 gives it 1/2 twice, and domain 1
# gives it 3/4 and 1/4.
BATCH = Batch(
    inputs=torch.tensor([[0, 0], [0, 0], [LN3, 0], [-LN3, 0]]),
    labels=torch.zeros(4, dtype=torch.long),
    domains=torch.arange(2),
    rows=np.arange(4),
)
RISKS = np.array([LN2, (math.log(4 / 3) + math.log(4)) / 2])
ERM = RISKS.mean()


def identity():
    net = Branch([nn.Linear(2, 2)], nn.Identity(), 2, 2)
    for layer in (net.stages[0], net.head):
        nn.init.eye_(layer.weight)
        nn.init.zeros_(layer.bias)
    return net


def objective(name, net):
    return OBJECTIVES[name]()._begin(
        ONE_CLASS, Training(label_smoothing=0, steps=100, precision="float32"), net, BATCH.inputs, 2
    )


# Slopes are (p - 1) × logit: -LN3/4 and 3 LN3/4 in domain 1, and 0 in domain 0.
IRM = -3 / 16 * LN3**2 / 2
VREX = ((RISKS[0] - RISKS[1]) / 2) ** 2


@pytest.mark.parametrize(
    ("name", "step", "expected"),
    [
        ("erm", 1, ERM),
        # The means are equal. One of four covariances differs, by 2 LN3².
        ("coral", 1, ERM + (2 * LN3**2) ** 2 / 4),
        ("irm", 10, ERM + IRM),
        ("irm", 11, ERM + 100 * IRM),
        ("vrex", 10, ERM + VREX),
        ("vrex", 11, ERM + 10 * VREX),
    ],
)
def test_the_loss_equals_the_value_worked_out_by_hand(name, step, expected):
    net = identity()
    assert objective(name, net)(net, BATCH, step).item() == pytest.approx(expected, rel=1e-5)


def test_each_argument_that_may_be_typed_plainly_is_one_objectives():
    taken = [name for kind in OBJECTIVES.values() for name in arguments_of(kind, ARGUMENTS)]
    assert sorted(taken) == sorted(ARGUMENTS)


def test_the_optimizer_is_renewed_when_the_penalty_jumps():
    steps = [objective(name, identity())._fresh_optimizer_at for name in ("irm", "vrex", "coral")]
    assert steps == [11, 11, None]


def test_coral_is_the_mean_over_pairs_of_domains():
    net = identity()
    inputs = torch.tensor([0.0, 0, 1, 1, 3, 3])[:, None].repeat(1, 2)
    batch = Batch(inputs=inputs, labels=torch.zeros(6).long(), domains=torch.arange(3), rows=None)
    assert objective("coral", net)(net, batch, 1).item() == pytest.approx(LN2 + (1 + 9 + 4) / 3)


def test_groupdro_moves_weight_to_the_worse_domain():
    net = identity()
    loss = objective("groupdro", net)
    for step in (1, 2):
        weights = np.exp(0.01 * step * RISKS)
        assert loss(net, BATCH, step).item() == pytest.approx(
            weights @ RISKS / weights.sum(), rel=1e-6
        )


def test_mixup_mixes_inputs_and_labels_across_domains(monkeypatch):
    monkeypatch.setattr(
        torch.distributions.Beta, "sample", lambda _, shape: torch.full(shape, 0.75)
    )
    inputs = torch.tensor([[2 * LN3, 0], [0, 2 * LN3]])
    batch = Batch(inputs=inputs, labels=torch.arange(2), domains=torch.arange(2), rows=None)
    net = identity()  # Each mix gives its main label 3/4.
    expected = 0.75 * math.log(4 / 3) + 0.25 * math.log(4)
    assert objective("mixup", net)(net, batch, 1).item() == pytest.approx(expected, rel=1e-5)


def test_miro_penalises_drift_from_the_pretrained_features():
    net = identity()
    loss = objective("miro", net)
    nn.init.constant_(net.stages[0].bias, 2)
    expected = ERM + 0.01 * (4 / 0.1 + math.log(0.1)) / 2
    assert loss(net, BATCH, 1).item() == pytest.approx(expected, rel=1e-5)
    assert ([p.shape for p in loss.parameters()], loss._lr_factor) == ([(2,)], 10)


def test_a_student_that_equals_its_teacher_has_no_gradient():
    net = identity()
    Distil([nn.Identity()])(net, BATCH, 1).backward()
    assert net.head.weight.grad.abs().max() < 1e-6


def test_distillation_is_the_cross_entropy_at_temperature_2():
    inputs = torch.tensor([[2 * LN3, 0]])  # Softened, it gives 3/4 and 1/4; the teacher, halves.
    batch = Batch(inputs=inputs, labels=None, domains=None, rows=np.arange(1))
    loss = Distil(torch.zeros(1, 2))(identity(), batch, 1)
    assert loss.item() == pytest.approx(4 * RISKS[1])


def plain_gradient(net, batch=BATCH):
    loss = nn.functional.cross_entropy(net(batch.inputs), batch.labels)
    return parameters_to_vector(torch.autograd.grad(loss, list(net.parameters())))


def at(weights):
    net = identity()
    vector_to_parameters(weights.detach().clone(), net.parameters())
    return net


def after_a_step(name):
    """Of plain gradient descent at a rate of 1."""
    net = identity()
    loss = objective(name, net)
    start = parameters_to_vector(net.parameters()).detach().clone()
    before = copy.deepcopy(loss)
    loss.update(net, BATCH, 1, torch.optim.SGD(net.parameters(), 1))
    return start, parameters_to_vector(net.parameters()), before, loss


def test_sam_follows_the_gradient_at_the_worst_neighbour():
    start, end, *_ = after_a_step("sam")
    gradient = plain_gradient(at(start))
    worst = start + 0.05 * gradient / gradient.norm()
    torch.testing.assert_close(end, start - plain_gradient(at(worst)))


def test_fish_keeps_half_of_the_way_through_the_domains(monkeypatch):
    monkeypatch.setattr(torch, "randperm", lambda count: torch.arange(count).flip(0))
    start, end, *_ = after_a_step("fish")
    inner = start
    for place in (1, 0):
        inner = inner - plain_gradient(at(inner), BATCH.of_domain(place))
    torch.testing.assert_close(end, (start + inner) / 2)


def test_dann_trains_its_discriminator_and_the_network_against_it():
    start, end, before, after = after_a_step("dann")
    net, domains = at(start), torch.tensor([0, 0, 1, 1])

    def told(loss):
        return nn.functional.cross_entropy(loss.discriminator(net.features(BATCH.inputs)), domains)

    against = torch.autograd.grad(told(before), list(net.parameters()), materialize_grads=True)
    torch.testing.assert_close(end, start - plain_gradient(net) + parameters_to_vector(against))
    assert told(after) < told(before)
