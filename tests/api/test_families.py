import json
import shutil
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image
from toy import QUICK, accuracies, behind_cached_trunks, flags, model_weights, tensor_files

import tailmean
from tailmean import InputError
from tailmean._dataset.pictures.sources import ImageSource
from tailmean._jobs.workspace import Workspace
from tailmean._model.ensemble import Ensemble
from tailmean._model.model import runner_of
from tailmean._results.fold import fold_results
from tailmean._store.job import JobFolder
from tailmean._store.run import RunFolder
from tailmean._training.objectives import Distil

pytestmark = pytest.mark.usefixtures("no_page")
FAMILIES = ["main", "cnn", "text"]


def test_the_results_have_each_familys_rows_and_weight(mixed_run):
    summary = mixed_run.summary
    assert [family["name"] for family in summary["model"]["families"]] == FAMILIES
    assert sum(family["weight"] for family in summary["model"]["families"]) == pytest.approx(1)
    for key in ("results", "averages"):
        assert [row["family"] for row in summary[key][::4]] == [None, *FAMILIES]
    assert [(row["family"], row["n"]) for row in mixed_run.results] == [
        (None, n) for n in (2, 2, 1, 1)
    ]
    (fold,) = fold_results(RunFolder(mixed_run))
    answers = [f.predictors("eoa")[0].logits["unseen"].argmax(1) for f in fold.families]
    split = np.mean([len(set(each)) > 1 for each in zip(*answers, strict=True)])
    assert summary["evidence"][0]["disagreement"]["unseen"] == {"south": split}


@pytest.mark.parametrize("settings", [{}, {"combiner": "vote", "trials": 2, "held_out": 0}])
def test_the_saved_mixture_is_the_one_that_was_scored(mixed_run, mixed, sites, tmp_path, settings):
    run = mixed_run
    if settings:
        run = tailmean.train(sites, tmp_path / "run", holdout="south", **mixed | settings)
    (fold,) = fold_results(RunFolder(run))
    (saved,) = fold.predictors(run.summary["model"]["combiner"])
    expected = fold.calibration(saved).probabilities(saved.logits["unseen"])
    method = run.summary["model"]["combiner"]
    np.testing.assert_allclose(behind_cached_trunks(run, method), expected, atol=1e-4)
    got = tailmean.load(run).predict_proba(sites / "south")  # Its trunks round nothing.
    # A member near a tie may then cast another vote.
    assert np.quantile(np.abs(got - expected).max(1), 0.9) <= 0.1


def test_a_mixture_is_one_onnx_file(mixed_run, tmp_path):
    pytest.importorskip("onnxruntime")
    assert tailmean.export(mixed_run, tmp_path / "model.onnx")["max_difference"] <= 0.005


