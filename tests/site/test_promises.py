"""The arithmetic of rules for groups, of the plan, and of the check. No model runs."""

import re

import numpy as np
import pytest

from tailmean._model.card import Promise
from tailmean._model.decision import Rule
from tailmean._scoring.asking import draw_groups, next_round, round_for
from tailmean._site import keeping, planning, promises
from tailmean._site.audit import UNANSWERED, Sample
from tailmean._site.cases import Cases
from tailmean._task.one_class import ONE_CLASS
from tailmean._task.positive import Positive

ILL = Positive(1, ("ill",))
RULE = Promise(positive="ill", sensitivity=0.9, per="group", threshold=0.3)


def patients(rng, count):
    """A third are ill, which shows in about half of their images. The model leans to `well`."""
    groups = np.repeat(np.arange(count), rng.integers(1, 9, count))
    labels = (rng.random(count) < 1 / 3)[groups] & (rng.random(len(groups)) < 0.5)
    odds = 1.5 * labels + rng.normal(size=count)[groups] + rng.normal(size=len(groups)) - 4
    rule = Rule(task=ONE_CLASS, least_confidence=0, most_novelty=1)
    return Sample(labels.astype(int), groups), rule.apply(np.c_[0 * odds, odds], 0 * odds)


def test_an_audit_that_stops_at_enough_patients_keeps_the_promise():
    rng = np.random.default_rng(0)
    later, theirs = patients(rng, 20_000)
    cases = Cases.of(later, ILL, "group")
    scores = cases.pooled(theirs.probabilities[:, 1])[cases.positive]
    missed = []
    for _ in range(400):
        sample, ruling = patients(rng, 120)
        last = np.flatnonzero(Cases.of(sample, ILL, "group").positive)[8]
        rows = sample.groups <= last
        drawn = Sample(sample.labels[rows], sample.groups[rows])
        ruling = type(ruling)(*(each[rows] for each in ruling))
        threshold = promises.for_sensitivity(drawn, ruling, ILL, 0.9, per="group")
        missed.append((scores < min(threshold, 0.5)).mean())
    assert np.mean(missed) == pytest.approx(0.1, abs=0.015)


def test_two_patients_who_share_a_picture_are_decided_apart():
    sample = Sample(np.array([1, 0, UNANSWERED, 0]), np.array([0, 0, 2, 2]), np.array([0, 1, 2, 2]))
    cases = Cases.of(sample, ILL, "group")
    assert cases.pooled(np.array([0.1, 0.9, 0.3, 0.2])).tolist() == [0.1, 0.9, 0.3]
    assert (cases.positive.tolist(), cases.unsure.tolist()) == ([1, 0, 0], [0, 0, 1])
    assert cases.groups.tolist() == [0, 0, 2]


def test_large_and_small_groups_have_the_same_chance():
    groups = np.repeat(np.arange(20), np.tile([1, 12], 10))
    drawn = np.concatenate([draw_groups(groups, groups >= 0, 5, seed) for seed in range(500)])
    chances, sizes = np.bincount(drawn) / 500, np.bincount(groups)[groups]
    assert [chances[sizes == size].mean() for size in (1, 12)] == pytest.approx(
        [0.25] * 2, abs=0.02
    )


def test_a_round_looks_for_the_positive_class():
    rng = np.random.default_rng(0)
    labels = np.repeat([0, 1, 2], [200, 200, 20])
    features = 3 * np.eye(3)[labels] + rng.normal(size=(len(labels), 3)) / 3
    known = features, features, features[[0, 200, 400]], np.arange(3), 10
    rows = round_for([Positive(2, ("rare",))], *known)
    assert len(set(rows)) == 10
    assert (labels[rows] == 2).sum() >= 5 > (labels[next_round(*known)] == 2).sum()


@pytest.mark.parametrize(
    ("ill", "well", "site", "enough", "possible", "words"),
    [
        (0, 0, 38, False, True, "needs 19 groups with 'ill'.* has 38, so at least 50% of them"),
        (0, 0, 18, False, False, "has only 18 groups"),
        (1, 2, 38, False, True, "has 3 groups so far.* it has 1. These can promise 50%"),
        (7, 3, 38, False, True, "it has 7. At this rate it takes about 28 of the 38 groups"),
        (4, 6, 38, False, True, "the site is too small.* about 48 groups"),
        (16, 20, 38, False, False, "cannot give enough.*--sensitivity 0.94$"),
        (19, 19, 38, True, True, "has enough"),
    ],
)
def test_the_plan_follows_the_answers(ill, well, site, enough, possible, words):
    labels, groups = np.repeat([1, 0], [ill, well]), np.arange(site)
    cases = Cases.of(Sample(labels, groups[: len(labels)]), ILL, "group")
    plan = planning.plan(cases, ILL, 0.95, groups, groups[len(labels) :])
    assert (plan.needed, plan.found, plan.enough, plan.possible) == (19, ill, enough, possible)
    assert re.search(words, plan.message)


def checked(found, missed, unanswered=0, well=10, **more):
    labels = np.repeat([1, 1, UNANSWERED, 0], [found, missed, unanswered, well])
    rows = np.arange(len(labels))
    options = {"per": "group"} | more
    return keeping.check(RULE, [ILL], Sample(labels, rows), 0 * rows, rows < found, **options)


@pytest.mark.parametrize(
    ("found", "missed", "unanswered", "kept"),
    [
        (0, 0, 0, None),
        (5, 0, 0, None),
        (17, 0, 0, True),
        (57, 3, 0, True),
        (57, 3, 6, None),
        (52, 8, 0, None),
        (45, 15, 0, False),
        (1, 4, 0, False),
    ],
)
def test_a_promise_is_kept_or_broken_only_where_the_cases_show_it(found, missed, unanswered, kept):
    check = checked(found, missed, unanswered)
    assert (check["positives"], check["missed"], check["kept"]) == (found + missed, missed, kept)
    assert check["to_person"] == found / (found + missed + unanswered + 10)


def test_cases_that_are_all_flagged_show_nothing_unless_they_are_an_audit():
    check = checked(50, 0, well=0)
    assert (check["kept"], check["to_person"]) == (None, None)
    assert checked(50, 0, well=0, is_audit=True)["kept"] is True


def test_a_rule_for_groups_promises_nothing_about_images():
    assert checked(50, 0, per="image")["kept"] is None
