import torch

from tailmean._nets.compact import Thin, as_floats, pack


def test_packed_tokens_keep_small_values_beside_a_massive_one():
    tokens = torch.randn(3, 9, 384) * torch.tensor([1e-3, 0.3, 500])[:, None, None]
    tokens[:, 0, 7] *= 60
    tokens[0, 1] = 0
    error = as_floats(pack(tokens)) - tokens
    assert (error.norm(dim=-1) <= 0.03 * tokens.norm(dim=-1)).all()
    assert (error[:, 0, 8:].norm(dim=-1) < 0.06 * tokens[:, 0, 8:].norm(dim=-1)).all()


def test_the_rounding_is_the_one_that_saved_models_know():
    assert pack(torch.tensor([[[16.0, -1, 0.25, 0]]])).tolist() == [[[117, -29, 15, 0, -39]]]
    assert Thin(2)(torch.arange(12)[None]).tolist() == [[0, 1, 2, 3, 4, 5, 7, 8, 9, 10]]


def test_all_of_the_best_presets_caches_take_under_100_kb_an_image():
    tokens = pack(Thin(1)(torch.ones(1, 257, 384)))
    assert tokens.nbytes + 64 * 64 * 3 + 768 * 2 < 100_000
