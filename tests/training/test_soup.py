import torch

from tailmean._training import soup


def test_a_greedy_soup_keeps_only_what_helps():
    members = [{"w": torch.tensor(value)} for value in (9.0, 1.0, -1.2)]
    assert soup.greedy(members, lambda weights: -abs(float(weights["w"]))) == [1, 2]
