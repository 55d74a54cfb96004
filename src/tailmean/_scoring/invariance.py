"""Whether a change to the images keeps their class, judged on fixed features."""

import numpy as np

from tailmean._core.logits import Floats
from tailmean._core.manifest import Rows

_PARTS = 5
_ALIGNED = 0.055
"""A mean cosine. Mirrored cells and fields reach 0.02, and mirrored road signs 0.1."""
_CLASS_LOSS = 0.3
_OVERALL_LOSS = 0.08
"""The shares of one class, and of all images, that a change must cost to count."""
_SIGMAS = 3.0


def has_a_direction(plain: Floats, changed: Floats, labels: Rows) -> bool:
    """Whether some class's images [row, width] all move the same way under a mirror or a turn.

    Where a class has no left and right, or no up, the changed images are more of the same, and
    their moves point nowhere in particular. Where it has, the change makes something else of it.
    """
    from sklearn.preprocessing import normalize

    moves = normalize(
        (plain - changed) / (np.r_[plain, changed].std(0) + 1e-3 * plain.std() + 1e-9)
    )
    for label in np.unique(labels):
        rows = labels == label
        cosines = (moves[rows] @ moves[rows].T)[np.triu_indices(rows.sum(), 1)]
        beyond_chance = cosines.sum() > _SIGMAS * np.linalg.norm(cosines)
        if beyond_chance and cosines.mean() > _ALIGNED:
            return True
    return False


def hides_the_class(plain: Floats, changed: Floats, labels: Rows, domains: Rows) -> bool:
    """Whether even a probe that learns on the changed images does worse.

    A colour that tells classes apart within each source, but not across them, is still noise.
    """
    within, across = _parts(domains)
    before, after = (_right(x, labels, within) for x in (plain, changed))
    if not _falls(before, after, labels):
        return False
    before, after = (_right(x, labels, across) for x in (plain, changed))
    return not across.any() or _lost(before, after, 0.02)


def colour_tells(hues: Floats, labels: Rows, domains: Rows) -> bool:
    """Whether a probe on colour alone [row, width] beats guessing, within and across sources."""
    classes = [labels == label for label in np.unique(labels)]
    chance = 1 / len(classes)
    noise = _SIGMAS * chance * np.sqrt(chance * (1 - chance) * sum(1 / c.sum() for c in classes))

    def lead(parts: Rows) -> float:
        right = _right(hues, labels, parts)
        return float(np.mean([right[rows].mean() for rows in classes])) - chance

    within, across = _parts(domains)
    return lead(within) > max(_OVERALL_LOSS, noise) and (not across.any() or lead(across) > noise)


def _parts(domains: Rows) -> tuple[Rows, Rows]:
    """For cross-validation within the sources, and across them."""
    return np.arange(len(domains)) % _PARTS, np.unique(domains, return_inverse=True)[1] % _PARTS


def _right(x: Floats, labels: Rows, parts: Rows) -> np.ndarray:
    """For each row, whether a probe that never saw its part is right."""
    right = np.zeros(len(labels), bool)
    for part in np.unique(parts):
        out = parts == part
        if len(np.unique(labels[~out])) > 1:
            from sklearn.linear_model import RidgeClassifier

            probe = RidgeClassifier(alpha=x.var(0).sum() + 1e-9, class_weight="balanced")
            right[out] = probe.fit(x[~out], labels[~out]).predict(x[out]) == labels[out]
    return right


def _falls(before: np.ndarray, after: np.ndarray, labels: Rows) -> bool:
    classes = (labels == label for label in np.unique(labels))
    return _lost(before, after, _OVERALL_LOSS) or any(
        _lost(before[rows], after[rows], _CLASS_LOSS) for rows in classes
    )


def _lost(before: np.ndarray, after: np.ndarray, share: float) -> bool:
    """More than `share` of the rows, and beyond chance by McNemar's test."""
    loss = int(before.sum()) - int(after.sum())
    return loss > max(share * len(before), _SIGMAS * np.sqrt((before != after).sum()))
