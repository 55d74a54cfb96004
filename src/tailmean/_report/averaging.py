"""The page's sections on what averaging and ensembling do: the analyses of Arpit et al."""

from collections.abc import Callable, Sequence

import numpy as np

from tailmean._core.logits import Floats, Outcome
from tailmean._core.text import percent
from tailmean._report.cases import MAX_CHARTS, Case
from tailmean._report.figures import COLOURS, drawing
from tailmean._report.html import Section
from tailmean._report.table import Table
from tailmean._results.family import FamilyResults
from tailmean._scoring import analyses
from tailmean._scoring.metrics import standard_error

_TRACKS = {"online": "plain", "sma": "averaged"}
_FEWEST_POINTS = 3
"""Fewer make neither a curve nor a correlation."""
_LONG_CURVE = 10
"""From so many checkpoints on, the climb at the start is cut off: it would flatten the rest."""
_LOSS_POINTS = 50
"""Single steps are too noisy to read."""


def _validation(members: Sequence[Outcome], track: str) -> Floats:
    """As in the paper, an ensemble's validation curve is the mean of its members'."""
    return np.mean([member.tracks[track].validation_curve for member in members], axis=0)


def over_training(cases: Sequence[Case[FamilyResults]]) -> Section:
    reading = (
        "Each thin line is one network, with a dot at the checkpoint that validation chose, and a "
        "thick line is their mean. Where the averaged lines are steadier than the plain ones, it "
        "matters less when training stops. The axes do not start at zero, and an unseen domain's "
        "curves are of a fixed sample of its images."
    )
    if any(len(case.fold.recipe.families) > 1 for case in cases):
        reading += (
            " Each chart is of one family alone. The results above join the families, so they can "
            "lie above or below every line here."
        )
    metric = cases[0].fold.task.headline_metric
    section = Section(f"{metric.title} over training", reading)
    with_curves = [case for case in cases if len(case.fold.members[0].steps) >= _FEWEST_POINTS]
    for case in with_curves[:MAX_CHARTS]:
        members = case.fold.members
        curves: dict[str, Callable[[Sequence[Outcome], str], Floats]] = {}
        if case.target:
            curves[f"{case.name}: unseen"] = case.curve
            curves[f"{case.name}: validation at the training sites"] = _validation
        else:
            curves[case.name] = _validation
        steps = members[0].steps
        for caption, curve in curves.items():
            if np.isnan(curve(members, "sma")).any():  # Its images cannot be scored.
                continue
            with drawing(section.pictures, caption, "step", f"{metric.noun} (%)") as axes:
                lowest = 100.0
                for track, label in _TRACKS.items():
                    colour = COLOURS[track]
                    each = 100 * np.array([curve([member], track) for member in members])
                    axes.plot(steps, each.T, colour, lw=0.8, alpha=0.55)
                    axes.plot(steps, each.mean(0), colour, lw=2.2, label=label)
                    chosen = [member.tracks[track].step for member in members]
                    dots = [np.interp(at, steps, own) for at, own in zip(chosen, each, strict=True)]
                    axes.plot(chosen, dots, "o", color=colour, ms=4)
                    lowest = min(lowest, each[:, len(steps) // 2 :].min(), *dots)
                if len(steps) >= _LONG_CURVE:
                    axes.set_ylim(bottom=lowest - 5)
    return section


def training_loss(cases: Sequence[Case[FamilyResults]]) -> Section:
    reading = "One line for each network. A loss that is still falling may gain from more steps."
    section = Section("Training loss", reading)
    for fold in list(dict.fromkeys(case.fold for case in cases))[:MAX_CHARTS]:
        curves = [member.loss for member in fold.members if member.loss is not None]
        curves = [curve for curve in curves if len(curve) >= _FEWEST_POINTS]
        if not curves:
            continue
        caption = fold.fold.label
        if len(fold.recipe.families) > 1:
            caption += f", {fold.family.name}"
        with drawing(section.pictures, caption, "step", "loss") as axes:
            for curve in curves:
                parts = np.array_split(curve, min(len(curve), _LOSS_POINTS))
                axes.plot(*np.array([part.mean(0) for part in parts]).T, lw=1)
    return section


def _correlations(values: Sequence[float | None]) -> str:
    known = [value for value in values if value is not None]
    if not known:
        return "–"
    error = standard_error(known)
    mean = f"{np.mean(known):.2f}"
    return mean if error is None else f"{mean} ± {error:.2f}"


def _with_figures(rows: Sequence[tuple[str, ...]]) -> tuple[tuple[str, ...], ...]:
    return tuple(row for row in rows if set(row[1:]) != {"–"})


def rank_correlation(cases: Sequence[Case[FamilyResults]]) -> Section:
    within, across = [], []
    for case in cases:
        members = case.fold.members
        cells = [
            _correlations(
                [analyses.spearman(_validation(g, track), case.curve(g, track)) for g in groups]
            )
            for groups in ([[member] for member in members], [members])
            for track in _TRACKS
        ]
        within.append((case.name, *cells))
        scores = [(case.scores(track, "validation"), case.scores(track)) for track in _TRACKS]
        across.append((case.name, *(_correlations([analyses.spearman(*pair)]) for pair in scores)))
    header = ("unseen", "one plain", "one averaged", "plain together", "averaged together")
    tables = [
        Table("Within a run, over its checkpoints", header, _with_figures(within)),
        Table("Across runs, at the chosen checkpoints", header[:3], _with_figures(across)),
    ]
    noun = cases[0].fold.task.headline_metric.noun
    return Section(
        "Does validation tell which model is best?",
        f"Spearman correlation of validation with unseen {noun}. Near 1, the best on validation "
        "is the best on the unseen domain; near 0, choosing is a lottery. With few checkpoints or "
        "members it is noisy, and a dash means too few, or no variation.",
        [table for table in tables if table.rows],
    )


def _of_several_members(cases: Sequence[Case[FamilyResults]]) -> list[Case[FamilyResults]]:
    return [case for case in cases if len(case.fold.members) > 1]


def ensemble_size(cases: Sequence[Case[FamilyResults]]) -> Section:
    metric = cases[0].fold.task.headline_metric
    section = Section(
        f"{metric.title} against ensemble size",
        "Each point is the mean over subsets of that many members. Where the line flattens, more "
        "members are not worth their cost.",
    )
    for case in _of_several_members(cases)[:MAX_CHARTS]:
        with drawing(section.pictures, case.name, "members", f"{metric.noun} (%)") as axes:
            for track, label in _TRACKS.items():
                scores = analyses.accuracy_by_size(case.fold.task, *case.answers(track)[1:])
                sizes = range(1, len(scores) + 1)
                axes.plot(sizes, 100 * np.array(scores), COLOURS[track], marker="o", label=label)
            axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    return section


def bias_and_variance(cases: Sequence[Case[FamilyResults]]) -> Section:
    rows = tuple(
        (
            f"{case.name}, {label}",
            *(f"{v:.3f}" for v in analyses.bias_variance(case.fold.task, *case.answers(track)[1:])),
        )
        for case in _of_several_members(cases)
        for track, label in _TRACKS.items()
    )
    header = ("members", "loss", "bias", "variance")
    return Section(
        "Bias and variance of the unseen loss",
        "A member's mean cross-entropy is exactly the ensemble's (bias) plus how far members stray "
        "from the ensemble (variance). Ensembling removes the variance; averaging shrinks it "
        "within one run.",
        [Table("Cross-entropy before calibration", header, rows)] if rows else [],
    )


def taylor_term(cases: Sequence[Case[FamilyResults]]) -> Section:
    section = Section(
        "Does an average of weights act as an ensemble?",
        "The two differ by the second-order Taylor term. If its histogram is narrow beside that of "
        "the first class's logit, the average behaves like an ensemble of the run's steps.",
    )
    for fold in list(dict.fromkeys(case.fold for case in cases))[:MAX_CHARTS]:
        found = [member.taylor for member in fold.members if member.taylor is not None]
        if not found:
            continue
        values = np.concatenate(found, axis=1)
        with drawing(section.pictures, fold.fold.label, "value", "images") as axes:
            bins = np.histogram_bin_edges(values, 40).tolist()
            for i, (track, label) in enumerate((("sma", "logit"), ("online", "second-order term"))):
                axes.hist(values[i], bins, color=COLOURS[track], alpha=0.7, label=label)
    return section


def ablations(cases: Sequence[Case[FamilyResults]]) -> Section:
    watching, family = cases[0].fold.recipe.watching, cases[0].fold.family
    section = Section(
        "When to start averaging, and how often",
        "Every row is another average of the same trajectories, chosen on validation. Rows that "
        "differ by less than their errors mean that the setting does not matter here.",
    )
    for key, values, used in (
        ("start", watching.ablate_start, family.t0),
        ("every", watching.ablate_every, family.averaging.average_every),
    ):
        tracks = {value: f"{key}={value}" for value in values} | {used: "sma"}
        rows = []
        for value, track in sorted(tracks.items()):
            scores = (case.scores(track) for case in cases)
            cells = [percent(float(np.mean(each)), standard_error(each)) for each in scores]
            rows.append((f"{value} (used)" if value == used else str(value), *cells))
        if values:
            header = (key, *(case.name for case in cases))
            title = f"Members' {cases[0].fold.task.headline_metric.noun} (%) by average_{key}"
            section.tables.append(Table(title, header, tuple(rows)))
    return section
