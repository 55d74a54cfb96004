import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
import toy
from new_sites import picture, sideways, write_site, write_table
from PIL import Image
from toy import CLASSES

import tailmean
from tailmean import InputError
from tailmean._features.batches import Batch
from tailmean._features.store import FeatureStore
from tailmean._model.ensemble import Ensemble
from tailmean._model.model import runner_of, with_ensemble
from tailmean._scoring.adaptation import from_labels
from tailmean._scoring.merit import Merit
from tailmean._site import guarding
from tailmean._site.audit import Sample
from tailmean._site.new_classes import with_classes
from tailmean._store.job import JobFolder
from tailmean._task.positive import Positive
from tailmean._training.pulled import Pulled

pytestmark = pytest.mark.usefixtures("no_page")
HEADER = ("path", "label", "to_label", "audit", "answer", "group")


@pytest.fixture
def short(monkeypatch):
    monkeypatch.setattr("tailmean._site.training.tuning._FEWEST_STEPS", 6)
    monkeypatch.setattr("tailmean._site.training.tuning._LABELS_A_STEP", 1000)


def write_labels(path, numbers, audit=(), answers=None):
    """Each number is a patient, with an image of each class."""
    rows = []
    for number in [*numbers, *audit]:
        for label, name in enumerate(CLASSES):
            image = path.parent / f"{path.stem}-{'abc'[label]}{number}.png"
            Image.fromarray(sideways(toy.picture(label, 1, 1000 * len(path.stem) + number))).save(
                image
            )
            marks = (number not in audit, number in audit)
            rows.append(
                (image, "spot", *marks, (answers or {}).get(number, name), f"patient-{number}x")
            )
    return write_table(path, HEADER, rows)


def weights(model):
    return runner_of(tailmean.load(model)).ensemble.networks.lead.weights()


def same(one, other):
    return all(torch.equal(one[key], other[key]) for key in one)


def test_enough_labels_train_a_lone_model_which_then_knows_the_site(model, site, cli, tmp_path):
    labels = write_labels(tmp_path / "a.csv", range(20), range(20, 30))
    done = cli("adapt", model, labels, "--out", tmp_path / "new", "--json")
    result = json.loads(done.out)
    assert [result[key] for key in ("method", "images", "sources")] == ["train", 60, 0]
    assert "tuned on the site alone" in done.err
    assert result["before"]["accuracy"] < 0.5 < 0.9 < result["after"]["accuracy"]
    assert tailmean.evaluate(tmp_path / "new", labels)["accuracy"] == result["after"]["accuracy"]
    assert tailmean.evaluate(tmp_path / "new", site)["accuracy"] > 0.8
    assert Ensemble.load(tmp_path / "new").parts.taught is None
    assert not list(tmp_path.glob(".*"))
    fewer = write_labels(tmp_path / "b.csv", range(19), range(20, 40))
    assert tailmean.adapt(model, fewer)["method"] == "ridge"


def test_the_sources_come_from_the_cache_and_every_head_moves(
    vit_run, short, monkeypatch, tmp_path
):
    computed, compute = [], FeatureStore._compute
    monkeypatch.setattr(
        FeatureStore, "_compute", lambda *given: computed.extend(given[-1]) or compute(*given)
    )
    labels = write_labels(tmp_path / "a.csv", range(40, 43))
    result = tailmean.adapt(vit_run, labels, method="train")
    old = Ensemble.load(vit_run.path / "model")
    files = old.parts.files
    assert result["sources"] == len(files.learned) - len(files.validated)
    assert len(computed) == result["images"] == 9
    then, now = old.networks.lead.weights(), weights(result["model"])
    moved = {key for key in then if not torch.equal(then[key], now[key])}
    assert {"member/1/patch_weight", "member/1/head.weight"} < moved
    assert not any(key.startswith("trunk") for key in moved)


def test_sources_may_be_given_and_a_held_out_domain_stays_out(vit_run, sites, short, tmp_path):
    alone = shutil.copytree(vit_run.path / "model", tmp_path / "alone")
    labels = write_labels(tmp_path / "a.csv", range(3))
    files = Ensemble.load(alone).parts.files
    for model in (alone, vit_run):
        result = tailmean.adapt(model, labels, method="train", sources=sites)
        assert result["sources"] == len(files.learned) - len(files.validated) < 72
        with pytest.raises(InputError, match="--sources"):
            tailmean.adapt(model, labels, method="train", sources=sites / "south")


