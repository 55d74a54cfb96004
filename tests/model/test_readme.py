import contextlib
import json
import os
import shutil
from dataclasses import fields, replace
from datetime import date
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt
from toy import CLASSES, QUICK

import tailmean
from tailmean._core.manifest import Manifest
from tailmean._model.ensemble import Ensemble
from tailmean._model.history import History, Score, Source
from tailmean._model.parts import Parts
from tailmean._model.pytorch.folder_export import for_folder
from tailmean._model.training_history import site_names
from tailmean._nets.encoders.terms import origin_of
from tailmean._store import model as model_folder

FIXTURES = Path(__file__).parents[1] / "fixtures"
pytestmark = pytest.mark.usefixtures("no_page")


def readme(folder):
    return (Path(folder) / "README.md").read_text("utf-8")


def scores(folder):
    found = ModelCard(readme(folder)).data.eval_results or ()
    return {(each.dataset_name, each.metric_type): each.metric_value for each in found}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """Two sites of patients, a local backbone, and a file of labels. Nothing is trained again."""
    folder = shutil.copytree(FIXTURES / "format-4", tmp_path_factory.mktemp("card") / "copy")
    settings = json.loads((folder / "settings.json").read_text())
    tailmean.train(folder / "data", folder / "run", **settings)
    return folder


def test_the_hub_reads_the_scores_of_the_run(cnn_run):
    folder = cnn_run.path / "model"
    (row,) = (row for row in cnn_run.results if row["method"] == "eoa")
    card = ModelCard.load(folder / "README.md")
    assert (card.data.pipeline_tag, card.data.license) == ("image-classification", None)
    for key in ("accuracy", "balanced_accuracy"):
        assert scores(folder)["unseen site: south", key] == round(row[key], 4)
    low, high = (f"{100 * end:.1f}" for end in row["interval"])
    assert f"| unseen site: south | 36 | {100 * row['accuracy']:.1f} ({low} to {high})" in card.text
    assert all(f"| {site} | 36 | – |" in card.text for site in ("east", "north"))
    assert all(f"| {name} | 24 |" in card.text for name in CLASSES)
    assert Ensemble.load(folder).fingerprint in card.text


def test_it_names_the_sites_and_no_file_or_patient(stored):
    text = readme(stored / "run/model")
    assert "| east | 18 | 9 |" in text
    assert "**Expected** at a new site" in text
    assert "| main | 1 | test_vit | not named | unknown |" in text
    both = text + (stored / "run/model/model.json").read_text()
    assert not [
        word for word in ("patient0", ".png", "tiny-vit", stored.parent.name) if word in both
    ]


def test_a_child_names_its_parent_and_has_only_its_own_scores(stored, tmp_path):
    labels, parent = stored / "labels.csv", Ensemble.load(stored / "run/model").fingerprint
    adapted = tailmean.adapt(stored / "run", labels, tmp_path / "adapted", method="ridge")["out"]
    assert ("validation", "accuracy") in scores(stored / "run/model")
    assert list(scores(adapted)) == [("audit", "accuracy")]
    assert "Expected" not in readme(adapted)
    assert f"| {parent} | adapted to a site by a ridge regression, on 12 images" in readme(adapted)
    assert "each of the 12 labelled images that it was adapted on" in readme(adapted)

    asked = {"positive": "spot", "sensitivity": 0.5, "per": "group"}
    rule = tailmean.calibrate(adapted, labels, tmp_path / "live", **asked)["rule"]
    parent = Ensemble.load(Path(adapted)).fingerprint
    sample = {"images": 12, "groups": 6, "positives": 2}
    assert rule == asked | {
        "accuracy": None,
        "date": date.today().isoformat(),
        "model": parent,
        "sample": sample,
    }
    made = (
        f"made on {rule['date']} from the model {parent}, on a random sample of 12 images in 6 "
        "groups, with 2 positive groups."
    )
    assert made in readme(tmp_path / "live")
    assert "at most 50% of the groups with 'spot'" in readme(tmp_path / "live")
    tailmean.evaluate(tmp_path / "live", labels, tmp_path / "page.html")
    assert made in (tmp_path / "page.html").read_text("utf-8")

    live = Ensemble.load(tmp_path / "live")
    promise = replace(live.card.promise, date="2001-01-01", model="another", sample=None)
    assert live.with_card(promise=promise, history=History()).fingerprint == live.fingerprint


