"""Whether audits, rules and drift keep their word: python benchmarks/promises_kept.py

The sites are synthetic, so the truth is known. It prints Markdown, and takes about two minutes.
"""

from collections.abc import Callable, Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.special import expit, ndtri

from tailmean._scoring import drift, guarantees
from tailmean._scoring.asking import draw_audit
from tailmean._scoring.drift import Baseline
from tailmean._site.audit import UNANSWERED, Sample, accuracy_of

Shares = Sequence[float]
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


def offered(patients: Patients, trials: int) -> float:
    """How often the accuracy that a refusal offers, the highest for 100 patients, is false."""
    rng, false = np.random.default_rng(0), 0
    limit = np.quantile(images(rng, patients, 200_000).hardness, 0.8)

    def answers(count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        site = images(rng, patients, count)
        noise = rng.normal(0, 1.5, len(site.groups))
        return expit((noise - site.hardness) / 10), site.hardness < limit, site.groups

    later, later_right, _ = answers(20_000)
    for _ in range(trials):
        sample = answers(100)
        for level in np.arange(95, 49, -1) / 100:
            if (threshold := guarantees.accuracy_threshold(*sample, level)) is not None:
                false += later_right[later >= threshold].mean() < level
                break
    return false / trials


def bought(
    patients: Patients, labels: int, accuracy: float, level: float, trials: int
) -> tuple[float, float]:
    """How often an audit at a site of 400 patients gives a rule for accuracy, and for sensitivity.

    Both are for that `level`. The model has this `accuracy`, and its confidence is calibrated.
    """
    rng, for_accuracy, for_sensitivity = np.random.default_rng(0), 0, 0
    for seed in range(trials):
        site = images(rng, patients, 400)
        rows = draw_audit(site.groups, np.ones(len(site.groups), bool), labels, seed)
        groups, hardness, positive, unsure = (each[rows] for each in site)
        margin = 2 * ndtri(accuracy) * (ndtri(accuracy) - hardness / site.hardness.std())
        rule = guarantees.accuracy_threshold(expit(abs(margin)), margin > 0, groups, level)
        for_accuracy += rule is not None
        rule = guarantees.sensitivity_threshold(expit(margin), groups, positive, unsure, level)
        for_sensitivity += rule is not None
    return for_accuracy / trials, for_sensitivity / trials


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
    rng: Generator, groups: np.ndarray, shares: Shares, accuracy: float | Shares = 0.9
) -> np.ndarray:
    """Half of a measure's variance is the patient's. So is the class, which has these `shares`.

    The model's `accuracy` is one for all classes, or one for each.
    """
    size, count = len(groups), groups.max() + 1
    found = (
        rng.normal(size=(count, len(drift.MEASURES)))[groups]
        + rng.normal(size=(size, len(drift.MEASURES)))
    ) / np.sqrt(2)
    truth = rng.choice(len(shares), count, p=shares)[groups]
    right = rng.random(size) < np.broadcast_to(accuracy, len(shares))[truth]
    slip = np.where(right, 0, rng.integers(1, len(shares), size))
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
    accuracy: float | Shares = 0.9,
    then: Shares = (0.9, 0.1),
    now: Shares = (),
    change: Callable[[np.ndarray], None] = lambda batch: None,
) -> tuple[float, float]:
    """How often a batch has drifted, and how often its estimate is reliable, after 60 labels.

    The site's patients and the batch's have `each` images. The latter are not named.
    """
    rng, drifted, reliable = np.random.default_rng(0), 0, 0
    known, unknown = np.arange(site) // each[0], np.arange(batch) // each[1]
    for _ in range(trials):
        baseline = Baseline.of_one_site(measures(rng, known, then, accuracy), known)
        found = measures(rng, unknown, now or then, accuracy)
        change(found)
        groups = drift.presumed_groups(baseline, found, np.arange(batch), np.ones(batch, bool))
        if drift.judge(baseline, found, groups).drifted:
            drifted += 1
        else:
            audited = rng.binomial(60, np.multiply(then, accuracy).sum()) / 60
            reliable += drift.is_close(baseline, found, groups, audited)
    return drifted / trials, reliable / trials


