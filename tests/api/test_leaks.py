import csv
import shutil

import pytest
from safetensors.numpy import load_file
from toy import QUICK

import tailmean
from tailmean import InputError
from tailmean._results.fold import fold_results
from tailmean._store.run import RunFolder

pytestmark = pytest.mark.usefixtures("no_page")
BRIEF = QUICK | {"members": 1, "steps": 2, "checkpoints": 1}


def paths_of(run, rows):
    return {RunFolder(run).manifest.paths[row] for row in rows}


def table(file, sites, group, split=lambda path: "train"):
    with file.open("w", newline="") as opened:
        rows = [(p, p.parent.name, p.parts[-3], group(p), split(p)) for p in sites.glob("*/*/*")]
        csv.writer(opened).writerows([("path", "label", "domain", "group", "split"), *rows])
    return file


@pytest.fixture
def copied(sites, tmp_path):
    """Two of east's pictures are in south too."""
    data = shutil.copytree(sites, tmp_path / "sites")
    for name in ("00", "01"):
        shutil.copy(data / f"east/spot/{name}.png", data / f"south/spot/copy{name}.png")
    return data


def test_a_copy_of_a_source_image_is_left_out_of_the_unseen_score(copied, tmp_path):
    run = tailmean.train(copied, tmp_path / "run", holdout="south", **BRIEF)
    assert {(row["images"], row["leaked"]) for row in run.results} == {(36, 2)}


def test_keep_leaks_scores_the_copies_as_domainbed_does(copied, tmp_path):
    run = tailmean.train(copied, tmp_path / "run", holdout="south", keep_leaks=True, **BRIEF)
    assert {(row["images"], row["leaked"]) for row in run.results} == {(38, 0)}


def test_a_copy_in_two_sources_is_no_evidence_about_a_new_site(copied, tmp_path):
    run = tailmean.train(copied, tmp_path / "run", holdout="north", **BRIEF | {"held_out": 2})
    held_out = [load_file(file)["rows/unseen"] for file in run.path.glob("jobs/trial-*/*/logits*")]
    assert sorted(map(len, held_out)) == [34, 36]
    assert not any("copy" in path for rows in held_out for path in paths_of(run, rows))


def test_a_patient_on_both_sides_of_the_users_split_neither_validates_nor_is_tested(
    sites, tmp_path
):
    sides = {"08": "val", "09": "val", "10": "test", "11": "test"}
    twins = {"08": "00", "10": "01"}
    file = table(
        tmp_path / "list.csv",
        sites,
        group=lambda path: f"{path.parts[-3]} {twins.get(path.stem, path.stem)}",
        split=lambda path: sides.get(path.stem, "train"),
    )
    run = tailmean.train(file, tmp_path / "run", **BRIEF)
    (eoa,) = fold_results(RunFolder(run))[0].predictors("eoa")
    stems = {part: {p[-6:-4] for p in paths_of(run, rows)} for part, rows in eoa.rows.items()}
    assert (stems["validation"], stems["unseen"]) == ({"09"}, {"11"})
    assert stems["training"] == {f"0{i}" for i in range(8)}
    assert (run.summary["leaked_validation"], run.results[0]["leaked"]) == (9, 9)
    assert run.summary["test"]["images"] == 9


def test_an_unseen_domain_of_the_sources_own_patients_is_refused(sites, tmp_path):
    file = table(tmp_path / "list.csv", sites, group=lambda path: path.stem)
    with pytest.raises(InputError, match="Every image of 'south' is a copy of a source's image"):
        tailmean.train(file, tmp_path / "run", holdout="south", **BRIEF)


def test_a_validation_split_that_is_all_leaks_is_refused(sites, tmp_path):
    file = table(
        tmp_path / "list.csv",
        sites,
        group=lambda path: str(path.parent),
        split=lambda path: "val" if path.stem == "00" else "train",
    )
    with pytest.raises(InputError, match="Every validation image"):
        tailmean.train(file, tmp_path / "run", **BRIEF)


def test_sites_that_share_every_patient_can_be_trained_on(sites, tmp_path):
    file = table(tmp_path / "list.csv", sites, group=lambda path: f"P{path.stem}")
    run = tailmean.train(file, tmp_path / "run", **BRIEF | {"held_out": 2})
    assert RunFolder(run).manifest.groups.max() == 11
