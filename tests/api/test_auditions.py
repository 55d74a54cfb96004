import shutil

import numpy as np
import pytest
from toy import QUICK, behind_cached_trunks, tensor_files

import tailmean
from tailmean._jobs import auditions
from tailmean._jobs.member import Member
from tailmean._model.ensemble import Ensemble
from tailmean._results.fold import fold_results
from tailmean._store.run import RunFolder

pytestmark = pytest.mark.usefixtures("no_page")


@pytest.fixture(scope="module")
def three():
    """Beside `main`, a copy of it, and a family that learns nothing."""
    twin = {"backbone": "small-cnn", "image_size": 16}
    families = {"families": "blind,twin", "blind": twin | {"lr": 1e-12, "steps": 2}, "twin": twin}
    sizes = {"members": 2, "steps": 40, "checkpoints": 1, "image_size": 16, "validation_share": 0.4}
    plain = {"augment": "none", "member_augment": "none", "test_invariances": False}
    families["twin"] = twin | plain
    return QUICK | families | sizes | plain | {"held_out": 4, "methods": []}


@pytest.fixture(scope="module")
def run(three, sites, tmp_path_factory):
    return tailmean.train(sites, tmp_path_factory.mktemp("three") / "run", holdout="south", **three)


def members_of(run, family):
    states = run.path.glob(f"jobs/*/{family}-erm-member-*/state.json")
    return sorted((path.parent.parent.name, path.parent.name) for path in states)


def test_a_family_that_earns_nothing_trains_one_member_and_is_not_saved(run):
    assert run.complete
    assert members_of(run, "blind") == [("train", "blind-erm-member-0")]
    assert len(members_of(run, "twin")) == 4  # Two members, and two rehearsals.
    (evidence,) = run.summary["evidence"]
    assert evidence["weights"] == pytest.approx({"main": 0.5, "blind": 0, "twin": 0.5}, abs=0.01)
    saved = Ensemble.load(run.path / "model").card.families
    assert [(family.name, len(family.members)) for family in saved] == [("main", 2), ("twin", 2)]
    (fold,) = fold_results(RunFolder(run))
    (eoa,) = fold.predictors("eoa")
    expected = fold.calibration(eoa).probabilities(eoa.logits["unseen"])
    np.testing.assert_allclose(behind_cached_trunks(run, "eoa"), expected, atol=1e-4)


def test_the_report_says_that_it_was_dropped(run, tmp_path):
    tailmean.report(run, out=tmp_path / "page.html")
    assert "blind earned no weight" in (tmp_path / "page.html").read_text()


def test_it_stays_dropped_when_the_run_is_repeated_or_distilled(run, three, sites, tmp_path):
    copy = shutil.copytree(run.path, tmp_path / "run")
    again = tailmean.train(sites, copy, holdout="south", **three)
    assert (tensor_files(copy), again.summary) == (tensor_files(run.path), run.summary)
    student = tailmean.collapse(copy, tmp_path / "student", method="distill", steps=1)
    assert student["before"]["members"] == 4
    assert members_of(again, "blind") == members_of(run, "blind")


def test_one_source_is_enough_to_drop_a_family(three, sites, tmp_path):
    run = tailmean.train(
        sites / "east", tmp_path / "run", **three | {"families": "blind", "twin": {}}
    )
    assert run.summary["model"]["families"] == [{"name": "main", "weight": 1.0, "networks": 2}]
    assert run.summary["expected"] is None


def test_the_unseen_labels_do_not_steer_what_a_family_earns(run, three, sites, tmp_path):
    data = shutil.copytree(sites, tmp_path / "sites")
    for old, new in (("across", "x"), ("down", "across"), ("x", "down")):
        (data / "south" / old).rename(data / "south" / new)
    other = tailmean.train(data, tmp_path / "run", holdout="south", **three)
    assert other.summary["evidence"][0]["weights"] == run.summary["evidence"][0]["weights"]


def test_recoloured_images_judge_nothing_where_colour_tells_the_class(run, monkeypatch):
    seen = []
    real = auditions.merit_of
    monkeypatch.setattr(
        auditions, "merit_of", lambda task, parts: seen.append(len(parts)) or real(task, parts)
    )
    folder = RunFolder(run)
    audition = auditions.Audition(folder.folds[0], "erm", folder.recipe)
    audition.weight(folder, folder.recipe.families[2])
    monkeypatch.setattr(Member, "refuted", lambda *_: ["colour"])
    audition.weight(folder, folder.recipe.families[2])
    assert seen == [2, 2, 1, 1]


def test_the_shifted_images_are_scored_before_a_member_retrains_on_them(three, sites, tmp_path):
    settings = three | {"families": "twin", "blind": {}, "members": 1, "steps": 4, "held_out": 0}
    found = []
    for retrain in (False, True):
        run = tailmean.train(sites, tmp_path / str(retrain), retrain=retrain, **settings)
        (member,) = fold_results(RunFolder(run))[0].lead.members
        assert isinstance(member.job, Member)
        assert set(member.rows["shifted"]) == set(member.rows["validation"])
        found.append(member.tracks["sma"].logits)
    assert np.array_equal(found[0]["shifted"], found[1]["shifted"])
    assert not np.array_equal(found[0]["shifted"], found[0]["validation"])


def test_a_benchmark_rehearses_no_family_that_its_folds_dropped(three, sites, tmp_path):
    settings = three | {"families": "blind", "twin": {}, "holdout": "south"}
    run = tailmean.benchmark(sites, tmp_path / "run", **settings)
    assert run.complete
    assert members_of(run, "blind") == [("without-2", "blind-erm-member-0")]
    means = {(row["family"], row["method"]): row["accuracy"] for row in run.summary["averages"]}
    assert means[None, "eoa"] == means["main", "eoa"]
    assert tailmean.benchmark(sites, run, dry_run=True, **settings).summary["seconds"] == 0