def beside_a_small_source(trials: int, *, own: bool) -> float:
    """How often drift is found, with three sources of 200 images, the last of ten patients.

    One measure of 100 unnamed images has moved by 1.5 deviations. With `own`, so has that source's.
    """
    rng, sites, found = np.random.default_rng(0), np.repeat([0, 1, 2], 200), 0
    groups = np.r_[np.arange(400), 400 + np.arange(200) // 20]
    for _ in range(trials):
        then, now = (measures(rng, each, [0.5, 0.5]) for each in (groups, np.arange(100)))
        now[:, 0] += 1.5
        then[sites == 2, 0] += 1.5 * own
        baseline = Baseline(measures=then, groups=groups, sites=sites, sizes=np.bincount(sites))
        presumed = drift.presumed_groups(baseline, now, np.arange(100), np.ones(100, bool))
        found += drift.judge(baseline, now, presumed).drifted
    return found / trials


def of_rules() -> Iterator[str]:
    yield "Patients | Unsure | Missed | Patients it took | Promised | Falsely | Flat | Covered"
    yield "---|--:|--:|--:|--:|--:|--:|--:"
    for title, patients in SITES.items():
        for unsure in (0, 0.1):
            share, count = missed(patients, unsure, 500)
            shares = (
                *promised(patients, unsure, False, 200),
                promised(patients, unsure, True, 400)[1],
                min(covered(patients, count, unsure, 500) for count in (20, 60)),
            )
            yield f"{title} | {unsure:.0%} | {_cells(share)} | {count:.0f} | {_cells(*shares)}"


def of_offers() -> Iterator[str]:
    yield "Patients | The accuracy that a refusal offers is false"
    yield "---|--:"
    for title, patients in SITES.items():
        yield f"{title} | {_cells(offered(patients, 200))}"


def of_labels() -> Iterator[str]:
    cases = (0.8, 0.8), (0.9, 0.8), (0.8, 0.9), (0.9, 0.9), (0.95, 0.9)
    titles = (f"{level:.0%} from a model at {accuracy:.0%}" for accuracy, level in cases)
    yield f"Patients | Labels | {' | '.join(titles)} | 90% sensitivity"
    yield "---" + "|--:" * (len(cases) + 2)
    for title, patients in list(SITES.items())[:2]:
        for labels in (60, 100, 200):
            found = [bought(patients, labels, *case, 200) for case in cases]
            yield f"{title} | {labels} | {_cells(*(each[0] for each in found), found[-1][1])}"


def of_drift() -> Iterator[str]:
    rise, half = (0.7, 0.3), (0.95, 0.5)
    cases = {
        "Unchanged": {"trials": 1000},
        "A class rises from 10 to 30%": {"trials": 1000, "now": rise},
        "15% are pictures of something else": {"change": strangers},
        "Unchanged, and the site has 300 images": {"site": 300},
        "That rise, and the site has 300 images": {"site": 300, "now": rise},
        "Unchanged, and the model is right on 75%": {"accuracy": 0.75},
        "That rise, and the model is right on 75%": {"accuracy": 0.75, "now": rise},
        "That rise, and the model finds half of that class": {"accuracy": half, "now": rise},
        "Unchanged, 100 images": {"batch": 100},
        "Unchanged, of unnamed patients with 3 images each": {"each": (3, 3)},
        "That rise, of such patients": {"each": (3, 3), "now": rise},
        "Five unnamed patients with 20 images each": {"batch": 100, "each": (20, 20)},
        "Those, where the site has no groups": {"batch": 100, "each": (1, 20)},
    }
    yield "Batch | Drift | Reliable"
    yield "---|--:|--:"
    for title, case in cases.items():
        yield f"{title} | {_cells(*verdicts(**{'trials': 200, **case}))}"
    for own, title in enumerate(("Beside a source of ten patients", "Like that source")):
        yield f"{title} | {_cells(beside_a_small_source(200, own=bool(own)))} |"


def _cells(*shares: float) -> str:
    return " | ".join(f"{100 * share:.1f}" for share in shares)


if __name__ == "__main__":
    for table in (of_rules, of_offers, of_labels, of_drift):
        for line in table():
            print(f"| {line} |", flush=True)
        print()
