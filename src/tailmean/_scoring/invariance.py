"""Whether a change to the images keeps their class, judged on fixed features."""

from collections.abc import Sequence

import numpy as np

from tailmean._core.logits import Floats
from tailmean._core.manifest import Rows

_PARTS = 5
_ALIGNED = 0.055
"""A mean cosine. Mirrored cells and fields reach 0.02, and mirrored road signs 0.1."""
UPRIGHT = 0.1
"""The same, for turns and pretrained features. These also see that a picture was squeezed, which
gives skin lesions 0.06. Photographs and signs reach 0.2 to 0.4."""
_CLASS_LOSS = 0.3
_OVERALL_LOSS = 0.08
"""The shares of one class, and of all images, that a change must cost to count."""
_SIGMAS = 3.0
_SWAPPED = 1 / 8
"""Of both classes. Road signs reach 0.18 or more, and objects by chance up to 0.25. It is low,
because a mirror that is wrongly allowed merges two classes, and one wrongly refused costs little.
"""
_FEWEST_KNOWN = 4


def has_a_direction(plain: Floats, changed: Floats, labels: Rows, least: float = _ALIGNED) -> bool:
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
        if beyond_chance and cosines.mean() > least:
            return True
    return False


def swaps_two_classes(plain: Floats, mirrored: Floats, labels: Rows) -> bool:
    """Whether a probe takes one class's mirrored images [row, width] for another, and the reverse.

    Shoes that all point left have a direction, and are still shoes in a mirror. `bend left` becomes
    `bend right`, which becomes `bend left`. A probe's chance errors are seldom so mutual.
    """
    before, after = _answers(plain, [plain, mirrored], labels, np.arange(len(labels)) % _PARTS)
    known = before == labels
    moves = np.zeros((labels.max() + 1,) * 2)
    np.add.at(moves, (labels[known], after[known]), 1)
    shares = moves / moves.sum(1, keepdims=True).clip(min=_FEWEST_KNOWN)
    np.fill_diagonal(shares, 0)
    return bool(np.minimum(shares, shares.T).max() > _SWAPPED)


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
    return _answers(x, [x], labels, parts)[0] == labels


def _answers(x: Floats, asked: Sequence[Floats], labels: Rows, parts: Rows) -> Rows:
    """[asked, row] by probes that learn on `x` and never saw the row's part. -1 without one."""
    answers = np.full((len(asked), len(labels)), -1)
    for part in np.unique(parts):
        out = parts == part
        if len(np.unique(labels[~out])) > 1:
            from sklearn.linear_model import RidgeClassifier

            probe = RidgeClassifier(alpha=x.var(0).sum() + 1e-9, class_weight="balanced")
            probe.fit(x[~out], labels[~out])
            answers[:, out] = [probe.predict(each[out]) for each in asked]
    return answers


def _falls(before: np.ndarray, after: np.ndarray, labels: Rows) -> bool:
    classes = (labels == label for label in np.unique(labels))
    return _lost(before, after, _OVERALL_LOSS) or any(
        _lost(before[rows], after[rows], _CLASS_LOSS) for rows in classes
    )


def _lost(before: np.ndarray, after: np.ndarray, share: float) -> bool:
    """More than `share` of the rows, and beyond chance by McNemar's test."""
    loss = int(before.sum()) - int(after.sum())
    return loss > max(share * len(before), _SIGMAS * np.sqrt((before != after).sum()))
