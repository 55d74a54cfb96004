import functools
import os
import pickle

import pytest
import timm.models
import torch

from tailmean._nets.encoders.checkpoint import read_weights


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_a_weights_file_runs_no_code_whatever_timms_default_is(tmp_path, monkeypatch):
    trusting = functools.partial(timm.models.load_state_dict, weights_only=False)
    monkeypatch.setattr(timm.models, "load_state_dict", trusting)
    torch.save({"weight": MakesAFolder(tmp_path / "ran")}, tmp_path / "weights.pth")
    with pytest.raises((RuntimeError, pickle.UnpicklingError)):
        read_weights(tmp_path / "weights.pth")
    assert not (tmp_path / "ran").exists()
