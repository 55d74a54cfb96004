import json

import numpy as np
import pytest
import torch
from toy import QUICK

import tailmean
from tailmean._core.settings import resolve
from tailmean._features import store
from tailmean._nets.encoders.backbones import load_backbone
from tailmean._nets.encoders.small_cnn import Whitened, small_cnn
from tailmean._results.fold import fold_results
from tailmean._scoring.invariance import colour_tells
from tailmean._scoring.lagging import lagging
from tailmean._store.run import RunFolder
from tailmean._training import soup
from tailmean._training.objectives import Distil


def write_marks(path, kind, count=300):
    """Two classes, which differ in the side, the colour, the brightness or the size of a mark."""
    rng, labels = np.random.default_rng(0), np.arange(count) % 2
    images = rng.normal(120, 6, (count, 16, 16, 1)).repeat(3, -1)
    for image, label in zip(images, labels, strict=True):
        top, left, size, ink = *rng.integers(3, 10, 2), 4, np.full(3, 90)
        if kind == "side":
            left = 2 + 8 * label
        elif kind == "colour":
            ink = 90 * np.eye(3)[label]
        elif kind == "brightness":
            ink = ink * (2 * label - 1)
        else:
            size, left = 2 + 4 * label, left + 1 - 2 * label
        image[top : top + size, left : left + size] += ink
    np.savez(path, images=images.clip(0, 255).astype(np.uint8), labels=labels)
    return path


@pytest.mark.parametrize(
    ("kind", "mirror", "colour"),
    [("side", True, False), ("colour", False, True), ("size", False, False)],
)
def test_the_pixels_choose_the_invariances(tmp_path, kind, mirror, colour):
    settings = QUICK | {"test_invariances": True, "augment": "flip,randconv", "image_size": 16}
    settings |= {"members": 1, "steps": 60, "batch_size": 16}
    run = tailmean.train(write_marks(tmp_path / "marks.npz", kind), tmp_path / "run", **settings)
    (fold,) = fold_results(RunFolder(run))
    assert ("mirror" in fold.refuted, "colour" in fold.refuted) == (mirror, colour)
    assert run.summary["validation"]["eoa"] > 0.85
    assert ("depend on left and right" in (run.path / "report.html").read_text()) == mirror


def test_a_colour_that_misleads_across_sources_is_no_signal():
    labels, domains = np.arange(400) % 2, (np.arange(400) >= 300).astype(int)
    noise = np.random.default_rng(0).normal(size=(400, 3))
    assert colour_tells(noise + 3 * labels[:, None], labels, domains)
    assert not colour_tells(noise + 3 * (labels ^ domains)[:, None], labels, domains)
    assert not colour_tells(0 * noise, labels, 0 * domains)


@pytest.mark.usefixtures("no_page")
def test_a_member_whose_augmentation_hurts_is_left_out_and_named(cli, tmp_path):
    data = write_marks(tmp_path / "marks.npz", "brightness", 600)
    settings = QUICK | {"members": 3, "member_augment": "none,invert,noise", "image_size": 16}
    settings |= {"steps": 40, "checkpoints": 1, "batch_size": 16}

    def saved(run):
        (family,) = json.loads((run.path / "model/model.json").read_text())["families"]
        return len(family["members"])

    run = tailmean.train(data, tmp_path / "run", **settings)
    assert (run.summary["lagging"], saved(run)) == (["from marks: member 2"], 2)
    assert run.summary["validation"]["eoa"] > 0.95
    assert "from marks: member 2: it is far behind" in cli("report", run.path, "--format", "md").out
    run = tailmean.train(data, run, guard_combiners=False, **settings)
    assert (run.summary["lagging"], saved(run)) == ([], 3)


@pytest.mark.usefixtures("no_page")
def test_the_soup_and_the_student_follow_the_guard(sites, tuned, tmp_path, monkeypatch):
    monkeypatch.setattr("tailmean._scoring.lagging.lagging", lambda *_: [False, True, False])
    counts, uniform, teach = [], soup.uniform, Distil.__init__
    monkeypatch.setattr(soup, "uniform", lambda nets: counts.append(len(nets)) or uniform(nets))
    monkeypatch.setattr(Distil, "__init__", lambda s, n: counts.append(len(n)) or teach(s, n))
    settings = tuned | {"preset": "fast", "members": 3, "methods": "soup,distilled"}
    for guard in (False, True):
        tailmean.train(sites, tmp_path / "run", guard_combiners=guard, **settings)
    assert counts == [3, 3, 2, 2]


@pytest.mark.usefixtures("no_page")
def test_a_student_from_scratch_tests_its_own_invariances(tuned, tmp_path, monkeypatch):
    data = write_marks(tmp_path / "marks.npz", "side")
    seen, augmentation = [], store.pixel_augmentation
    run = tailmean.train(data, tmp_path / "run", **tuned | {"preset": "fast", "members": 1})
    monkeypatch.setattr(
        store, "pixel_augmentation", lambda *given: seen.extend(given[2:]) or augmentation(*given)
    )
    tailmean.collapse(run, tmp_path / "out", method="distill", backbone="small-cnn", steps=2)
    assert "mirror" in seen[-1]


@pytest.mark.parametrize(
    ("scores", "images", "behind"),
    [
        ([0.9, 0.5, 0.92], [200], [1]),
        ([0.9, 0.5, 0.92], [150, 50], [1]),
        ([0.99, 0.92, 0.99], [5000], []),  # Beyond chance, but small.
        ([0.7, 0.58, 0.7], [60], []),  # Large, but within chance.
        ([0.975, 0.81, 0.975], [500, 3], []),  # One image of the small domain.
        ([1.0, 0.3, 1.0], [12], []),
        ([0.9, 0.5], [200], []),
    ],
)
def test_only_a_large_and_sure_lag_counts(scores, images, behind):
    assert np.flatnonzero(lagging(scores, images)).tolist() == behind


def test_the_whitened_basis_can_express_every_kernel():
    basis = Whitened(8).basis
    products = basis @ basis.T
    torch.testing.assert_close(products, products.diag().diag())
    assert products.diag().min() > 1e-3


@pytest.mark.parametrize("size", [8, 20, 32, 50])
def test_the_network_takes_any_image_size(size):
    architecture, _ = load_backbone(
        resolve({"preset": "small-cnn", "image_size": size}).lead.encoder
    )
    images = torch.randint(256, (2, size, size, 3), dtype=torch.uint8)
    assert small_cnn(architecture, 3)(images).shape == (2, 3)
