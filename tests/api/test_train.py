import csv
import json
import shutil

import numpy as np
import pytest
import torch
from toy import (
    CLASSES,
    QUICK,
    accuracies,
    behind_cached_trunks,
    model_weights,
    tensor_files,
    write_sites,
)

import tailmean
from tailmean import InputError, TailmeanError
from tailmean._features.augment import AUGMENTATIONS
from tailmean._features.batches import Batches
from tailmean._model.ensemble import Ensemble
from tailmean._model.model import runner_of
from tailmean._results.fold import fold_results
from tailmean._store.run import RunFolder
from tailmean._training.objective import Objective
from tailmean._training.tracks import Tracks

pytestmark = pytest.mark.usefixtures("no_page")


def test_one_training_gives_the_four_rows_and_learns(cnn_run):
    assert [method for method, _ in accuracies(cnn_run)] == ["online", "sma", "ensemble", "eoa"]
    assert accuracies(cnn_run)["eoa", "south"] > 0.9
    assert json.loads((cnn_run.path / "results.json").read_text()) == cnn_run.summary
    assert len(list(cnn_run.path.glob("jobs/*/*"))) == 3


def test_each_track_keeps_its_own_best_validation_checkpoint(vit_run, cnn_run):
    for run in (vit_run, cnn_run):
        (fold,) = fold_results(RunFolder(run))
        for name in ("online", "sma"):
            for member, predictor in zip(fold.lead.members, fold.predictors(name), strict=True):
                curve = member.tracks[name].validation_curve
                assert curve[member.steps.index(member.tracks[name].step)] == curve.max()
                assert fold.accuracy(predictor, "validation") == curve.max()


def test_members_differ_but_share_a_split(vit_run):
    first, second = fold_results(RunFolder(vit_run))[0].lead.members
    assert (first.rows["validation"] == second.rows["validation"]).all()
    assert all(first.facts[key] != second.facts[key] for key in ("seed", "lr"))


def test_one_seed_gives_one_result_with_or_without_the_cache(
    vit_run, sites, tuned, tmp_path, monkeypatch
):
    monkeypatch.setenv("TAILMEAN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("TAILMEAN_CACHE_GB", "0")
    monkeypatch.setattr("tailmean._features.cache._RESIDENT_BYTES", 0)
    torch.manual_seed(123)
    state = torch.get_rng_state()
    again = tailmean.train(sites, tmp_path / "again", holdout="south", **tuned)
    assert tensor_files(again.path) == tensor_files(vit_run.path)
    assert torch.equal(torch.get_rng_state(), state)
    other = tailmean.train(sites, tmp_path / "other", holdout="south", seed=1, **tuned)
    assert model_weights(other) != model_weights(vit_run)


def test_the_unseen_domains_labels_change_no_weight(vit_run, sites, tuned, tmp_path):
    data = shutil.copytree(sites, tmp_path / "sites")
    (data / "south" / "across").rename(data / "south" / "brand new")
    (data / "south" / "down").rename(data / "south" / "across")
    run = tailmean.train(data, tmp_path / "run", holdout="south", **tuned)
    cards = [json.loads((each.path / "model/model.json").read_text()) for each in (run, vit_run)]
    for card in cards:
        assert card["history"]["scores"].pop()["kind"] == "unseen"
    assert cards[0] == cards[1]
    assert (run.results[0]["images"], run.results[0]["left_out"]) == (24, {"brand new": 12})


def test_a_class_missing_from_one_domain_shifts_no_label(sites, tmp_path):
    data = shutil.copytree(sites, tmp_path / "sites")
    shutil.rmtree(data / "east" / "across")
    run = tailmean.train(data, tmp_path / "run", **QUICK | {"steps": 100})
    assert (run.complete, run.results) == (True, [])
    assert tailmean.load(run).classes == list(CLASSES)
    paths = sorted(data.glob("east/*/*"))
    answers = np.array(tailmean.load(run).predict(paths))
    assert np.mean(answers == [path.parent.name for path in paths]) > 0.9


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("vit", {"tuned_blocks": 2, "views": 1, "member_augment": ("blur", "noise")}),
        ("vit", {"preset": "full", "precision": "bfloat16", "snapshots": 2}),
        ("resnet", {}),
        ("resnet", {"preset": "full", "batchnorm": "refresh"}),
        ("resnet", {"preset": "paper", "average_start": 2}),
        ("vit", {"trunk_precision": "int8"}),
        ("vit", {"trunk_precision": "bfloat16"}),
        ("efficientnet", {}),
        ("efficientnet", {"preset": "full", "objectives": "miro"}),
    ],
)
def test_the_saved_model_is_the_one_that_was_scored(
    sites, backbones, tuned, tmp_path, family, settings
):
    settings = tuned | {"backbone": backbones[family], "steps": 6} | settings
    run = tailmean.train(sites, tmp_path / "run", holdout="south", **settings)
    (fold,) = fold_results(RunFolder(run))
    (eoa,) = fold.predictors("eoa")
    expected = fold.calibration(eoa).probabilities(eoa.logits["unseen"])
    np.testing.assert_allclose(behind_cached_trunks(run, "eoa"), expected, atol=1e-4)
    # The saved trunk rounds nothing, where the cache has float16, or 8 bits behind a ViT.
    tolerance = {"vit": 0.1, "resnet": 5e-3, "efficientnet": 0.01}[family]
    if "preset" in settings:  # These tune the whole network, and have no trunk.
        tolerance = 1e-4
    got = tailmean.load(run).predict_proba(sites / "south")
    np.testing.assert_allclose(got, expected, atol=tolerance)