def test_a_smaller_model_has_neither_the_scores_nor_the_promise_of_its_parent(stored, tmp_path):
    old = Ensemble.load(stored / "run/model").with_card(
        promise=Ensemble.load(stored / "live").card.promise
    )
    for_folder(old, None)[0].save(tmp_path / "same")
    assert scores(tmp_path / "same") == scores(stored / "run/model")
    for_folder(old, 8)[0].save(tmp_path / "small")
    assert (scores(tmp_path / "small"), "It makes none" in readme(tmp_path / "small")) == ({}, True)
    assert f"| {old.fingerprint} | exported with" in readme(tmp_path / "small")


def test_a_soup_without_its_run_has_no_score(stored, tmp_path):
    alone = shutil.copytree(stored / "run/model", tmp_path / "alone")
    tailmean.collapse(alone, tmp_path / "soup")
    assert scores(tmp_path / "soup") == {}
    assert f"| {Ensemble.load(alone).fingerprint} | collapsed" in readme(tmp_path / "soup")


@pytest.mark.parametrize("name", ["format-1/ent", "format-3/live", "format-4/live"])
def test_a_stored_model_gets_a_shorter_card(name, tmp_path):
    Ensemble.load(FIXTURES / name).save(tmp_path)
    text = ModelCard(readme(tmp_path)).text
    assert "did not record them" in text
    assert ("support vectors" in text) == name.endswith("ent")
    assert ("digest" in text) != name.endswith("ent")
    assert ("did not record its date or its sample" in text) == name.endswith("live")
    assert ("left out the unanswered images" in text) == (name == "format-3/live")


def test_every_part_of_a_model_is_told_of():
    told = {"files", "groups", "centres", "baseline", "adaptation", "lesson", "taught"}
    assert {each.name for each in fields(Parts)} == told, "Describe it in _model/holdings.py."


@pytest.mark.parametrize(
    "name", ["<b>a</b> | *b* `c` [d](e) $f$ &amp; \\", 'no: "1"\n---\n# x', "😀 \x85\u2028\x7f é"]
)
def test_names_stay_text(name, tmp_path):
    score = Score(kind="unseen", site=name, images=1, metrics={"accuracy": 1e-4}, interval=[0, 1])
    history = History(sources=[Source(name=name, images=1, groups=None)], scores=[score])
    ensemble = Ensemble.load(FIXTURES / "format-4/adapted")
    ensemble.with_card(classes=["a", "b", name], history=history).save(tmp_path)
    shown = "".join(each if each.isprintable() else " " for each in name)
    assert scores(tmp_path)[f"unseen site: {shown}", "accuracy"] == 1e-4
    tokens = MarkdownIt("commonmark").enable("table").parse(ModelCard(readme(tmp_path)).text)
    cells = [[(c.type, c.content) for c in token.children] for token in tokens if token.children]
    assert cells.count([("text", shown)]) == 2


@pytest.mark.parametrize(
    ("domains", "groups", "named"),
    [
        (("east", "north"), "", True),
        (("centre_1", "centre_2"), "abcd", True),
        (("my folder",), "", False),
        (("P01", "P02"), "", False),
        (("case 20317", "case 20318"), "abcd", False),
        (("anna", "berta"), "aabb", False),
        (("a", "east"), "abcd", False),
        (("scans/east", "scans/north"), "", False),
    ],
)
def test_a_site_that_may_be_a_patient_or_a_folder_is_not_named(domains, groups, named):
    rows = np.arange(4)
    manifest = Manifest(
        root=Path(),
        paths=("",) * 4,
        digests=("",) * 4,
        labels=rows % 2,
        domains=rows * len(domains) // 4,
        groups=rows,
        classes=("a", "b"),
        domain_names=domains,
        group_names=tuple(groups),
    )
    numbered = [f"unnamed site {i + 1}" for i in range(len(domains))]
    assert list(site_names(manifest).values()) == (list(domains) if named else numbered)


