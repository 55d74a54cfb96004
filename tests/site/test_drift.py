import json
from pathlib import Path

import numpy as np
import promises_kept
import pytest
from client import ask, form
from new_sites import fill_in, sideways, strangers, write_site
from PIL import Image, ImageFilter
from safetensors.numpy import load_file
from serving_here import running

import tailmean
from tailmean._model.ensemble import Ensemble
from tailmean._scoring.drift import LABEL, MEASURES, NOVELTY, Baseline, judge, measure


def blurred(pixels):
    return np.asarray(Image.fromarray(sideways(pixels)).filter(ImageFilter.GaussianBlur(1.5)))


def darker(pixels):
    return (sideways(pixels) * (2 / 3)).astype(np.uint8)


@pytest.fixture(scope="module")
def audited(model, site, tmp_path_factory):
    folder = tmp_path_factory.mktemp("audited")
    tailmean.predict(model, site, folder / "a.csv", to_label=18, audit=40)
    return tailmean.adapt(model, fill_in(folder / "a.csv"), folder / "model")


def test_the_audited_accuracy_is_given_only_for_a_close_batch(audited, cli, tmp_path):
    later = write_site(tmp_path / "later", range(400, 500), sideways)
    result = json.loads(cli("predict", audited["out"], later, "--json").out)
    assert (result["drift"]["drifted"], result["drift"]["reasons"]) == (False, [])
    assert result["estimated_accuracy"] == audited["after"]["accuracy"]
    assert result["estimate_interval"] == audited["after"]["interval"]
    assert "audited accuracy" in cli("predict", audited["out"], later).err
    few = write_site(tmp_path / "few", range(400, 408), sideways)
    unshown = tailmean.predict(audited["out"], few, tmp_path / "a.csv")
    assert (unshown["drift"]["drifted"], unshown["estimate_reliable"]) == (False, False)
    assert unshown["last_audit"]["accuracy"] == audited["after"]["accuracy"]
    one_class = tailmean.predict(audited["out"], later / "down", tmp_path / "a.csv")
    assert (one_class["drift"]["drifted"], one_class["estimate_reliable"]) == (True, False)
    alone = tailmean.predict(audited["out"], later / "down/400.png", tmp_path / "a.csv")
    assert (alone["drift"], alone["estimated_accuracy"]) == (None, None)


@pytest.mark.parametrize(("change", "reason"), [(blurred, "blurred"), (darker, "darker")])
def test_drift_is_named_and_takes_the_figure_away(audited, cli, tmp_path, change, reason):
    later = write_site(tmp_path / "later", range(400, 420), change)
    result = tailmean.predict(audited["out"], later, tmp_path / "a.csv")
    assert result["drift"]["drifted"]
    assert reason in " ".join(result["drift"]["reasons"])
    assert (result["estimated_accuracy"], result["estimate_reliable"]) == (None, False)
    assert reason in cli("predict", audited["out"], later).err


def test_a_trained_model_knows_its_source_and_gives_no_figure_there(model, cli, tmp_path):
    alike = write_site(tmp_path / "alike", range(300, 340))
    result = tailmean.predict(model, alike, tmp_path / "a.csv")
    assert (result["drift"]["drifted"], result["estimated_accuracy"]) == (False, None)
    assert "is unknown: the model has not been audited" in cli("predict", model, alike).err
    mix = tailmean.predict(model, alike / "down", tmp_path / "a.csv")["drift"]["reasons"]
    assert "another mix of predicted classes" in mix
    np.savez(tmp_path / "other.npz", images=strangers(40))
    other = tailmean.predict(model, tmp_path / "other.npz", tmp_path / "a.csv")["drift"]["reasons"]
    assert "higher novelty (other content)" in other


def test_any_one_of_several_sources_is_no_drift(cnn_run, sites, tmp_path):
    found = {
        name: tailmean.predict(cnn_run, sites / name, tmp_path / "a.csv")["drift"]["drifted"]
        for name in ("east", "north", "south")
    }
    assert found == {"east": False, "north": False, "south": True}


def test_a_stored_model_without_a_baseline_cannot_judge(site, tmp_path):
    stored = Path(__file__).parents[1] / "fixtures/format-2/adapted"
    assert tailmean.predict(stored, site, tmp_path / "a.csv")["drift"] is None