def test_in_float32_the_onnx_file_of_a_mixture_equals_it(mixed, sites, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    exact = {"trunk_precision": "float32", "text.trunk_precision": "float32"}
    run = tailmean.train(sites, tmp_path / "run", **mixed | exact | {"members": 1, "held_out": 0})
    exported = tailmean.export(run, tmp_path / "model.onnx")
    size = (exported["image_size"],) * 2
    images = np.stack([tailmean.read_image(p).resize(size) for p in sites.glob("*/*/00.png")])
    (theirs,) = onnxruntime.InferenceSession(exported["out"]).run(
        ["probabilities"], {"images": images}
    )
    gaps = np.abs(theirs - tailmean.load(run).predict_proba(images)).max(1)
    # A last bit can tip a trunk's rounding to float16, which shows in the odd image.
    assert np.median(gaps) <= 1e-4
    assert gaps.max() <= 1e-3


def test_each_image_is_decoded_once_and_a_stopped_mixture_resumes(
    mixed_run, mixed, sites, tmp_path, monkeypatch
):
    monkeypatch.setenv("TAILMEAN_CACHE", str(tmp_path / "cache"))
    opened, real_open, commit, commits = (
        Counter(),
        ImageSource.open_unchanged,
        JobFolder.commit,
        iter(range(999)),
    )

    def counted(self, path, *rest):
        opened[path] += 1
        return real_open(self, path, *rest)

    def commit_and_stop(*args, **kwargs):
        commit(*args, **kwargs)
        if next(commits) in (12, 25):
            raise KeyboardInterrupt

    monkeypatch.setattr(ImageSource, "open_unchanged", counted)
    monkeypatch.setattr(JobFolder, "commit", commit_and_stop)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            tailmean.train(sites, tmp_path / "run", holdout="south", **mixed)
    run = tailmean.train(sites, tmp_path / "run", holdout="south", **mixed)
    assert len(opened) == 108
    # The baseline for drift measures a bounded sample of the sources again.
    assert {(path.startswith("south"), n) for path, n in opened.items()} == {(True, 1), (False, 2)}
    assert (tensor_files(run.path), run.summary) == (
        tensor_files(mixed_run.path),
        mixed_run.summary,
    )


def test_the_unseen_labels_steer_neither_weights_nor_expectation(mixed, sites, tmp_path):
    data = shutil.copytree(sites, tmp_path / "sites")
    for old, new in (("across", "x"), ("down", "across"), ("x", "down")):
        (data / "south" / old).rename(data / "south" / new)
    settings = mixed | {"holdout": "south", "members": 1, "steps": 4, "checkpoints": 1}
    runs = [
        tailmean.benchmark(d, tmp_path / f"run{i}", **settings) for i, d in enumerate([sites, data])
    ]
    first, second = (run.summary["evidence"][0] for run in runs)
    assert (first["weights"], first["expected"]) == (second["weights"], second["expected"])
    assert len(set(first["weights"].values())) == 3


def test_train_says_what_to_expect_before_the_validation_score(sites, tmp_path, cli):
    out = cli("train", sites, "--out", tmp_path / "run", *flags(QUICK | {"held_out": 4})).out
    expected = json.loads((tmp_path / "run/results.json").read_text())["expected"]
    assert expected["interval"][0] < expected["accuracy"] < expected["interval"][1]
    low, high = (f"{100 * end:.0f}" for end in expected["interval"])
    assert out.index(f"anywhere from {low} to {high}%") < out.index("validation")


def test_without_any_evidence_the_weights_are_the_prior_ones(mixed, sites, tmp_path):
    run = tailmean.train(sites / "east", tmp_path / "run", **mixed | {"members": 1})
    assert run.summary["expected"] is None
    (head,) = fold_results(RunFolder(run))[0].families[2].members
    priors = np.array([1, 1, max(0.1, head.facts["prior_weight"])])
    assert priors[2] < 0.5  # A random text tower knows no name.
    weights = [family["weight"] for family in run.summary["model"]["families"]]
    assert weights == pytest.approx(priors / priors.sum())


def test_the_size_of_the_curves_does_not_steer_the_weights(mixed, sites, tmp_path):
    runs = [
        tailmean.train(sites, tmp_path / str(n), **mixed | {"members": 1, "curve_images": n})
        for n in (1, 300)
    ]
    heads = [fold_results(RunFolder(run))[0].families[2].members[0] for run in runs]
    assert heads[0].facts["prior_weight"] == heads[1].facts["prior_weight"]
    assert runs[0].summary["model"]["families"] == runs[1].summary["model"]["families"]


def test_a_source_that_cannot_be_trained_on_alone_is_only_held_out(sites, tmp_path):
    data = shutil.copytree(sites, tmp_path / "sites")
    for folder in ("south", "east/down", "east/spot"):
        shutil.rmtree(data / folder)
    run = tailmean.train(data, tmp_path / "run", **QUICK | {"held_out": 4})
    assert (run.complete, run.summary["diverged"], bool(run.summary["expected"])) == (
        True,
        [],
        True,
    )


def test_a_soup_stays_in_one_family_and_a_student_learns_from_all(mixed_run, tmp_path, monkeypatch):
    run = shutil.copytree(mixed_run.path, tmp_path / "run")
    soup = tailmean.collapse(run, tmp_path / "soup")
    assert (soup["before"]["members"], soup["after"]["members"]) == (5, 1)
    assert Ensemble.load(tmp_path / "soup").card.families[0].architecture.name == "test_vit"
    taught, forward = [], Distil.forward

    def watched(self, net, batch, step):
        taught.append((batch.rows, self._taught(batch)))
        return forward(self, net, batch, step)

    monkeypatch.setattr(Distil, "forward", watched)
    student = tailmean.collapse(run, tmp_path / "student", method="distill", steps=1)
    assert student["before"]["unseen"]["south"] == accuracies(mixed_run)["eoa", "south"]
    (eoa,) = fold_results(RunFolder(run))[0].predictors("eoa")
    ((rows, logits),) = taught
    expected = eoa.logits["training"][np.searchsorted(eoa.rows["training"], rows)]
    np.testing.assert_allclose(logits, expected, atol=1e-4)


def test_a_soup_without_its_run_keeps_the_scale_of_its_family(mixed_run, sites, tmp_path):
    tailmean.collapse(shutil.copytree(mixed_run.path / "model", tmp_path / "a"), tmp_path / "soup")
    before, after = (runner_of(tailmean.load(tmp_path / name)) for name in ("a", "soup"))
    pixels = np.stack([before.card.resize(Image.open(path)) for path in sites.glob("*/*/00.png")])
    own = before.outputs(pixels).votes[:, 0]
    np.testing.assert_allclose(after.outputs(pixels).logits, own, atol=0.1 * np.abs(own).max())
    lead = before.card.lead
    assert after.card.lead.factor == pytest.approx(lead.factor / lead.weight)


def test_members_grow_in_every_family_and_a_familys_setting_may_not_change(
    mixed_run, mixed, sites, tmp_path
):
    run, settings = shutil.copytree(mixed_run.path, tmp_path / "run"), mixed | {"holdout": "south"}
    tailmean.train(sites, run, **settings | {"members": 3})
    assert [len(f.members) for f in Ensemble.load(run / "model").card.families] == [3, 3, 1]
    with pytest.raises(InputError, match=r"cnn.lr was 0.0007, now 0.1"):
        tailmean.train(sites, run, **settings | {"members": 3, "cnn.lr": 0.1})


def test_a_family_larger_than_the_main_one_sees_the_images_own_detail(mixed, tmp_path):
    rng = np.random.default_rng(0)
    for i in range(12):
        (folder := tmp_path / "data" / str(i % 2)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(256, size=(96, 96, 3), dtype=np.uint8)).save(
            folder / f"{i}.png"
        )
    brief = {
        "families": "cnn",
        "text": {},
        "cnn.image_size": 96,
        "members": 1,
        "steps": 2,
        "trunk_precision": "float32",
    }
    run = RunFolder(tailmean.train(tmp_path / "data", tmp_path / "run", **mixed | brief))
    workspace = Workspace(run, run.manifest, tmp_path / "cache", torch.device("cpu"))
    seen = workspace.features(run.recipe.families[1]).plain[np.array([0])]
    assert np.array_equal(seen[0], Image.open(tmp_path / "data/0/0.png"))
    (fold,) = fold_results(run)
    (eoa,) = fold.predictors("eoa")
    paths = [run.manifest.root / run.manifest.paths[row] for row in eoa.rows["validation"]]
    expected = fold.calibration(eoa).probabilities(eoa.logits["validation"])
    np.testing.assert_allclose(tailmean.load(run.path).predict_proba(paths), expected, atol=5e-3)


def test_families_of_ones_own_train_resume_predict_and_adapt(tuned, backbones, sites, tmp_path):
    (tmp_path / "settings.toml").write_text(
        f"""families = ["wide", "deep_2"]
        [wide]
        backbone = "{backbones["resnet"]}"
        image_size = 32
        [deep_2]
        backbone = "{backbones["vit"]}"
        image_size = 64
        tuned_blocks = 2"""
    )
    settings = tuned | {"config": tmp_path / "settings.toml", "holdout": "south", "steps": 4}
    settings["earn_weights"] = False
    tailmean.train(sites, tmp_path / "run", **settings | {"members": 1})
    run = tailmean.train(sites, tmp_path / "run", **settings)
    families = Ensemble.load(run.path / "model").card.families
    assert [(f.name, f.architecture.image_size, len(f.members)) for f in families] == [
        ("main", 48, 2),
        ("wide", 32, 2),
        ("deep_2", 64, 2),
    ]
    assert {row["family"] for row in run.summary["results"]} == {None, "main", "wide", "deep_2"}
    tailmean.adapt(run, sites / "south", tmp_path / "adapted")
    assert len(tailmean.load(tmp_path / "adapted").predict(sites / "south")) == 36


def test_a_description_replaces_a_class_name(mixed, sites, tmp_path):
    settings = mixed | {"families": "text", "cnn": {}, "members": 1, "steps": 2, "held_out": 0}
    runs = [
        tailmean.train(sites, tmp_path / str(i), descriptions=given, **settings)
        for i, given in enumerate([{}, {"Down": "Stripe"}])
    ]
    plain, described = (RunFolder(run).backbone("text-names")[1]["embeddings"] for run in runs)
    assert np.isclose(plain, described, atol=1e-6).all(1).tolist() == [True, False, True]
    assert model_weights(runs[0]) != model_weights(runs[1])
    with pytest.raises(InputError, match="Did you mean 'down'"):
        tailmean.train(sites, tmp_path / "x", descriptions={"dwon": "a"}, **settings)
    with pytest.raises(InputError, match="--preset best"):
        tailmean.train(sites, tmp_path / "x", descriptions={"down": "a"}, **QUICK)


def bar(kind, label, rng):
    pixels = rng.normal(110, 12, (32, 32, 3))
    if kind == "colour":
        pixels[..., label] += 30
    elif kind == "side":
        pixels[:, slice(16) if label else slice(16, None)] += 70
    elif kind == "facing":  # Both classes point one way, and a mirror makes neither the other.
        pixels[:, :6] += 70
        pixels[12:20, 12:20] += 90 * label
    elif label:
        pixels[12:20, 12:20] += 90
    return pixels.clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize(
    ("kind", "refuted"),
    [("side", ["mirror", "turn"]), ("facing", ["turn"]), ("colour", ["colour"]), ("spot", [])],
)
def test_the_data_chooses_the_invariances(mixed, backbones, tmp_path, kind, refuted):
    rng = np.random.default_rng(0)
    for label in range(2):
        (folder := tmp_path / "data" / str(label)).mkdir(parents=True)
        for i in range(50):
            Image.fromarray(bar(kind, label, rng)).save(folder / f"{i}.png")
    settings = mixed | {
        "families": "cnn",
        "text": {},
        "members": 1,
        "cnn": {"backbone": backbones["convnext"], "image_size": 32},
        "cnn.steps": 60,
        "cnn.lr": 3e-3,
    }
    (evidence,) = tailmean.train(tmp_path / "data", tmp_path / "run", **settings).summary[
        "evidence"
    ]
    assert evidence["refuted"] == refuted
    assert evidence["validation"]["cnn"] > 0.9
