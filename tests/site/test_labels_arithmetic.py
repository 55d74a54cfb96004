"""Promises, lessons and drift for several labels. No model runs."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tailmean import InputError
from tailmean._features.batches import Batch
from tailmean._model.card import Promise
from tailmean._model.decision import Rule, Ruling, Watch
from tailmean._model.taught import completed
from tailmean._scoring import drift
from tailmean._scoring.adaptation import from_labels
from tailmean._scoring.asking import round_for
from tailmean._site import keeping, planning, promises
from tailmean._site.audit import Sample, accuracy_of
from tailmean._site.cases import Cases
from tailmean._site.judging import judge_of
from tailmean._task.per_label import PerLabel
from tailmean._task.several_labels import SEVERAL_LABELS as TASK
from tailmean._task.several_labels import auroc
from tailmean._training.pulled import pulled_for

NAMES = ["common", "rare", "other"]
BOTH = [TASK.positive(NAMES, name) for name in NAMES[:2]]
PLAIN = Rule(task=TASK, least_confidence=0, most_novelty=1, thresholds=[0.5] * 3)


def site(rng, patients):
    """The model gives a label to under half of the images that have it."""
    groups = np.repeat(np.arange(patients), rng.integers(1, 4, patients))
    labels = (rng.random((len(groups), 3)) < [0.3, 0.15, 0.5]).astype(np.int64)
    logits = 4.0 * labels - 4.5 + rng.normal(size=(patients, 3))[groups] / 2
    return Sample(labels, groups), logits + rng.normal(size=labels.shape)


def ruled(rule, logits):
    return rule.apply(logits, np.zeros(len(logits)))


def missed_of_each(thresholds, later, logits, per):
    ruling = ruled(replace(PLAIN, watched=list(map(Watch, BOTH, thresholds))), logits)
    for positive in BOTH:
        cases = Cases.of(later, positive, per)
        found = cases.pooled(ruling.review | (ruling.label[:, positive.index] == 1))
        yield 1 - found[cases.positive].mean()


@pytest.mark.parametrize(("per", "hidden"), [("image", 0), ("group", 0), ("image", 0.5)])
def test_a_rule_for_two_labels_holds_for_each(per, hidden):
    """`hidden` is the share of each label's hardest third that is unknown in the sample."""
    rng = np.random.default_rng(0)
    later, logits = site(rng, 1500)
    missed = []
    for _ in range(200):
        sample, own = site(rng, 200)
        hides = (sample.labels == 1) & (own < -1) & (rng.random(own.shape) < hidden)
        sample = replace(sample, labels=np.where(hides, -1, sample.labels))
        thresholds = promises.for_each(sample, ruled(PLAIN, own), BOTH, 0.9, per=per)
        missed.append([*missed_of_each(thresholds, later, logits, per)])
    assert (np.mean(missed, 0) < 0.1).all()
    assert (np.mean(missed, 0) > 0.03).all()


def test_the_price_is_that_of_both_labels_and_a_refusal_names_the_rarer():
    sample, logits = site(np.random.default_rng(0), 150)
    ruling = ruled(PLAIN, logits)
    thresholds = promises.for_each(sample, ruling, BOTH, 0.8)
    later = ruled(replace(PLAIN, watched=list(map(Watch, BOTH, thresholds))), logits)
    prices = promises.trade_off(sample, ruling, BOTH, 0.8, "image")
    share = keeping.flagged_images(BOTH, later.label, later.review).mean()
    assert {"sensitivity": 0.8, "to_person": share} in prices
    with pytest.raises(InputError, match="needs 99 groups with 'rare'"):
        promises.for_each(sample, ruling, BOTH, 0.99)


def test_a_plan_waits_for_the_label_with_the_fewest():
    labels, groups = np.zeros((20, 3), np.int64), np.arange(100)
    labels[:12, 0], labels[:5, 1], labels[5:, 1] = 1, 1, -1

    def plan():
        sample = Sample(labels, groups[:20])
        return planning.plan_for_all(sample, BOTH, 0.9, "image", groups, groups[20:])

    assert (plan().found, plan().enough, plan().possible) == (5, False, True)
    assert "12 with 'common', 5 with 'rare'" in plan().message
    labels[:9, 1] = 1
    assert plan().enough


@pytest.mark.parametrize(("per", "missed", "kept"), [("image", 20, False), ("group", 0, True)])
def test_another_label_finds_a_group_but_not_an_images_label(per, missed, kept):
    labels, answers = np.zeros((2, 30, 3), np.int64)
    labels[:20, :2] = answers[:20, 0] = 1
    labels[20, 1] = -1
    promise = Promise(positive=NAMES[:2], sensitivity=0.8, per=per, threshold=[0.1, 0.1])
    sample = Sample(labels, np.arange(30))
    check = keeping.check(promise, BOTH, sample, answers, np.zeros(30, bool), per=per)
    assert (check["positives"], check["missed"], check["kept"]) == (40, missed, kept)
    assert [own["kept"] for own in check["per_label"].values()] == [True, kept]
    assert [own["unanswered"] for own in check["per_label"].values()] == [0, 1]


def test_an_unknown_label_counts_in_no_audit_but_against_a_promise_of_accuracy():
    labels = np.tile([1, 0, -1], (60, 1))
    answers, confidence = np.tile([1, 0, 0], (60, 1)), np.linspace(0.5, 1, 60)
    ruling = Ruling(answers, answers, confidence, *np.zeros((2, 60), bool))
    with pytest.raises(InputError, match="The 60 with an unknown label count as wrong"):
        promises.for_accuracy(Sample(labels, np.arange(60)), ruling, 0.9)
    assert promises.for_accuracy(Sample(answers, np.arange(60)), ruling, 0.9) < 1
    labels[:6], labels[6:12, 1] = -1, 1
    audit = accuracy_of(answers, Sample(labels, np.arange(60)))
    assert (audit["accuracy"], audit["unanswered"]) == (0.8, 6)