def test_training_resumes_to_the_same_model(vit_run, short, monkeypatch, tmp_path):
    labels = write_labels(tmp_path / "a.csv", range(3))
    commits, commit = [], JobFolder.commit

    def stop_at_the_fourth(*given, **files):
        commit(*given, **files)
        commits.append(given[1]["status"])
        if len(commits) == 4:
            raise KeyboardInterrupt

    monkeypatch.setattr(JobFolder, "commit", stop_at_the_fourth)
    with pytest.raises(KeyboardInterrupt):
        tailmean.adapt(vit_run, labels, tmp_path / "new", method="train")
    resumed = tailmean.adapt(vit_run, labels, tmp_path / "new", method="train")["out"]
    assert commits == ["running", "running", "done"] * 2
    assert same(weights(resumed), weights(tailmean.adapt(vit_run, labels, method="train")["model"]))


def test_no_audit_of_any_file_steers_training(vit_run, short, monkeypatch, tmp_path):
    monkeypatch.setattr("tailmean._site.audit.harm", lambda *_: None)
    later = write_labels(tmp_path / "later.csv", range(4, 8))
    models = []
    for in_audit in ({4: "", 5: "down"}, {4: "spot", 5: "across"}):
        first = write_labels(tmp_path / "a.csv", range(3), in_audit, in_audit)
        result = tailmean.adapt(vit_run, [first, later], method="train")
        assert (result["images"], result["after"]["images"]) == (15, 6)
        models.append(weights(result["model"]))
    assert same(*models)


def test_a_later_file_corrects_an_earlier_one(model, site, tmp_path):
    paths = sorted(site.glob("*/20[0-3].png"))
    right = write_table(tmp_path / "a.csv", ("path", "label"), ((p, p.parent.name) for p in paths))
    wrong = write_table(tmp_path / "b.csv", ("path", "label"), zip(paths, CLASSES * 4, strict=True))
    both, alone = (tailmean.adapt(model, data) for data in ([wrong, right], right))
    assert both["images"] == 12
    np.testing.assert_allclose(*(r["model"].predict_proba(paths) for r in (both, alone)), atol=1e-5)


def test_auto_forgets_no_earlier_label(model, short, monkeypatch, capsys, tmp_path):
    monkeypatch.setattr("tailmean._api.adapt_learning.TRAINS_FROM", 10)
    first, second = (write_labels(tmp_path / f"{'a' * n}.csv", [n, 10 + n]) for n in (1, 2))
    adapted = tailmean.adapt(model, first)["model"]
    assert tailmean.adapt(adapted, second)["method"] == "ridge"
    assert "6 earlier labels" in capsys.readouterr().err
    assert tailmean.adapt(adapted, [first, second])["method"] == "train"


def test_a_whole_network_beside_the_lead_is_kept_as_it_is_or_dropped(
    mixed_run, short, monkeypatch, tmp_path
):
    labels = write_labels(tmp_path / "a.csv", range(3))
    losses = iter([1.0, 0.8, 0.7, 0.9])  # Main, with a ridge, with cnn, and with text.
    monkeypatch.setattr(
        "tailmean._site.training.mixture.merit_of", lambda *_: Merit(next(losses), 1, 1)
    )
    new = runner_of(tailmean.adapt(mixed_run, labels, method="train")["model"]).ensemble
    old = Ensemble.load(mixed_run.path / "model")
    assert [family.name for family in new.card.families] == ["main", "cnn"]
    assert sum(family.weight for family in new.card.families) == pytest.approx(1)
    assert same(old.networks.weights()[1], new.networks.weights()[1])
    main, cnn = np.split(new.parts.adaptation.weight, [new.parts.centres.width], axis=1)
    assert (main.any(), cnn.any()) == (False, True)
    assert (new.card.resize, new.card.scale) == (old.card.resize, old.card.scale)


