"""Kappa, and the promise to find a grade or a later one. No model runs."""

import numpy as np
import pytest
from sklearn.metrics import cohen_kappa_score

from tailmean import InputError
from tailmean._model.decision import Rule, Watch
from tailmean._site import guarding, promises
from tailmean._site.audit import OTHER_CLASS, UNANSWERED, Sample
from tailmean._site.cases import Cases
from tailmean._task.grades import GRADES, kappa
from tailmean._task.one_class import ONE_CLASS

NAMES = ["none", "mild", "moderate", "severe"]
MILD = GRADES.positive(NAMES, "mild")


@pytest.mark.parametrize("present", [(0, 1, 2, 3, 4), (0, 1, 4), (1, 2)])
@pytest.mark.parametrize("sign", [1, -1])
def test_kappa_is_scikit_learns_and_an_absent_grade_keeps_its_distance(present, sign):
    rng = np.random.default_rng(0)
    labels = rng.choice(present, 200)
    answers = np.where(rng.random(200) < 0.6, labels, rng.choice(present, 200))
    if sign < 0:
        answers = np.where(answers == present[0], present[-1], present[0])
    theirs = cohen_kappa_score(labels, answers, labels=range(5), weights="quadratic")
    assert kappa(np.eye(5)[answers], labels) == pytest.approx(theirs)
    assert np.sign(theirs) == sign


@pytest.mark.parametrize("answers", [[1, 1, 1], [0, 1, 2], []])
def test_labels_of_one_grade_have_no_kappa(answers):
    assert kappa(np.eye(3)[answers], np.ones(len(answers), int)) is None


def test_a_positive_grade_covers_the_later_ones_and_a_class_only_itself():
    labels = np.array([OTHER_CLASS, UNANSWERED, 0, 1, 2, 3])
    assert MILD.holds_for(labels).tolist() == [0, 0, 0, 1, 1, 1]
    assert ONE_CLASS.positive(NAMES, "mild").holds_for(labels).tolist() == [0, 0, 0, 1, 0, 0]
    assert MILD.words == "'mild', 'moderate' or 'severe'"
    with pytest.raises(InputError, match="'none' is the first, so every image would be positive"):
        GRADES.positive(NAMES, "none")


def test_the_sum_of_the_later_grades_sends_to_review_and_a_later_label_needs_none():
    logits = np.log([[0.55, 0.15, 0.15, 0.15], [0.7, 0.28, 0.01, 0.01], [0.1, 0.1, 0.1, 0.7]])
    rule = Rule(task=GRADES, least_confidence=0, most_novelty=1, watched=[Watch(MILD, 0.4)])
    assert rule.apply(logits, np.zeros(3)).review.tolist() == [True, False, False]


def site(rng, patients):
    """The model leans to `none`, and is worst at the rare last grade."""
    groups = np.repeat(np.arange(patients), rng.integers(1, 4, patients))
    labels = rng.choice(4, len(groups), p=[0.6, 0.2, 0.12, 0.08])
    logits = np.eye(4)[labels] * [2, 2, 1.5, 0.5] + [2.5, 0, 0, 0]
    logits += rng.normal(size=(patients, 4))[groups] / 2 + rng.normal(size=logits.shape)
    return Sample(labels, groups), logits


@pytest.mark.parametrize(("per", "least"), [("image", 0.06), ("group", 0.08)])
@pytest.mark.parametrize("name", ["mild", "moderate"])
def test_a_rule_finds_that_grade_or_a_later_one_as_often_as_promised(name, per, least):
    rng, positive = np.random.default_rng(0), GRADES.positive(NAMES, name)
    later, logits = site(rng, 2000)
    cases, first = Cases.of(later, positive, per), NAMES.index(name)
    plain = {"task": GRADES, "least_confidence": 0, "most_novelty": 1}
    missed = []
    for _ in range(200):
        sample, own = site(rng, 200)
        ruling = Rule(**plain).apply(own, np.zeros(len(own)))
        threshold = promises.for_sensitivity(sample, ruling, positive, 0.9, per=per)
        rule = Rule(**plain, watched=[Watch(positive, threshold)])
        ruling = rule.apply(logits, np.zeros(len(logits)))
        found = cases.pooled(ruling.review | (ruling.label >= first))
        missed.append(1 - found[cases.pooled(later.labels >= first)].mean())
    assert least < np.mean(missed) < 0.105


def test_adapting_guards_the_later_grades_together():
    before = np.c_[np.zeros(40), np.full((40, 2), -5), np.linspace(-2, 2, 40)]
    after = before - [0, 1.5, 1.5, 1.5]
    after[:, MILD.columns] += guarding.lift(before, after, MILD) + 1e-9
    assert (after.argmax(1) == 3).sum() == 20
    sample, severe = Sample(np.full(10, 3), np.arange(10)), np.full(10, 3)
    assert not guarding.harm(MILD, severe, np.full(10, 1), sample)
    assert "finds 0 of the 10" in guarding.harm(MILD, severe, np.full(10, 0), sample)
