"""Test the claims of "Ensemble of Averages" on PACS. It resumes, and prints Markdown.

    python benchmarks/claims.py PACS OUT           # a ResNet-18 at 96 px, for two CPU cores
    python benchmarks/claims.py PACS OUT --full    # the paper's protocol, for a GPU

A claim holds if its 95% interval lies on the paper's side, and fails if it lies on the other.
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

import tailmean
from tailmean._core.allocator import keep_freed_memory
from tailmean._core.settings import parse_assignments
from tailmean._report.cases import Case, by_family, make_cases
from tailmean._results.fold import fold_results
from tailmean._scoring import analyses
from tailmean._scoring.intervals import paired_gain
from tailmean._store.run import RunFolder

FULL: dict[str, Any] = {"preset": "paper", "ablate_start": (0, 1000), "ablate_every": (10, 100)}
SMALL = FULL | {
    "backbone": "resnet18.tv_in1k",
    "image_size": 96,
    "members": 3,
    "trials": 1,
    "batch_size": 8,
    "steps": 600,
    "checkpoint_every": 100,
    "average_start": 50,
    "validation_share": 0.05,  # Every average is validated, which would cost more than training.
    "ablate_start": (200,),
    "ablate_every": (20,),
}
LITTLE = 1.0
"""In points: what counts as not mattering."""
METHODS = ("online", "sma", "ensemble", "eoa")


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


def right(case: Case, method: str) -> np.ndarray:
    return case.fold.right(method, case.target)[0]


def right_without_one(case: Case, track: str) -> np.ndarray:
    """As `right`, for the ensembles that lack one member."""
    rows, logits, labels = case.answers(track)
    return ((logits.sum(0) - logits).argmax(-1) == labels).mean(0)[np.argsort(rows)]


def over_images(cases: Sequence[Case], difference: Callable[[Case], np.ndarray]) -> Estimate:
    """In points. An ensemble is one model, so only the choice of test images can be varied."""
    groups = [case.fold.right("eoa", case.target)[1] for case in cases]
    gain, low, high = paired_gain([difference(case) for case in cases], groups)
    return Estimate(100 * gain, 100 * low, 100 * high, "images")


def lead(case: Case, first: str, second: str) -> np.ndarray:
    return right(case, first) - right(case, second)


def accuracies(cases: Sequence[Case], method: str) -> np.ndarray:
    return 100 * np.concatenate([case.scores(method) for case in cases])


def jumps(cases: Sequence[Case], track: str) -> np.ndarray:
    """Each run's mean change of unseen accuracy between checkpoints, in its second half."""
    curves = [case.curve([member], track) for case in cases for member in case.fold.members]
    return np.array([100 * np.abs(np.diff(c[(len(c) - 1) // 2 :])).mean() for c in curves])


def correlations(cases: Sequence[Case], track: str) -> np.ndarray:
    """Each run's, of validation with unseen accuracy. A constant curve ranks nothing."""
    pairs = [
        (member.tracks[track].validation_curve, case.curve([member], track))
        for case in cases
        for member in case.fold.members
    ]
    return np.array([analyses.spearman(*pair) or 0.0 for pair in pairs])


def variances(cases: Sequence[Case], track: str) -> np.ndarray:
    return np.array([analyses.bias_variance(*case.answers(track)[1:])[2] for case in cases])


def positive(low: float, high: float) -> str:
    return "Held" if low > 0 else "**Failed**" if high < 0 else "Not shown"


def little(low: float, high: float) -> str:
    if max(-low, high) <= LITTLE:
        return "Held"
    return "**Failed**" if max(low, -high) > LITTLE else "Not shown"


def claims(
    cases: Sequence[Case],
) -> Iterator[tuple[str, str, str, Estimate, Callable[[float, float], str]]]:
    """The claim, its measure, the paper's figure, ours, and the rule for its verdict."""

    def gain(measure: Callable[[Sequence[Case], str], np.ndarray], a: str, b: str) -> Estimate:
        return over_runs(measure(cases, a) - measure(cases, b))

    rows = (
        ("1. The average beats the online model", "`sma` − `online`", "+3.1",
         gain(accuracies, "sma", "online")),
        ("2. It is steadier", "Points between checkpoints, `online` − `sma`", "Figure 1",
         gain(jumps, "online", "sma")),
        ("3. Validation ranks it better", "Spearman, `sma` − `online`", "+0.57 on TerraIncognita",
         gain(correlations, "sma", "online")),
        ("4. EoA beats the ensemble", "`eoa` − `ensemble`", "+1.0",
         over_images(cases, lambda c: lead(c, "eoa", "ensemble"))),
        ("4. EoA beats the average", "`eoa` − `sma`", "+1.1",
         over_images(cases, lambda c: lead(c, "eoa", "sma"))),
        ("5. Ensembles gain with size", "`ensemble` − `online`", "+3.2",
         over_images(cases, lambda c: lead(c, "ensemble", "online"))),
        ("5. The last member still adds", "`ensemble` − the same without one", "Figure 3",
         over_images(cases, lambda c: right(c, "ensemble") - right_without_one(c, "online"))),
        # That an ensemble gains the variance of the loss is an identity. What can fail is that
        # averaged members have less of it, and so gain less accuracy from an ensemble.
        ("5. Averages vary less", "Variance of the loss, `online` − `sma`", "Section 3.2",
         over_runs(variances(cases, "online") - variances(cases, "sma"), "domains")),
        ("5. So they gain less", "(`ensemble` − `online`) − (`eoa` − `sma`)", "+2.1",
         over_images(cases, lambda c: lead(c, "ensemble", "online") - lead(c, "eoa", "sma"))),
    )  # fmt: skip
    yield from ((*row, positive) for row in rows)
    for track in cases[0].fold.members[0].tracks:
        if "=" in track:
            claim = f"6. The {'start' if track.startswith('start') else 'frequency'} matters little"
            yield claim, f"`{track}` − `sma`", "Section 2.3", gain(accuracies, track, "sma"), little


def print_tables(run: tailmean.Run) -> None:
    cases = by_family(make_cases(fold_results(RunFolder(run)), "leave-one-out"))
    print(f"| | {' | '.join(c.name for c in cases)} | Mean |\n|---|{'--:|' * (len(cases) + 1)}")
    rows = {f"`{m}`": [np.mean(case.scores(m)) for case in cases] for m in METHODS}
    for track in METHODS[:2]:
        sizes = np.array([analyses.accuracy_by_size(*case.answers(track)[1:]) for case in cases]).T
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
    print_tables(tailmean.benchmark(options.data, options.out, device=options.device, **settings))


if __name__ == "__main__":
    main()
