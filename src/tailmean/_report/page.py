"""The self-contained page of a run."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from tailmean._report import averaging, decision, overview, trust
from tailmean._report.cases import by_family, make_cases
from tailmean._report.html import Section, render
from tailmean._report.opening import main_method
from tailmean._report.summary import Summary
from tailmean._report.table import Table
from tailmean._results.fold import FoldResults
from tailmean._store import atomic
from tailmean._store.run import RunFolder


def write_page(
    run: RunFolder, folds: Sequence[FoldResults], summary: Summary, out: Path, images: bool = True
) -> None:
    atomic.write_text(out, run_page(run, folds, summary, images))


def run_page(run: RunFolder, folds: Sequence[FoldResults], summary: Summary, images: bool) -> str:
    """The decision comes first. The table holds every objective; the analyses are of the first."""
    recipe = run.recipe
    shown = [
        fold for fold in folds if fold.complete and fold.objective == recipe.losses.objectives[0]
    ]
    cases = make_cases(shown, run.protocol)
    answers = [trust.CalibratedAnswers(case, main_method(summary)) for case in cases]
    opening, steps = decision.decide(summary, shown, answers)
    sections = [overview.results(summary, shown), *steps]
    trained = by_family(cases)
    if trained:
        sections.append(averaging.over_training(trained))
    if cases:
        sections += trust.sections(answers, images and not run.no_images.exists())
    sections += [*overview.adaptation(summary), overview.results_in_full(summary)]
    if cases and shown[0].mixed:
        sections.append(overview.families(summary, shown[0]))
    if cases and run.protocol in ("single-source", "train"):
        sections.append(overview.members_and_methods(shown))
    if trained:
        analyses = [averaging.training_loss]
        if cases[0].target:
            analyses += [averaging.rank_correlation, averaging.ensemble_size]
            analyses += [averaging.bias_and_variance]
        analyses += [averaging.taylor_term, averaging.ablations]
        sections += [analysis(trained) for analysis in analyses]
    if cases:
        sections.append(overview.costs(shown))
    about = (
        f"{run.manifest.root.name} · {run.protocol} · {len(run.manifest):,} images · preset "
        f"{recipe.preset}"
    )
    return render(run.path.name, about, opening, sections)


def tables_page(name: str, tables: Sequence[Table], left_out: Mapping[str, str]) -> str:
    """For a sweep of DomainBed's, which holds accuracies and no logits."""
    reading = "Accuracy (%) on each unseen domain: the mean over trials, and its standard error."
    lines = ["DomainBed results", *(f"Left out {run}: {why}" for run, why in left_out.items())]
    return render(name, name, lines, [Section("Results", reading, list(tables))])