def test_a_model_of_format_3_judges_drift_and_claims_no_accuracy(tmp_path):
    stored = Path(__file__).parents[1] / "fixtures/format-3"
    result = tailmean.predict(stored / "live", stored / "data", tmp_path / "a.csv")
    assert "calibrate again" in result["doubt"]
    assert (result["last_audit"]["images"], result["last_audit"]["unanswered"]) == (9, None)
    np.savez(tmp_path / "other.npz", images=strangers(40))
    reasons = tailmean.predict(stored / "run", tmp_path / "other.npz")["drift"]["reasons"]
    assert "higher contrast" in reasons
    assert "more unfamiliar images" not in reasons  # Its baseline does not say how many there were.
    then = load_file(next((stored / "live").glob("weights*")))["memory/baseline_measures"]
    now = Ensemble.load(stored / "live").parts.baseline.measures
    np.testing.assert_array_equal(now[:, NOVELTY : LABEL + 1], then[:, -3:])


def test_the_server_judges_its_latest_images(audited, tmp_path):
    def send(paths):
        ask(port, "/predict", form(*((path.name, path.read_bytes()) for path in paths)))
        return ask(port, "/health")[1]["drift"]

    same = sorted(write_site(tmp_path / "a", range(400, 410), sideways).glob("*/*"))
    dark = sorted(write_site(tmp_path / "b", range(410, 430), darker).glob("*/*"))
    with running(tailmean.load(audited["out"])) as port:
        assert send(same[:1] * 25) is None
        assert send(same)["drifted"] is False
        assert "lower brightness (darker)" in send(dark)["reasons"]


@pytest.mark.parametrize(("groups", "each"), [(100, 1), (10, 10), (1000, 1)])
def test_batches_of_the_same_site_seldom_drift(groups, each):
    rng = np.random.default_rng(0)

    def sample(groups):
        numbers = np.repeat(np.arange(groups), each)
        measures = rng.normal(size=(groups, len(MEASURES)))
        measures[:, LABEL] = rng.integers(3, size=groups)
        return measures[numbers], numbers

    found = [judge(Baseline.of_one_site(*sample(300 // each)), *sample(groups)) for _ in range(40)]
    assert np.mean([drift.drifted for drift in found]) <= 0.05


def test_one_large_group_does_not_hide_a_drift():
    rng = np.random.default_rng(0)
    baseline = Baseline.of_one_site(rng.normal(size=(300, len(MEASURES))), np.arange(300))
    shifted = rng.normal(3, size=(100, len(MEASURES)))
    shifted[:, LABEL] = np.nan
    assert judge(baseline, shifted, np.minimum(np.arange(100), 40)).drifted


@pytest.mark.parametrize(("shift", "drifted"), [(-3, False), (3, True)])
def test_only_higher_novelty_is_drift(shift, drifted):
    rng, groups = np.random.default_rng(0), np.arange(100)
    then, now = (promises_kept.measures(rng, groups, [0.5, 0.5]) for _ in range(2))
    now[:, NOVELTY] += shift
    assert judge(Baseline.of_one_site(then, groups), now, groups).drifted is drifted


def test_only_an_unchanged_batch_is_shown_to_be_close():
    assert promises_kept.verdicts(30)[1] >= 0.9
    assert promises_kept.verdicts(30, now=(0.7, 0.3)) == (1, 0)
    assert promises_kept.verdicts(10, change=promises_kept.strangers) == (1, 0)


def test_a_fault_that_sets_in_is_not_taken_for_one_patient():
    def blur(batch):
        batch[160:, [1, 2, 3, 4, 7]] -= 4

    drifted, reliable = promises_kept.verdicts(10, batch=200, change=blur)
    assert (drifted >= 0.8, reliable) == (True, 0)


def test_a_small_source_excuses_only_what_is_like_it():
    assert promises_kept.beside_a_small_source(20, own=False) >= 0.9
    assert promises_kept.beside_a_small_source(20, own=True) <= 0.15


@pytest.mark.parametrize("of_the_site", [20, 5, 1])
def test_a_few_unnamed_patients_are_seldom_drift(of_the_site):
    assert promises_kept.verdicts(40, batch=100, each=(of_the_site, 20))[0] <= 0.15


@pytest.mark.parametrize("radius", [3, 12])
def test_smooth_pictures_that_are_blurred_are_not_called_sharper(radius):
    rng, groups = np.random.default_rng(0), np.arange(40)
    small = rng.integers(60, 200, (40, 8, 8, 3), np.uint8)
    pictures = [Image.fromarray(each).resize((128, 128)) for each in small]
    then = np.stack([measure(np.asarray(each)) for each in pictures])
    blur = ImageFilter.GaussianBlur(radius)
    now = np.stack([measure(np.asarray(each.filter(blur))) for each in pictures])
    reasons = " ".join(judge(Baseline.of_one_site(then, groups), now, groups).reasons)
    assert "blurred" in reasons
    assert "higher sharpness" not in reasons
    assert "more detail" not in reasons
