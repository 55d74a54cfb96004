"""How many changed labels `check --labels` ranks first: python benchmarks/wrong_labels.py DATA...

A twentieth of the labels is changed at random, five times. The score is the share of the changes
among as many first suspects. With cleanlab installed, its ranking is scored too, on the
out-of-fold probabilities of a logistic regression over the same features.
"""

import importlib.util
import sys
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import normalize

from tailmean._api.labels import pretrained_features
from tailmean._dataset.reader import read_dataset
from tailmean._scoring.suspects import margins, out_of_fold

SHARE, DRAWS = 0.05, 5


def by_cleanlab(features: list[np.ndarray], labels: np.ndarray) -> np.ndarray:
    from cleanlab.rank import get_label_quality_scores

    x = np.hstack([normalize(each - each.mean(0)) for each in features])
    probabilities = cross_val_predict(LogisticRegression(C=10), x, labels, method="predict_proba")
    return get_label_quality_scores(labels, probabilities)


def main(data: Path) -> None:
    manifest = read_dataset(data).manifest
    features, classes = pretrained_features(manifest, {}, None), len(manifest.classes)
    ranks = {"tailmean": lambda y: margins(out_of_fold(features, y, manifest.groups), y)}
    if importlib.util.find_spec("cleanlab"):
        ranks["cleanlab"] = lambda y: by_cleanlab(features, y)
    found: dict[str, list[float]] = {name: [] for name in ranks}
    for rng in map(np.random.default_rng, range(DRAWS)):
        changed, labels = (
            rng.permutation(len(manifest))[: round(SHARE * len(manifest))],
            manifest.labels.copy(),
        )
        labels[changed] = (labels[changed] + rng.integers(1, classes, len(changed))) % classes
        for name, rank in ranks.items():
            found[name].append(np.isin(np.argsort(rank(labels))[: len(changed)], changed).mean())
    for name, shares in found.items():
        print(
            f"{data.name}, {name}: {np.mean(shares):.1%} ({min(shares):.1%} to {max(shares):.1%})"
        )


if __name__ == "__main__":
    for folder in sys.argv[1:]:
        main(Path(folder))
