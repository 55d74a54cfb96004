import os

import numpy as np
import pytest
import torch

import tailmean
from tailmean._features.cache import RowCache, warn_no_room

ROWS = np.arange(10)


@pytest.fixture
def make(tmp_path, monkeypatch):
    monkeypatch.setenv("TAILMEAN_CACHE", str(tmp_path))

    def make(key="key"):
        def compute(rows):
            cache.computed += len(rows)
            return torch.tensor(rows).half()[:, None].repeat(1, 500)

        digests = [f"{i:032x}" for i in ROWS]
        cache = RowCache(
            tmp_path, key, digests, torch.zeros(500).half(), compute, torch.device("cpu")
        )
        cache.computed = 0
        return cache

    return make


def test_each_row_is_computed_once_across_processes(make):
    make().fill(ROWS[:6])
    second = make()
    second.fill(ROWS)
    assert second[ROWS[::-1]][:, 0].tolist() == ROWS[::-1].tolist()
    assert second.computed == 4


@pytest.mark.parametrize(
    "damage", [lambda b: b[:-7], lambda b: b[:900] + b"?" + b[901:], lambda b: b""]
)
def test_a_damaged_cache_is_noticed_and_rebuilt(make, tmp_path, damage, capsys):
    make().fill(ROWS)
    (shard,) = tmp_path.rglob("*.shard")
    whole = shard.read_bytes()
    shard.write_bytes(damage(whole))
    make().fill(ROWS)
    assert shard.read_bytes() == whole
    assert "damaged" in capsys.readouterr().err


def test_past_its_limit_the_cache_computes_the_same_rows(make, monkeypatch):
    monkeypatch.setenv("TAILMEAN_CACHE_GB", "0")
    cache = make()
    cache.fill(ROWS)
    assert cache[ROWS][:, 3].tolist() == ROWS.tolist()
    assert tailmean.cache()["bytes"] == 0


def test_old_entries_make_room_for_new_ones(make, tmp_path, monkeypatch):
    monkeypatch.setenv("TAILMEAN_CACHE_GB", "15e-6")
    make("old").fill(ROWS)
    (old,) = tmp_path.rglob("*.shard")
    os.utime(old, (0, 0))
    make("new").fill(ROWS)
    assert not old.exists()
    assert 10_000 < tailmean.cache()["bytes"] < 15_000


def test_clearing_harms_neither_a_reader_nor_other_files(make, tmp_path):
    cache = make()
    cache.fill(ROWS)
    (tmp_path / "notes.txt").write_text("mine")
    assert tailmean.cache(clear=True)["bytes"] == 0
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
    for _ in range(3):
        assert cache[ROWS][:, 0].tolist() == ROWS.tolist()
    assert cache.computed == 20


def test_a_cache_that_cannot_be_written_is_not_called_full(tmp_path, monkeypatch, capsys):
    (tmp_path / "home").write_text("A file, so that no folder can be made below it.")
    monkeypatch.setenv("TAILMEAN_CACHE", str(tmp_path / "home/cache"))
    warn_no_room(36)
    said = capsys.readouterr().err
    assert f"{tmp_path / 'home/cache'} cannot be written to" in said
    assert "TAILMEAN_CACHE names another folder" in said
    assert "TAILMEAN_CACHE_GB" not in said


def test_a_full_cache_names_the_limit_or_the_disk(make, monkeypatch, capsys):
    monkeypatch.setenv("TAILMEAN_CACHE_GB", "0")
    warn_no_room(36)
    said = capsys.readouterr().err
    assert ("TAILMEAN_CACHE_GB" in said, "disk" in said) == (True, False)
    monkeypatch.setenv("TAILMEAN_CACHE_GB", "1")
    monkeypatch.setattr("tailmean._store.shards._SPARE_BYTES", 1 << 60)
    warn_no_room(36)
    said = capsys.readouterr().err
    assert ("TAILMEAN_CACHE_GB" in said, "disk" in said) == (False, True)


def test_a_read_only_cache_with_old_and_damaged_files_still_answers(make, tmp_path, monkeypatch):
    make().fill(ROWS)
    (shard,) = tmp_path.rglob("*.shard")
    shard.write_bytes(b"cut")
    os.utime(shard, (0, 0))

    def refuse(*_, **__):
        raise PermissionError

    monkeypatch.setenv("TAILMEAN_CACHE_GB", "0")
    monkeypatch.setattr(os, "unlink", refuse)
    assert make()[ROWS][:, 0].tolist() == ROWS.tolist()