def taught(rows, seed=0):
    """The features show every label, and the logits only the first."""
    rng = np.random.default_rng(seed)
    labels = (rng.random((rows, 3)) < 0.3).astype(np.int64)
    features = np.c_[labels, np.zeros((rows, 5))] + rng.normal(size=(rows, 8)) / 4
    return (2 * labels - 1) * [2, 0, 0] + rng.normal(size=labels.shape), features, labels


def test_a_lesson_learns_each_label_from_the_rows_that_know_it():
    logits, features, labels = taught(60)
    labels[:30, 1], labels[:, 2] = -1, np.where(labels[:, 2] == 1, -1, 0)
    lesson = from_labels(logits, features, labels)
    features[:30] = features[:30][::-1].copy()
    again = from_labels(logits, features, labels)
    np.testing.assert_allclose(again.weight[1], lesson.weight[1], atol=0.01)
    before, features, truths = taught(300, 1)
    after = lesson.applied(before, features)
    assert auroc(after[:, 1:2], truths[:, 1:2]) > 0.8 > 0.6 > auroc(before[:, 1:2], truths[:, 1:2])
    assert lesson.classes.tolist() == [True, True, False]
    np.testing.assert_array_equal(after[:, 2], before[:, 2])


def test_a_lesson_keeps_a_rare_label_as_probable_and_as_often_found():
    rng = np.random.default_rng(0)
    labels = (rng.random((3600, 2)) < [0.03, 0.05]).astype(np.int64)
    features = rng.normal(size=(3600, 64))
    features[:, :2] += 2.5 * labels
    calibration = TASK.calibrate(features[:, :2], labels)
    logits = calibration.applied(features[:, :2])
    lesson = from_labels(logits[:600], features[:600], labels[:600])
    before, after, has = logits[600:], lesson.applied(logits, features)[600:], labels[600:] == 1
    np.testing.assert_allclose(TASK.probabilities(after).mean(0), has.mean(0), rtol=0.35)
    then, now = (((calibration.margins(each) > 0) & has).sum(0) for each in (before, after))
    assert (now > 0.7 * then).all()


def test_a_higher_temperature_changes_no_answer():
    logits, features, labels = taught(200)
    own = PerLabel(slopes=[1, 2, 0.5], offsets=[0, -1, 1], thresholds=[0.2, 0.5, 0.9])
    cooled = own.cooled(3)
    margins = own.margins(own.applied(logits))
    np.testing.assert_allclose(cooled.margins(cooled.applied(logits / 3)), margins / 3)
    lesson = replace(from_labels(logits, features, labels), borders=own.borders)
    hot, cool = (
        own.margins(replace(lesson, temperature=t).applied(logits, features)) for t in (1, 3)
    )
    np.testing.assert_allclose(cool, hot / 3)


def test_training_at_a_site_pushes_no_unknown_label_and_none_that_never_varies():
    at_site = np.array([[1, -1, 0], [0, 1, 0], [0, 0, 0]])
    logits = torch.zeros(6, 3, requires_grad=True)
    labels = torch.from_numpy(np.r_[at_site, at_site])
    objective = pulled_for(at_site, 3, 0.0)
    objective._task = TASK
    objective.risks(logits, Batch(logits, labels, torch.arange(2), np.arange(6))).sum().backward()
    assert logits.grad[:3].sign().tolist() == [[-1, 0, 0], [1, -1, 0], [1, 1, 0]]
    assert logits.grad[3:, 2].sign().tolist() == [1, 1, 1]


def test_a_later_file_keeps_what_it_leaves_unknown():
    labels = np.array([[1, 0], [0, 0], [-1, 1]])
    assert completed(labels, np.array([7, 8, 7])).tolist() == [[1, 0], [0, 0], [1, 1]]


def test_a_change_that_loses_one_label_is_harm_and_noise_is_not():
    rng = np.random.default_rng(0)
    sample, before = site(rng, 100)
    before += 2.5
    judge = judge_of(TASK, NAMES, sample)
    assert judge.harm(before, before + rng.normal(size=before.shape) / 10) is None
    assert "right about 'other'" in judge.harm(before, before - [0, 0, 9])
    assert "mean AUROC" in judge.harm(before, before * [1, -1, 1])
    assert judge.harm(before * [1, -1, 1], before) is None


def test_a_round_looks_for_each_positive_label():
    rng = np.random.default_rng(0)
    labels = (rng.random((400, 3)) < 0.05).astype(np.int64)
    features = 6 * labels - 3 + rng.normal(size=labels.shape) / 2
    rows = round_for(BOTH, features, features, features[:0], labels[:0], 12)
    assert len(set(rows)) == 12
    assert labels[rows, :2].sum(0).min() >= 3


def test_drift_names_the_label_whose_share_has_changed():
    rng, groups = np.random.default_rng(0), np.arange(1000)

    def measures(shares):
        found = np.c_[rng.normal(size=(1000, drift.LABEL)), np.zeros((1000, 2))]
        return np.c_[found, rng.random((1000, 3)) < shares].astype(np.float32)

    baseline = drift.Baseline.of_one_site(measures([0.6, 0.1, 0.5]), groups)
    same, other = measures([0.6, 0.1, 0.5]), measures([0.6, 0.3, 0.5])
    assert drift.judge(baseline, other, groups, labels=NAMES).reasons == ["more images with 'rare'"]
    assert not drift.judge(baseline, same, groups).drifted
    assert drift.is_close(baseline, same, groups, 0.9)
    assert not drift.is_close(baseline, other, groups, 0.9)
