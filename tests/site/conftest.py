import shutil

import pytest
from new_sites import sideways, write_site
from toy import QUICK

import tailmean


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """Alone: its run and its data are gone."""
    folder = tmp_path_factory.mktemp("alone")
    data = write_site(folder / "data", range(100))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tailmean._api.runs.write_page", lambda *_: None)
        run = tailmean.train(data, folder / "run", **QUICK | {"steps": 40, "batch_size": 12})
    (run.path / "model").rename(folder / "model")
    for gone in (data, run.path):
        shutil.rmtree(gone)
    return folder / "model"


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    return write_site(tmp_path_factory.mktemp("site"), range(200, 240), sideways)
