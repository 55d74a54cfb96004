"""Fit the classical members with scikit-learn, and turn them into tensors."""

import warnings
from typing import Any

import numpy as np
import torch
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC
from torch import nn

from tailmean._core.logits import Floats
from tailmean._core.manifest import Rows
from tailmean._nets.classical import Forest, Logistic, Svm

MAX_ROWS = 10_000
"""An SVM's cost grows with the square of this."""

_TREES, _COMPONENTS, _FOREST_VALUES = 100, 100, 50_000_000
_NEVER = 1e4


def fit_classical(x: Floats, labels: Rows, classes: int, seed: int) -> dict[str, nn.Module]:
    leaves = max(classes, _FOREST_VALUES // (2 * _TREES * classes))
    forest = RandomForestClassifier(
        _TREES, max_leaf_nodes=leaves, random_state=seed, n_jobs=torch.get_num_threads()
    )
    pca = PCA(min(_COMPONENTS, *x.shape), svd_solver="randomized", random_state=seed).fit(x)
    points = pca.transform(x)
    scale = float(np.sqrt(points.var(0).sum())) or 1.0
    points /= scale
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        logistic = LogisticRegression(C=10, max_iter=300).fit(points, labels)
    projection = pca.components_ / scale
    offset = -projection @ pca.mean_
    return {
        "forest": as_forest(forest.fit(x, labels), classes),
        "svm": as_svm(SVC(C=5, gamma=1.0).fit(points, labels), projection, offset, classes),
        "logistic": as_logistic(logistic, projection, offset, classes),
    }


def _tensors(**arrays: Any) -> dict[str, torch.Tensor]:
    tensors = {name: torch.tensor(np.asarray(array)) for name, array in arrays.items()}
    return {name: t.float() if t.is_floating_point() else t.long() for name, t in tensors.items()}


def as_forest(forest: RandomForestClassifier, classes: int) -> Forest:
    trees = [estimator.tree_ for estimator in forest.estimators_]
    sizes = [tree.node_count for tree in trees]
    roots = np.cumsum([0, *sizes[:-1]])
    children = np.concatenate([np.c_[t.children_left, t.children_right] for t in trees])
    itself = np.arange(len(children))[:, None]
    shares = np.zeros((len(children), classes), np.float32)
    shares[:, forest.classes_] = np.concatenate([tree.value[:, 0] for tree in trees])
    exact = np.concatenate([tree.threshold for tree in trees])
    # Rounded down, so that a float32 feature falls on the side it did against the float64.
    rounded = exact.astype(np.float32)
    rounded = np.where(rounded > exact, np.nextafter(rounded, np.float32(-np.inf)), rounded)
    return Forest(
        _tensors(
            roots=roots,
            feature=np.concatenate([tree.feature for tree in trees]).clip(min=0),
            threshold=rounded,
            successors=np.where(children < 0, itself, children + np.repeat(roots, sizes)[:, None]),
            shares=shares,
        )
    )


def as_logistic(
    model: LogisticRegression, projection: Floats, offset: Floats, classes: int
) -> Logistic:
    coefficients, intercept = model.coef_, model.intercept_
    if len(model.classes_) == 2:
        coefficients, intercept = np.r_[0 * coefficients, coefficients], np.r_[0, intercept]
    weight, bias = np.zeros((classes, projection.shape[1])), np.full(classes, -_NEVER)
    weight[model.classes_] = coefficients @ projection
    bias[model.classes_] = coefficients @ offset + intercept
    return Logistic(_tensors(weight=weight, bias=bias))


def as_svm(model: SVC, projection: Floats, offset: Floats, classes: int) -> Svm:
    known = model.classes_
    counts = np.zeros(classes, int)
    counts[known] = model.n_support_
    owner = np.repeat(np.arange(classes), counts)
    dual = np.zeros((len(owner), classes))
    for label in known:
        rivals = known[known != label]
        dual[np.ix_(owner == label, rivals)] = np.abs(model.dual_coef_[:, owner == label].T)
    intercept = np.full((classes, classes), _NEVER)
    intercept[counts == 0] = -_NEVER
    first, second = (known[i] for i in np.triu_indices(len(known), 1))
    # With two classes scikit-learn turns the sign round, to favour the second.
    pairs = model.intercept_ * (-1 if len(known) == 2 else 1)
    intercept[first, second], intercept[second, first] = pairs, -pairs
    return Svm(
        _tensors(
            projection=projection,
            offset=offset,
            support=model.support_vectors_,
            dual=dual,
            counts=counts,
            intercept=intercept,
            sharpness=1.0,
        )
    )