def test_batchnorm_stays_frozen_in_a_pretrained_network(sites, backbones, tuned, tmp_path):
    settings = tuned | {"backbone": backbones["resnet"], "preset": "full", "members": 1}
    run = tailmean.train(sites, tmp_path / "run", **settings)
    _, start = RunFolder(run).backbone("backbone")
    convolution, norm, *_ = (
        Ensemble.load(run.path / "model").networks.families[0].member[0].stages[0][1]
    )
    assert torch.equal(norm.running_var, start["conv1.1.running_var"])
    assert not torch.equal(convolution.weight, start["conv1.0.weight"])


def test_retraining_adds_the_validation_images_for_as_long_as_validation_chose(
    vit_run, sites, tuned, tmp_path, monkeypatch
):
    passes, augmented = [], Batches.augmented

    def watched(self, stored, step):
        passes.extend([[]] if step == 1 else [])
        passes[-1].append(stored.rows)
        return augmented(self, stored, step)

    monkeypatch.setattr(Batches, "augmented", watched)
    run = tailmean.train(sites, tmp_path / "run", holdout="south", retrain=True, **tuned)
    assert run.summary["validation"] == vit_run.summary["validation"]
    (fold,), (before,) = (fold_results(RunFolder(each)) for each in (run, vit_run))
    for i, (member, earlier) in enumerate(zip(fold.lead.members, before.lead.members, strict=True)):
        first, second = (np.isin(member.rows["validation"], p).any() for p in passes[2 * i :][:2])
        assert (first, second) == (False, True)
        assert len(passes[2 * i + 1]) == max(track.step for track in member.tracks.values())
        assert not np.allclose(*(m.tracks["sma"].logits["unseen"] for m in (member, earlier)))
    assert model_weights(run) != model_weights(vit_run)


def test_every_combiner_is_saved_and_predicts_without_pickle(sites, tmp_path):
    for name in ("ena", "enm", "enm2", "vote", "best_member", "hcnn", "ent"):
        run = tailmean.train(sites, tmp_path / "run", holdout="south", combiner=name, **QUICK)
        assert len(list((run.path / "model").glob("*.safetensors"))) == 1
        assert {p.suffix for p in (run.path / "model").glob("[!.]*")} <= {
            ".json",
            ".safetensors",
            ".md",
        }
        score = tailmean.evaluate(run, sites / "south")["accuracy"]
        assert (run.summary["model"]["combiner"], score) == (
            name,
            run.summary["model"]["unseen"]["south"],
        )


def test_the_classical_ensemble_can_use_a_trunks_features(sites, backbones, tuned, tmp_path):
    settings = tuned | {"combiner": "ent", "ent_features": backbones["resnet"], "members": 1}
    run = tailmean.train(sites, tmp_path / "run", holdout="south", **settings)
    assert tailmean.evaluate(run, sites / "south")["accuracy"] == accuracies(run)["ent", "south"]


def test_a_member_whose_loss_turns_nan_never_enters_the_ensemble(
    sites, tmp_path, monkeypatch, capsys
):
    forward, calls = Objective.forward, iter(range(1000))
    monkeypatch.setattr(
        Objective, "forward", lambda *a: forward(*a) * (torch.nan if next(calls) == 17 else 1)
    )
    run = tailmean.train(sites, tmp_path / "run", holdout="south", **QUICK)
    assert "member 2 is left out: its loss turned NaN" in capsys.readouterr().err
    assert (run.results[0]["n"], len(run.summary["diverged"])) == (1, 1)
    assert np.isfinite(tailmean.load(run).predict_proba(sites / "south")).all()


