"""Test the claims of "Ensemble of Averages" on PACS. It resumes, and prints Markdown.

    python benchmarks/claims.py PACS OUT           # a short run, for two CPU cores
    python benchmarks/claims.py PACS OUT --full    # the paper's protocol, for a GPU

A claim holds if its 95% interval lies on the paper's side, and fails if it lies on the other.
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit
from subset import write_subset

import tailmean
from tailmean._core.allocator import keep_freed_memory
from tailmean._core.settings import parse_assignments
from tailmean._report.cases import Case, by_family, make_cases
from tailmean._results.fold import fold_results
from tailmean._scoring import analyses
from tailmean._scoring.intervals import paired_gain
from tailmean._store.run import RunFolder

FULL: dict[str, Any] = {
    "preset": "paper",
    "ablate_start": (0, 1000),
    "ablate_every": (10, 100),
    "snapshots": 10,
}
SMALL = FULL | {
    "members": 3,
    "trials": 1,
    "batch_size": 4,
    "steps": 500,
    "checkpoint_every": 100,
    "validation_share": 0.01,  # Every average is validated, which would cost more than training.
    "curve_images": 40,
    "ablate_start": (0,),
    "ablate_every": (10,),
    "snapshots": 3,
}
WITHOUT_EXTRAS = {"ablate_start": (), "ablate_every": (), "snapshots": 0}
"""The further averages and the Taylor term add half to a short run, so only its first has them."""
SMALL_IMAGES = 300
"""Of the unseen domain. Scoring all of it would take a CPU as long as this training does."""
LITTLE = 1.0
"""In points: what counts as not mattering."""
WEAK = 0.5
"""A rank correlation below this is no guide."""
RANKED = 6
"""The fewest members whose ranks say something."""
NARROW = 0.25
"""The second-order term counts as small below this share of the logit's deviation."""
METHODS = ("online", "sma", "ensemble", "eoa")

Measure = Callable[[Case, str, list[int]], Any]
"""Of one track of some of a case's members: a number, or one for each image."""
Verdict = Callable[[float, float], str]


class Estimate(NamedTuple):
    """A mean, the ends of its interval, and what varies within that."""

    mean: float
    low: float
    high: float
    over: str


def over_runs(values: Sequence[float] | np.ndarray, unit: str = "runs") -> Estimate:
    """Student's interval."""
    over = f"{len(values)} {unit}"
    if len(values) < 2:
        return Estimate(np.nan, -np.inf, np.inf, over)
    mean = float(np.mean(values))
    reach = stdtrit(len(values) - 1, 0.975) * np.std(values, ddof=1) / np.sqrt(len(values))
    return Estimate(mean, mean - reach, mean + reach, over)


def over_seeds(cases: Sequence[Case], measure: Callable[[Case, list[int]], Any]) -> Estimate:
    """The mean over the cases. Its interval is the jackknife's, which works for ensembles too.

    A member has the same seed in every case, and so is left out of all at once. A measure of each
    image adds their variance.
    """
    members = list(range(len(cases[0].fold.members)))
    whole = [measure(case, members) for case in cases]
    mean, reach = float(np.mean([np.mean(each) for each in whole])), np.inf
    if len(members) > 2:  # An ensemble of one member less must still be an ensemble.
        less = [
            np.mean([np.mean(measure(case, [m for m in members if m != out])) for case in cases])
            for out in members
        ]
        reach = stdtrit(len(members) - 1, 0.975) * np.sqrt((len(members) - 1) * np.var(less))
    if np.ndim(whole[0]) == 0:
        return Estimate(mean, mean - reach, mean + reach, "seeds")
    groups = [case.fold.contributions("eoa", case.target)[1] for case in cases]
    _, low, high = paired_gain([each / 100 for each in whole], groups)
    reach = np.hypot(reach, 100 * (high - low) / 2)
    return Estimate(mean, mean - reach, mean + reach, "seeds, images")


