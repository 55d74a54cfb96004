"""What a model's card is to say of the run that trained it."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from tailmean._core.logits import Floats
from tailmean._core.manifest import Manifest, Rows
from tailmean._dataset.names import name_key
from tailmean._dataset.split import source_rows
from tailmean._model.history import Expected, History, Origin, Score, Source
from tailmean._scoring.intervals import score_interval

if TYPE_CHECKING:
    from tailmean._results.fold import FoldResults

_MOST_SITES = 20
_DIGITS_OF_A_COUNT = 3


def history_of(
    fold: "FoldResults",
    method: str,
    origins: Mapping[str, Origin],
    expected: Mapping[str, Any] | None,
) -> History:
    """`expected` is as in `results.json`."""
    manifest, names = fold.manifest, site_names(fold.manifest)
    used = np.union1d(fold.split.training, fold.split.validation)
    sources = []
    for domain in fold.fold.sources:
        rows = np.intersect1d(used, source_rows(manifest, [domain]))
        groups = len(np.unique(manifest.groups[rows])) if _group_names(manifest, rows) else None
        sources.append(Source(name=names[domain], images=len(rows), groups=groups))
    sizes = Counter(index for own in fold.task.classes_of(fold.labels[used]) for index in own)
    return History(
        sources=sources,
        per_class={name: sizes[index] for index, name in enumerate(fold.classes)},
        origins=origins,
        scores=list(_scores(fold, method, names)),
        expected=Expected(expected[fold.task.headline], expected["interval"]) if expected else None,
    )


def site_names(manifest: Manifest) -> dict[str, str]:
    """What to call each domain in public. All are numbered if any may be a folder or a patient.

    A lone domain is named after its folder or its table, and many are rather people than sites.
    """
    names = manifest.domain_names
    groups = set(map(name_key, _group_names(manifest, np.arange(len(manifest)))))

    def may_be_private(name: str) -> bool:
        own = len(_group_names(manifest, manifest.rows_of(name)))
        is_a_group = own == 1 or name_key(name) in groups
        # `centre_3` is shown to be a place by holding several patients, and `P03` is not.
        is_an_id = sum(map(str.isdigit, name)) > (_DIGITS_OF_A_COUNT if own else 0)
        return is_a_group or is_an_id or "/" in name or "\\" in name

    if 1 < len(names) <= _MOST_SITES and not any(map(may_be_private, names)):
        return {name: name for name in names}
    return {name: f"unnamed site {number}" for number, name in enumerate(names, 1)}


def _group_names(manifest: Manifest, rows: Rows) -> set[str]:
    named = manifest.group_names
    return {named[row] for row in rows.tolist()} - {""} if named else set()


def _scores(fold: "FoldResults", method: str, names: Mapping[str, str]) -> Iterator[Score]:
    (predictor,) = fold.predictors(method)

    def score(logits: Floats, rows: Rows, **about: Any) -> Score:
        task, labels = fold.task, fold.labels[rows]
        contributions, groups = task.contributions(logits, labels), fold.manifest.groups[rows]
        return Score(
            images=len(np.unique(rows)),
            metrics={key: metric.score(logits, labels) for key, metric in task.metrics.items()},
            interval=score_interval(contributions, groups, task.hidden_variance(labels)),
            **about,
        )

    if fold.validation(method) is not None:
        rows = predictor.rows["validation"]
        own = fold.scored(rows, None)
        trained_on = fold.recipe.splitting.retrain or len(predictor.trials) > 1
        kind = "stand-in" if trained_on else "validation"
        yield score(predictor.logits["validation"][own], rows[own], kind=kind)
    logits, rows = predictor.logits["unseen"], predictor.rows["unseen"]
    for target in fold.fold.targets:
        own = fold.scored(rows, target)
        if own.any() and fold.task.can_score(fold.labels[rows[own]]):
            kind = "unseen" if target in names else "test"
            yield score(logits[own], rows[own], kind=kind, site=names.get(target, ""))
