import numpy as np
import pytest
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC

from tailmean._training.classical import as_forest, as_logistic, as_svm


@pytest.mark.parametrize("known", [[0, 1], [1, 3], [0, 1, 2, 3], [0, 2, 3]])
def test_the_tensors_answer_as_scikit_learn_does(known):
    rng = np.random.default_rng(0)
    labels = rng.choice(known, 300)
    x = (np.eye(4)[labels] + rng.normal(0, 0.5, (300, 4))).astype(np.float32)
    fit, new, same = (x[:200], labels[:200]), x[200:], (np.eye(4), np.zeros(4), 4)

    forest = RandomForestClassifier(10, random_state=0).fit(*fit)
    logistic = LogisticRegression().fit(*fit)
    for theirs, ours in ((forest, as_forest(forest, 4)), (logistic, as_logistic(logistic, *same))):
        probabilities = ours(torch.from_numpy(new)).softmax(1)[:, known]
        np.testing.assert_allclose(probabilities, theirs.predict_proba(new), atol=1e-4)

    svm = SVC(gamma=1.0).fit(*fit)
    margins = as_svm(svm, *same)(torch.from_numpy(new))
    clear = (margins.amax(1) > 0).numpy()  # Elsewhere the pairwise votes go round in a circle.
    assert clear.mean() > 0.95
    assert (margins.argmax(1).numpy() == svm.predict(new))[clear].all()