def test_no_model_is_saved_when_every_member_diverges(sites, tmp_path):
    with pytest.raises(TailmeanError, match="Every member diverged"):
        tailmean.train(sites, tmp_path / "run", lr=1e30, **QUICK)
    assert not (tmp_path / "run" / "model").exists()


def test_running_out_of_memory_gives_advice(sites, tmp_path, monkeypatch):
    def exhausted(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(Objective, "forward", exhausted)
    with pytest.raises(TailmeanError, match="smaller --batch-size"):
        tailmean.train(sites, tmp_path / "run", **QUICK)


def test_a_tiny_domain_and_a_class_of_one_image_train_with_a_warning(sites, tmp_path, capsys):
    rows = [(p, p.parent.name, "big") for p in sites.glob("east/*/*")]
    rows += [
        (sites / "north/down/00.png", "down", "tiny"),
        (sites / "north/spot/00.png", "lone", "tiny"),
    ]
    with (tmp_path / "list.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("path", "label", "domain"), *rows])
    run = tailmean.train(tmp_path / "list.csv", tmp_path / "run", **QUICK)
    assert "lone" in tailmean.load(run).classes
    assert "'tiny' has only 2" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"holdout": "west"}, "east, north, south"),
        ({"holdout": ["east", "north", "south"]}, "every domain"),
        ({"holdout": ["east", "north"], "objectives": "coral"}, "only one"),
        ({"combiner": "enm", "trials": 2}, "different splits"),
        ({"combiner": "enm2", "retrain": True}, "trains on every image"),
        ({"methods": "soup"}, "start from the same weights"),
        ({"objectives": "miro"}, "pretrained"),
        ({"objectives": "erm,corel"}, "Did you mean 'coral'"),
        ({"methods": "ent", "ent_features": "small-cnn"}, "pixels or a pretrained"),
        ({"ray": "auto", "device": "cuda:0"}, "auto, cpu or cuda"),
        ({"ray": "auto", "ray_gpus": 1}, "contradicts"),
        ({"trunk_precision": "int8"}, "needs a frozen trunk"),
        ({"device": "tpu"}, "Valid choices: auto, cpu"),
        ({"device": "cuda:99"}, "no device 'cuda:99'"),
        ({"drop_classes": "dwon"}, "Did you mean 'down'"),
        ({"config": "nowhere.toml"}, "nowhere.toml"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_written(sites, tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        tailmean.train(sites, tmp_path / "run", **QUICK | settings)
    assert not (tmp_path / "run").exists()


def test_real_pacs_images_with_the_default_backbone(shared, tmp_path):
    for folder in shared.glob("pacs/*/*"):
        if folder.name in ("dog", "guitar", "house"):
            (tmp_path / "pacs" / folder.parent.name / folder.name).mkdir(parents=True)
            for file in sorted(folder.iterdir())[:6]:
                shutil.copy(file, tmp_path / "pacs" / folder.parent.name / folder.name)
    settings = {
        "members": 2,
        "steps": 20,
        "image_size": 140,
        "held_out": 0,
        "cnn.steps": 2,
        "device": "cpu",
    }
    settings["precision"] = "float32"
    run = tailmean.train(tmp_path / "pacs", tmp_path / "run", holdout="art_painting", **settings)
    score = tailmean.evaluate(run, tmp_path / "pacs" / "art_painting")["accuracy"]
    assert score == accuracies(run)["eoa", "art_painting"]
    (main,) = [r for r in run.summary["results"] if (r["method"], r["family"]) == ("eoa", "main")]
    assert main["accuracy"] > 0.85
    pytest.importorskip("onnxruntime")
    import onnxruntime

    tailmean.export(run, tmp_path / "model.onnx")
    model, paths = tailmean.load(run), sorted(tmp_path.glob("pacs/art_painting/*/*"))
    pixels = np.stack([runner_of(model).card.resize(tailmean.read_image(p)) for p in paths])
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (exported,) = session.run(["probabilities"], {"images": pixels})
    np.testing.assert_allclose(exported, model.predict_proba(paths), rtol=0, atol=0.005)


def test_int8_is_refused_for_a_convolutional_trunk(sites, backbones, tmp_path):
    with pytest.raises(InputError, match="plain vision transformer"):
        tailmean.train(sites, tmp_path, backbone=backbones["resnet"], trunk_precision="int8")


@pytest.mark.gpu
@pytest.mark.parametrize("settings", [{}, {"preset": "full"}, {"trunk_precision": "int8"}])
def test_a_model_trained_on_a_gpu_predicts_the_same_on_a_cpu(sites, tuned, tmp_path, settings):
    run = tailmean.train(
        sites, tmp_path / "run", **tuned | {"device": "cuda", "precision": "auto"} | settings
    )
    on_gpu, on_cpu = (tailmean.load(run, device=d).predict_proba(sites) for d in ("cuda", "cpu"))
    np.testing.assert_allclose(on_gpu, on_cpu, atol=2e-2)


def test_aliases_from_the_file_and_the_call_are_joined(sites, tmp_path):
    (tmp_path / "settings.toml").write_text('[aliases]\nspot = "dot"')
    run = tailmean.train(
        sites, tmp_path / "run", config=tmp_path / "settings.toml", aliases={"down": "up"}, **QUICK
    )
    assert tailmean.load(run).classes == ["across", "dot", "up"]


@pytest.mark.parametrize("objective", ["coral", "miro"])
def test_an_objective_on_features_is_refused_where_only_heads_train(
    sites, tuned, tmp_path, objective
):
    with pytest.raises(InputError, match="only heads"):
        tailmean.train(sites, tmp_path / "run", objectives=objective, tuned_blocks=0, **tuned)


def test_a_group_in_two_domains_is_reported_and_never_straddles_validation(sites, tmp_path):
    with (tmp_path / "list.csv").open("w", newline="") as file:
        rows = [(p, p.parent.name, p.parts[-3], p.stem) for p in sites.glob("*/*/*")]
        csv.writer(file).writerows([("path", "label", "domain", "group"), *rows])
    assert "leak" in [p["kind"] for p in tailmean.check(tmp_path / "list.csv")["problems"]]
    run = RunFolder(tailmean.train(tmp_path / "list.csv", tmp_path / "run", **QUICK))
    rows = fold_results(run)[0].lead.members[0].rows
    training, validation = (
        {run.manifest.paths[r][-6:] for r in rows[part]} for part in ("training", "validation")
    )
    assert (len(training), len(validation), training & validation) == (10, 2, set())


def test_an_average_is_never_chosen_before_it_starts(sites, tmp_path, monkeypatch):
    monkeypatch.setattr(Tracks, "_kept_accuracy", lambda *_: 2)
    run = tailmean.train(sites, tmp_path / "run", average_start=6, **QUICK | {"members": 1})
    tracks = fold_results(RunFolder(run))[0].lead.members[0].tracks
    assert (tracks["online"].step, tracks["sma"].step) == (4, 8)


def test_a_saved_vote_has_its_row(sites, tmp_path):
    run = tailmean.train(sites, tmp_path / "run", holdout="south", combiner="vote", **QUICK)
    assert accuracies(run)["vote", "south"] == run.summary["model"]["unseen"]["south"]


def test_a_head_that_cannot_be_cut_off_says_so(sites, backbones, tuned, tmp_path, capsys):
    tailmean.train(sites, tmp_path / "run", **tuned | {"backbone": backbones["efficientnet"]})
    assert "only its head is trained" in capsys.readouterr().err


@pytest.mark.parametrize("kind", ["resnet", "vit"])
def test_a_frozen_trunk_gets_an_augmented_view_of_the_sources(
    sites, backbones, tuned, tmp_path, monkeypatch, kind
):
    batches = []
    monkeypatch.setitem(AUGMENTATIONS, "zoom", lambda x: batches.append(x) or x)
    monkeypatch.setenv("TAILMEAN_CACHE", str(tmp_path / "cache"))
    brief = {"backbone": backbones[kind], "members": 1}
    tailmean.train(sites, tmp_path / "run", holdout="south", **tuned | brief)
    assert len(batches) == 72


def test_cached_clutter_comes_from_other_images(sites, tuned, tmp_path, monkeypatch):
    batches = []
    monkeypatch.setitem(AUGMENTATIONS, "clutter", lambda x: batches.append(x) or x)
    monkeypatch.setenv("TAILMEAN_CACHE", str(tmp_path / "cache"))
    tailmean.train(sites / "east", tmp_path / "run", views=1, augment="clutter", **tuned)
    assert len(batches) == 36
    assert not any(torch.equal(x[0], other) for x in batches for other in x[1:])
    assert all(len(x) > 1 for x in batches)


def test_dropping_one_missing_class_keeps_the_warning_of_another(tmp_path, capsys):
    data = write_sites(tmp_path / "data", 6)
    shutil.copytree(data / "east/spot", data / "east/other")
    shutil.rmtree(data / "north/down")
    shutil.rmtree(data / "south/down")
    (data / "south/down").mkdir()  # An empty folder has a warning of its own.
    tailmean.benchmark(data, tmp_path / "run", drop_classes="other", dry_run=True, **QUICK)
    missing = [line for line in capsys.readouterr().err.splitlines() if "has no images of" in line]
    assert len(missing) == 1
    assert "'north' has no images of 'down'." in missing[0]