@pytest.mark.parametrize("method", ["ridge", "train"])
def test_a_name_that_the_model_lacks_becomes_a_class(model, method, monkeypatch):
    monkeypatch.setattr("tailmean._site.training.tuning._FEWEST_STEPS", 40)
    images = [picture(i % 4 % 3, 1, 900 + i) for i in range(48)]
    images[3::4] = [np.maximum(each, sideways(each)) for each in images[3::4]]
    labels = [*CLASSES, "cross"] * 12
    site = pd.DataFrame({"image": images, "label": "spot", "to_label": True, "answer": labels})[:40]
    site.loc[2, "answer"] = "spto"
    result = tailmean.adapt(model, site, method=method)
    assert (result["new_classes"], result["left_out"]) == (["cross"], {"spto": 1})
    assert result["model"].classes == [*CLASSES, "cross"]
    assert result["model"].predict(images[40:]) == labels[40:]


def test_a_further_class_changes_no_answer_until_it_is_learned(mixed_run, sites):
    old = tailmean.adapt(mixed_run, unlabelled=sites / "south")["model"]
    new = with_ensemble(old, with_classes(runner_of(old).ensemble, ["cross"]))
    assert new.predict(sites / "south") == old.predict(sites / "south")


def test_a_loss_in_cross_validation_writes_no_model(model, cli, monkeypatch, tmp_path):
    monkeypatch.setattr(
        "tailmean._site.adapting.held_out", lambda _, digests, __: np.zeros((len(digests), 3))
    )
    done = cli("adapt", model, write_site(tmp_path / "a", range(300, 310)), "--out", tmp_path / "b")
    assert (done.status, "Saved" in done.out, (tmp_path / "b").exists()) == (2, False, False)


def test_the_positive_class_keeps_the_images_that_were_taken_for_it(model, site, tmp_path):
    """At this site `across` is taken for `down`, and these labels say that it is not."""
    rows = [(path, "spot", True, "spot") for path in sorted(site.glob("[as]*/20*"))]
    rows += [(path, "spot", True, "down") for path in sorted(site.glob("down/20[0-5]*"))]
    table = write_table(tmp_path / "a.csv", ("path", "label", "to_label", "answer"), rows)
    before = tailmean.load(model).predict(site).count("down")
    free, guarded = (
        tailmean.adapt(model, table, positive=name)["model"].predict(site).count("down")
        for name in (None, "down")
    )
    assert guarded >= 0.9 * before > 0
    assert guarded > free


SECOND = Positive(1, ("x",))


def test_the_lift_restores_the_count_of_a_model_that_ranks_alike():
    before = np.c_[np.zeros(40), np.linspace(-2, 2, 40)]
    after = before - [0, 1.5]
    lift = guarding.lift(before, after, SECOND)
    assert (after[:, 1] + lift >= 0).sum() == 20
    assert guarding.lift(after, before, SECOND) == 0


def test_two_patients_who_lose_the_positive_class_are_harm():
    sample, found = Sample(np.ones(10, int), np.arange(10) // 2), np.ones(10, int)
    assert "8 of the 10" in guarding.harm(SECOND, found, np.r_[0, 1, 0, found[3:]], sample)
    assert not guarding.harm(SECOND, found, np.r_[0, 0, found[2:]], sample)


def test_the_border_of_a_class_with_one_label_moves_a_third_of_the_way():
    rng = np.random.default_rng(0)
    given = rng.normal(size=(20, 2)), rng.normal(size=(20, 5)), np.r_[1, np.zeros(19, int)]
    np.testing.assert_allclose(3 * from_labels(*given).weight, from_labels(*given, 0).weight, 1e-4)


def test_a_class_without_a_label_at_the_site_gets_no_gradient_from_it():
    logits = torch.zeros(4, 3, requires_grad=True)
    batch = Batch(logits, torch.tensor([0, 2, 0, 2]), torch.arange(2), np.arange(4))
    Pulled(torch.tensor([30, 0, 2]), 0.0).risks(logits, batch).sum().backward()
    assert logits.grad[:, 1].sign().tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"method": "tune"}, "method"),
        ({"method": "ridge", "sources": "x"}, "no use of --sources"),
        ({"positive": "giraffe"}, "giraffe"),
    ],
)
def test_what_cannot_work_is_refused(model, site, given, message):
    with pytest.raises(InputError, match=message):
        tailmean.adapt(model, site, **given)
