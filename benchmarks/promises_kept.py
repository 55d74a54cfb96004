"""Whether audits, rules and drift keep their word: python benchmarks/promises_kept.py

The sites are synthetic, so the truth is known. It prints Markdown, and takes a few minutes.
"""

from collections.abc import Callable, Iterator
from statistics import fmean
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.special import expit

from tailmean._scoring import drift, guarantees
from tailmean._scoring.drift import Baseline
from tailmean._site.audit import UNANSWERED, Sample, accuracy_of

Patients = Callable[[Generator, int], tuple[np.ndarray, np.ndarray]]
"""Each patient's number of images, and how hard they are."""


def single(rng: Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
    return np.ones(count, int), rng.normal(0, 1, count)


def varied(rng: Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
    return rng.geometric(1 / 4, count), rng.normal(0, 1, count)


def uneven(rng: Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
    """A tenth of the patients have many, harder images."""
    large = rng.random(count) < 0.1
    return np.where(large, 20, 2), rng.normal(0, 1, count) + 2 * large


def lumpy(rng: Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The worst case: the large ones are much harder, and a patient's images fail together."""
    large = rng.random(count) < 0.1
    return np.where(large, 20, 2), rng.normal(0, 10, count) + 30 * large


SITES = {
    "One image each": single,
    "Four on average": varied,
    "A tenth have 20, harder": uneven,
    "Those fail together": lumpy,
}


class Images(NamedTuple):
    groups: np.ndarray
    hardness: np.ndarray
    positive: np.ndarray
    unsure: np.ndarray


def images(rng: Generator, patients: Patients, count: int, unsure: float = 0) -> Images:
    """A third of the patients are positive. About the hardest `unsure` share gets no answer."""
    sizes, hardness = patients(rng, count)
    groups = np.repeat(np.arange(count), sizes)
    own = hardness[groups] + rng.normal(0, 0.7, len(groups))
    hardest = own > np.quantile(own, 1 - unsure)
    return Images(groups, own, (rng.random(count) < 1 / 3)[groups], hardest)


def missed(patients: Patients, unsure: float, trials: int) -> tuple[float, float]:
    """Under a rule for 95%: the share of positive images missed, and the patients it took.

    After each refusal, a quarter more patients are labelled.
    """
    rng = np.random.default_rng(0)
    later = images(rng, patients, 100_000)
    truth, shares, counts = np.sort(expit(-later.hardness[later.positive] / 10)), [], []
    for _ in range(trials):
        site, count, threshold = images(rng, patients, 1500, unsure), 32, None
        while threshold is None:
            count += count // 4
            groups, hardness, positive, skipped = (each[site.groups < count] for each in site)
            threshold = guarantees.sensitivity_threshold(
                expit(-hardness / 10), groups, positive & ~skipped, skipped, 0.95
            )
        shares.append(np.searchsorted(truth, threshold) / len(truth))
        counts.append(count)
    return fmean(shares), float(np.median(counts))


def promised(patients: Patients, unsure: float, flat: bool, trials: int) -> tuple[float, float]:
    """How often 90% accuracy is promised in 12 tries, of 40 to 480 patients, and how often falsely.

    With `flat`, confidence says nothing and 89.5% are right, so that every promise is false.
    """
    rng = np.random.default_rng(0)
    limit = np.quantile(images(rng, patients, 200_000).hardness, 0.895 if flat else 0.8)

    def answers(site: Images) -> tuple[np.ndarray, np.ndarray]:
        noise = rng.normal(0, 1.5, len(site.groups))
        return expit((noise if flat else noise - site.hardness) / 10), site.hardness < limit

    later, later_right = answers(images(rng, patients, 50_000))
    made = false = 0
    for _ in range(trials):
        site = images(rng, patients, 480, unsure)
        confidence, right = answers(site)
        right &= ~site.unsure
        for count in range(40, 481, 40):
            sample = (each[site.groups < count] for each in (confidence, right, site.groups))
            if (threshold := guarantees.accuracy_threshold(*sample, 0.9)) is not None:
                made += 1
                false += flat or later_right[later >= threshold].mean() < 0.9
                break
    return made / trials, false / trials


def covered(patients: Patients, count: int, unsure: float, trials: int) -> float:
    """How often the interval of an audit of `count` patients holds the true accuracy, of 85%."""
    rng, hits = np.random.default_rng(0), 0
    limit = np.quantile(images(rng, patients, 200_000).hardness, 0.85)
    for _ in range(trials):
        site = images(rng, patients, count, unsure)
        sample = Sample(np.where(site.unsure, UNANSWERED, 0), site.groups)
        low, high = accuracy_of((site.hardness > limit).astype(int), sample)["interval"]
        hits += low <= 0.85 <= high
    return hits / trials


def measures(
    rng: Generator, groups: np.ndarray, shares: list[float], accuracy: float = 0.9
) -> np.ndarray:
    """Half of a measure's variance is the patient's. So is the class, which has these `shares`."""
    size, count = len(groups), groups.max() + 1
    found = (
        rng.normal(size=(count, len(drift.MEASURES)))[groups]
        + rng.normal(size=(size, len(drift.MEASURES)))
    ) / np.sqrt(2)
    truth = rng.choice(len(shares), count, p=shares)[groups]
    slip = np.where(rng.random(size) < accuracy, 0, rng.integers(1, len(shares), size))
    found[:, drift.LABEL] = (truth + slip) % len(shares)
    found[:, drift.UNFAMILIAR] = found[:, drift.NOVELTY] > 2
    return found


def strangers(batch: np.ndarray) -> None:
    some = len(batch) * 15 // 100
    batch[:some, drift.NOVELTY], batch[:some, drift.UNFAMILIAR] = 5, 1


def verdicts(
    trials: int,
    *,
    site: int = 1000,
    batch: int = 500,
    each: tuple[int, int] = (1, 1),
    accuracy: float = 0.9,
    then: tuple[float, ...] = (0.9, 0.1),
    now: tuple[float, ...] = (),
    change: Callable[[np.ndarray], None] = lambda batch: None,
) -> tuple[float, float]:
    """How often a batch has drifted, and how often its estimate is reliable, after 60 labels.

    The site's patients and the batch's have `each` images. The latter are not named.
    """
    rng, drifted, reliable = np.random.default_rng(0), 0, 0
    known, unknown = np.arange(site) // each[0], np.arange(batch) // each[1]
    for _ in range(trials):
        baseline = Baseline.of_one_site(measures(rng, known, list(then), accuracy), known)
        found = measures(rng, unknown, list(now or then), accuracy)
        change(found)
        groups = drift.presumed_groups(baseline, found, np.arange(batch), np.ones(batch, bool))
        if drift.judge(baseline, found, groups).drifted:
            drifted += 1
        else:
            reliable += drift.is_close(baseline, found, groups, rng.binomial(60, accuracy) / 60)
    return drifted / trials, reliable / trials


def beside_a_small_source(trials: int, *, own: bool) -> float:
    """How often drift is found, with sources of 200, 200 and 10 groups.

    One measure of the batch has moved by 1.5 deviations. With `own`, so has the small source's.
    """
    rng, sites, found = np.random.default_rng(0), np.repeat([0, 1, 2], [200, 200, 20]), 0
    groups = np.r_[np.arange(400), 400 + np.arange(20) // 2]
    for _ in range(trials):
        then, now = (measures(rng, each, [0.5, 0.5]) for each in (groups, np.arange(100)))
        now[:, 0] += 1.5
        then[sites == 2, 0] += 1.5 * own
        baseline = Baseline(measures=then, groups=groups, sites=sites, sizes=np.bincount(sites))
        found += drift.judge(baseline, now, np.arange(100)).drifted
    return found / trials


def of_rules() -> Iterator[str]:
    yield "Patients | Unsure | Missed | Patients it took | Promised | Falsely | Flat | Covered"
    yield "---|--:|--:|--:|--:|--:|--:|--:"
    for title, patients in SITES.items():
        for unsure in (0, 0.1):
            share, count = missed(patients, unsure, 1000)
            shares = (
                *promised(patients, unsure, False, 300),
                promised(patients, unsure, True, 300)[1],
                min(covered(patients, count, unsure, 1000) for count in (20, 60)),
            )
            yield f"{title} | {unsure:.0%} | {_cells(share)} | {count:.0f} | {_cells(*shares)}"


def of_drift() -> Iterator[str]:
    rise = (0.7, 0.3)
    cases = {
        "Unchanged": {},
        "A class rises from 10 to 30%": {"now": rise},
        "15% are pictures of something else": {"change": strangers},
        "Unchanged, of three equal classes": {"then": (1 / 3,) * 3},
        "Unchanged, and the model is right on 75%": {"accuracy": 0.75},
        "That rise, and the model is right on 75%": {"accuracy": 0.75, "now": rise},
        "Unchanged, 100 images": {"batch": 100},
        "Unchanged, of unnamed patients with 3 images each": {"each": (3, 3)},
        "Five unnamed patients with 20 images each": {"batch": 100, "each": (20, 20)},
        "Those, where the site's have 5 each": {"batch": 100, "each": (5, 20)},
        "Those, where the site has no groups": {"batch": 100, "each": (1, 20)},
    }
    yield "Batch | Drift, site of 1,000 | Reliable | Drift, site of 300 | Reliable"
    yield "---|--:|--:|--:|--:"
    for title, case in cases.items():
        large, small = (verdicts(500, site=site, **case) for site in (1000, 300))
        yield f"{title} | {_cells(*large, *small)}"


def _cells(*shares: float) -> str:
    return " | ".join(f"{100 * share:.1f}" for share in shares)


if __name__ == "__main__":
    for table in (of_rules, of_drift):
        for line in table():
            print(f"| {line} |", flush=True)
        print()
    for own in (False, True):
        print(f"Beside a small source, {own=}: {_cells(beside_a_small_source(300, own=own))}")
