"""The one self-contained HTML page."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from jinja2 import Environment, PackageLoader

from tailmean._report import averaging, overview, trust
from tailmean._report.section import Section, by_family, make_cases
from tailmean._report.summary import Summary
from tailmean._report.table import Table
from tailmean._results.fold import FoldResults
from tailmean._store import atomic
from tailmean._store.run import RunFolder


def write_page(run: RunFolder, folds: Sequence[FoldResults], summary: Summary, out: Path) -> None:
    """The table holds every objective; the analyses are of the first."""
    recipe = run.recipe
    shown = [
        fold for fold in folds if fold.complete and fold.objective == recipe.losses.objectives[0]
    ]
    method = summary.get("model", {}).get("combiner", "eoa")
    cases = make_cases(shown, run.protocol)
    sections = [overview.results(summary, shown, method)]
    if cases:
        if shown[0].families:
            sections.append(overview.families(summary, shown[0]))
        if run.protocol in ("single-source", "train"):
            sections.append(overview.members_and_methods(shown))
        if trained := by_family(cases):
            analyses = [averaging.over_training]
            if cases[0].target:
                analyses += [averaging.rank_correlation, averaging.ensemble_size]
                analyses += [averaging.bias_and_variance]
            analyses += [averaging.taylor_term, averaging.ablations]
            sections += [analysis(trained) for analysis in analyses]
        answers = [trust.CalibratedAnswers(case, method) for case in cases]
        sections += [
            trust.by_class(answers),
            trust.confidence(answers),
            trust.mistakes(answers),
            overview.costs(shown),
        ]
    about = (
        f"{run.manifest.root.name} · {run.protocol} · {len(run.manifest):,} images · preset "
        f"{recipe.preset} · {Path(recipe.family.backbone).name} · "
        f"{recipe.ensembling.members} members · {recipe.losses.objectives[0]}"
    )
    atomic.write_text(
        out, _render(run.path.name, about, overview.answer(summary, cases, method), sections)
    )


def tables_page(name: str, tables: Sequence[Table], left_out: Mapping[str, str]) -> str:
    """For a sweep of DomainBed's, which holds accuracies and no logits."""
    reading = "Accuracy (%) on each unseen domain: the mean over trials, and its standard error."
    lines = ["DomainBed results", *(f"Left out {run}: {why}" for run, why in left_out.items())]
    return _render(name, name, lines, [Section("Results", reading, list(tables))])


def _render(name: str, about: str, answer: Sequence[str], sections: Sequence[Section]) -> str:
    templates = Environment(
        loader=PackageLoader("tailmean._report", "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template("page.html").render(
        name=name, about=about, answer=answer, sections=sections
    )