def test_a_licence_is_as_the_backbones_own_metadata_gives_it(tmp_path):
    name = "regnety_160.swag_ft_in1k"
    assert origin_of(name, "c0ffee") == (f"timm/{name}", "cc-by-nc-4.0")
    assert origin_of("hf-hub:facebook/dinov2-small@v2", "c0ffee")[1] == "apache-2.0"
    assert origin_of("nobody/nothing", "c0ffee") == ("nobody/nothing", "")
    assert origin_of("anna/moved-away", "") == origin_of(str(tmp_path), "") == ("", "")
    (tmp_path / "config.json").write_text('{"pretrained_cfg": {"license": "mit"}}')
    (tmp_path / "README.md").write_text("---\n: [\n---\n")
    assert origin_of(str(tmp_path), "") == ("", "mit")
    (tmp_path / "README.md").write_text("---\nlicense: other\nlicense_name: ours\n---\n")
    assert origin_of(str(tmp_path), "") == ("", "ours")


def test_an_edited_card_is_never_lost(tmp_path, capsys):
    ensemble, file = Ensemble.load(FIXTURES / "format-4/adapted"), tmp_path / "README.md"
    ensemble.save(tmp_path)
    ensemble.with_card(temperature=2.0).save(tmp_path)
    assert not list(tmp_path.glob("*.bak"))
    file.write_text("Mine.")
    file.chmod(0o600)
    (tmp_path / "notes.txt").write_text("Mine too.")
    ensemble.with_card(temperature=2.0).save(tmp_path)
    assert file.read_text() == "Mine."

    ensemble.save(tmp_path)
    assert ensemble.fingerprint in readme(tmp_path)
    assert "README.md.1.bak" in capsys.readouterr().err
    assert (tmp_path / "README.md.1.bak").read_text() == "Mine."
    assert (tmp_path / "notes.txt").read_text() == "Mine too."
    assert file.stat().st_mode == (tmp_path / "README.md.1.bak").stat().st_mode


def test_a_folder_with_a_readme_of_the_users_is_not_free(tmp_path):
    (tmp_path / "README.md").write_text("Mine.")
    with pytest.raises(tailmean.InputError, match="already holds files"):
        model_folder.require_free(tmp_path)


@pytest.mark.parametrize("renames", range(6))
@pytest.mark.parametrize("again", [False, True])
def test_a_kill_leaves_no_card_beside_another_model(tmp_path, monkeypatch, renames, again):
    old = Ensemble.load(FIXTURES / "format-4/adapted")
    new, allowed, rename = old.with_card(temperature=2.0), iter(range(renames)), os.replace
    if again:
        old.save(tmp_path)

    def until_killed(*paths):
        if next(allowed, None) is None:
            raise KeyboardInterrupt
        rename(*paths)

    with monkeypatch.context() as patch, contextlib.suppress(KeyboardInterrupt):
        patch.setattr(os, "replace", until_killed)
        new.save(tmp_path)
    if not (tmp_path / "model.json").exists():
        model_folder.require_free(tmp_path)
    elif not again or (tmp_path / "README.md").exists():
        assert Ensemble.load(tmp_path).fingerprint in readme(tmp_path)
    new.save(tmp_path)
    assert new.fingerprint in readme(tmp_path)
    assert not [*tmp_path.glob("*.bak"), *tmp_path.glob("*-tmp")]


def test_equal_runs_give_equal_cards_in_any_folder(sites, tmp_path):
    texts = set()
    for name in ("one", "other"):
        data = shutil.copytree(sites / "east", tmp_path / name)
        run = tailmean.train(data, tmp_path / f"run of {name}", **QUICK | {"members": 1})
        texts.add((readme(run.path / "model"), (run.path / "model/model.json").read_text()))
    ((text, _),) = texts
    assert "| unnamed site 1 | 36 |" in text
