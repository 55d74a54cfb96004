import numpy as np
import pytest
import torch
from scipy.special import softmax

from tailmean._methods.table import METHODS
from tailmean._task.one_class import ONE_CLASS


def combine(combiner, logits):
    return combiner(torch.from_numpy(logits)).detach().numpy()


def test_eq_2_averages_logits_where_probabilities_give_another_class():
    logits = np.array([[[10.0, 0]], [[0, 2]], [[0, 2]]], np.float32)
    answers = {
        name: combine(METHODS[name].combiner(3, 2, ONE_CLASS), logits)
        for name in ("eoa", "ena", "vote")
    }
    assert {name: a.argmax() for name, a in answers.items()} == {"eoa": 0, "ena": 1, "vote": 1}
    np.testing.assert_allclose(answers["eoa"], [[10 / 3, 4 / 3]])
    np.testing.assert_allclose(np.exp(answers["ena"]), softmax(logits, -1).mean(0), rtol=1e-6)


@pytest.mark.parametrize("guarded", [False, True])
@pytest.mark.parametrize("name", ["enm", "enm2"])
def test_a_meta_learner_learns_which_member_to_believe(name, guarded):
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=600)
    noise = rng.integers(3, size=600)
    logits = 5 * np.eye(3, dtype=np.float32)[np.stack([labels, noise, noise])]
    combiner = METHODS[name].combiner(3, 3, ONE_CLASS)
    combiner.fit(torch.from_numpy(logits[:, :400]), torch.from_numpy(labels[:400]), guarded=guarded)
    assert (combine(combiner, logits[:, 400:]).argmax(1) == labels[400:]).mean() > 0.95


@pytest.mark.parametrize("name", METHODS)
def test_every_combiner_follows_a_unanimous_answer(name):
    logits = np.tile(4 * np.eye(3, dtype=np.float32), (5, 1, 1))
    assert combine(METHODS[name].combiner(5, 3, ONE_CLASS), logits).argmax(1).tolist() == [0, 1, 2]


def test_two_doubtful_members_outvote_a_sure_one():
    logits = torch.tensor([[[0.1, 0.0]], [[0.1, 0.0]], [[0.0, 20.0]]])
    assert METHODS["vote"].combiner(3, 2, ONE_CLASS)(logits).argmax(1).tolist() == [0]
    assert METHODS["eoa"].combiner(3, 2, ONE_CLASS)(logits).argmax(1).tolist() == [1]


@pytest.mark.parametrize("name", ["enm", "enm2"])
def test_a_guarded_meta_learner_does_not_learn_a_few_images_by_heart(name):
    rng = np.random.default_rng(0)
    labels = rng.integers(9, size=3000)
    shared = 1.5 * np.eye(9)[labels] + rng.normal(size=(3000, 9))
    logits = (shared + 0.5 * rng.normal(size=(5, 3000, 9))).astype(np.float32)
    scores = {}
    for guarded in (False, True):
        combiner = METHODS[name].combiner(5, 9, ONE_CLASS)
        few = torch.from_numpy(logits[:, :100]), torch.from_numpy(labels[:100])
        combiner.fit(*few, guarded=guarded)
        scores[guarded] = (combine(combiner, logits).argmax(1) == labels)[100:].mean()
    mean = (logits.mean(0).argmax(1) == labels)[100:].mean()
    assert scores[False] + 0.02 < scores[True] > mean - 0.02