def answers(case: Case, track: str, members: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """The logits [member, row, class] and the labels, in the order of the manifest."""
    rows, logits, labels = case.answers(track)
    order = np.argsort(rows)
    return logits[members][:, order], labels[order]


def alone(case: Case, track: str, members: list[int]) -> np.ndarray:
    """For each image, the percentage of the members that are right."""
    logits, labels = answers(case, track, members)
    return 100 * (logits.argmax(-1) == labels).mean(0)


def together(case: Case, track: str, members: list[int]) -> np.ndarray:
    logits, labels = answers(case, track, members)
    return 100.0 * (logits.sum(0).argmax(-1) == labels)


def ensembling_gain(case: Case, track: str, members: list[int]) -> np.ndarray:
    return together(case, track, members) - alone(case, track, members)


def last_members_gain(case: Case, track: str, members: list[int]) -> np.ndarray:
    fewer = [together(case, track, [m for m in members if m != out]) for out in members]
    return together(case, track, members) - np.mean(fewer, 0)


def jumps(case: Case, track: str, members: list[int]) -> float:
    """The mean change of unseen accuracy between checkpoints, in the second half of a run."""
    curves = np.array([case.curve([case.fold.members[m]], track) for m in members])
    return 100 * np.abs(np.diff(curves[:, (curves.shape[1] - 1) // 2 :])).mean()


def ensembles_correlation(case: Case, track: str, members: list[int]) -> float:
    """Of the members' mean validation accuracy with the ensemble's unseen accuracy, over the
    checkpoints. A constant curve ranks nothing."""
    outcomes = [case.fold.members[m] for m in members]
    validation = np.mean([each.tracks[track].validation_curve for each in outcomes], 0)
    return analyses.spearman(validation, case.curve(outcomes, track)) or 0.0


def correlation(case: Case, track: str, members: list[int]) -> float:
    return float(np.mean([ensembles_correlation(case, track, [m]) for m in members]))


def correlations_across_runs(cases: Sequence[Case]) -> list[float]:
    found = [analyses.spearman(c.scores("sma", "validation"), c.scores("sma")) for c in cases]
    return [each for each in found if each is not None]


def variance_of_loss(case: Case, track: str, members: list[int]) -> float:
    return analyses.bias_variance(case.fold.task, *answers(case, track, members))[2]


def taylor_share(case: Case, members: list[int]) -> float:
    """The root mean square of the second-order term, over the deviation of the logit."""
    logits, terms = np.concatenate([case.fold.members[m].taylor for m in members], axis=1)
    return float(np.sqrt(np.mean(terms**2)) / logits.std())


def positive(low: float, high: float) -> str:
    return "Held" if low > 0 else "**Failed**" if high < 0 else "Not shown"


def below(limit: float) -> Verdict:
    return lambda low, high: positive(limit - high, limit - low)


def little(low: float, high: float) -> str:
    if max(-low, high) <= LITTLE:
        return "Held"
    return "**Failed**" if max(low, -high) > LITTLE else "Not shown"


def claims(cases: Sequence[Case]) -> Iterator[tuple[str, str, str, Estimate, Verdict]]:
    """The claim, its measure, the paper's figure, ours, and the rule for its verdict."""

    def of(measure: Measure, track: str) -> Estimate:
        return over_seeds(cases, lambda case, members: measure(case, track, members))

    def gain(measure: Measure, a: str, b: str, some: Sequence[Case] = cases) -> Estimate:
        return over_seeds(some, lambda case, m: measure(case, a, m) - measure(case, b, m))

    rows = (
        ("1. The average beats the online model", "`sma` − `online`", "+3.1",
         gain(alone, "sma", "online")),
        ("2. It is steadier", "Points between checkpoints, `online` − `sma`", "Figure 1",
         gain(jumps, "online", "sma")),
        ("3. Validation ranks it better", "Spearman, `sma` − `online`", "+0.57 on TerraIncognita",
         gain(correlation, "sma", "online")),
        ("3. And its ensemble", "Spearman, `eoa` − `ensemble`", "+0.41 on TerraIncognita",
         gain(ensembles_correlation, "sma", "online")),
        ("4. EoA beats the ensemble", "`eoa` − `ensemble`", "+1.0",
         gain(together, "sma", "online")),
        ("4. EoA beats the average", "`eoa` − `sma`", "+1.1", of(ensembling_gain, "sma")),
        ("5. Ensembles gain with size", "`ensemble` − `online`", "+3.2",
         of(ensembling_gain, "online")),
        ("5. The last member still adds", "`ensemble` − the same without one", "Figure 3",
         of(last_members_gain, "online")),
        # That an ensemble gains the variance of the loss is an identity. What can fail is that
        # averaged members have less of it, and so gain less accuracy from an ensemble.
        ("5. Averages vary less", "Variance of the loss, `online` − `sma`", "Section 3.2",
         gain(variance_of_loss, "online", "sma")),
        ("5. So they gain less", "(`ensemble` − `online`) − (`eoa` − `sma`)", "+2.1",
         gain(ensembling_gain, "online", "sma")),
    )  # fmt: skip
    yield from ((*row, positive) for row in rows)
    first = cases[0].fold.members[0]
    with_extras = [
        case for case in cases if case.fold.members[0].tracks.keys() == first.tracks.keys()
    ]
    for track in first.tracks:
        if "=" in track:
            claim = f"6. The {'start' if track.startswith('start') else 'frequency'} matters little"
            found = gain(alone, track, "sma", with_extras)
            yield claim, f"`{track}` − `sma`", "Section 2.3", found, little
    across = over_runs(correlations_across_runs(cases), "domains")
    # With few members, noise alone would make the correlation weak.
    verdict = below(WEAK) if len(cases[0].fold.members) >= RANKED else lambda *_: "Too few runs"
    claim = "7. Validation cannot rank separate runs"
    yield claim, "Spearman over the members, `sma`", "Appendix C.6", across, verdict
    if first.taylor is not None:
        claim, measure = "8. An average acts as an ensemble", "Second-order term ÷ logit"
        yield claim, measure, "Figure 4", over_seeds(with_extras, taylor_share), below(NARROW)


def print_tables(*runs: tailmean.Run) -> None:
    folds = [fold for run in runs for fold in fold_results(RunFolder(run))]
    cases = by_family(make_cases(folds, "leave-one-out"))
    print(f"| | {' | '.join(c.name for c in cases)} | Mean |\n|---|{'--:|' * (len(cases) + 1)}")
    rows = {f"`{m}`": [np.mean(case.scores(m)) for case in cases] for m in METHODS}
    for track in METHODS[:2]:
        sizes = np.array(
            [analyses.accuracy_by_size(case.fold.task, *case.answers(track)[1:]) for case in cases]
        ).T
        rows |= {f"{n} of `{track}`": list(row) for n, row in enumerate(sizes[1:-1], 2)}
    for name, row in rows.items():
        print(f"| {name} | {' | '.join(f'{100 * x:.1f}' for x in [*row, np.mean(row)])} |")
    print("\n| Claim | Measure | The paper | Here (95% interval) | Over | Verdict |")
    print("|---|---|---|--:|---|---|")
    for claim, measure, paper, (mean, low, high, over), verdict in claims(cases):
        here = f"{mean:+.2f} ({low:+.2f} to {high:+.2f})"
        print(f"| {claim} | {measure} | {paper} | {here} | {over} | {verdict(low, high)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--full", action="store_true")
    parser.add_argument("--device")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    settings = (FULL if options.full else SMALL) | parse_assignments(options.set)
    keep_freed_memory()
    data, out, device = options.data, options.out, options.device
    if options.full:
        print_tables(tailmean.benchmark(data, out, device=device, **settings))
        return
    runs = []
    for domain in sorted(path.name for path in data.iterdir()):
        sample = write_subset(data, out / f"{domain}-sample", SMALL_IMAGES, only=domain)
        runs.append(
            tailmean.benchmark(sample, out / domain, holdout=domain, device=device, **settings)
        )
        settings |= WITHOUT_EXTRAS
    print_tables(*runs)


if __name__ == "__main__":
    main()
