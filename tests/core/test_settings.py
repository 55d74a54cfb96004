from pathlib import Path

import numpy as np
import pytest

from tailmean import InputError
from tailmean._core.job import Fold
from tailmean._core.settings import (
    PLAIN_NAMES,
    SETTINGS,
    parse_assignments,
    read_settings_file,
    recipe_of,
    resolve,
    settings_of,
)
from tailmean._jobs.member import Member


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_settings_file_is_read_with_or_without_a_bom(tmp_path, encoding):
    file = tmp_path / "settings.toml"
    file.write_bytes(
        'lr = 3e-4\r\nimage-size = 64\r\n[aliases]\r\n"été" = "b"\r\n'.encode(encoding)
    )
    recipe = resolve(read_settings_file(file))
    assert (recipe.lead.ensembling.lr, recipe.lead.encoder.image_size, recipe.naming.aliases) == (
        3e-4,
        64,
        {"été": "b"},
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"memebrs": 3}, "Did you mean 'members'"),
        ({"preset": "ful"}, "fast, default, best, full, paper, small-cnn"),
        ({"cnn.lrr": 1}, "Did you mean 'cnn.lr'"),
        ({"cnn.members": 0}, "'cnn.members' must be"),
        ({"preset": "fast", "cnn.lr": 1}, "families=cnn"),
        (
            {"families": "vit"},
            "needs a backbone: --set vit.backbone=NAME.*cnn, detail, whole, text",
        ),
        ({"families": "main"}, "List only the others"),
        ({"families": "ent", "ent.backbone": "a"}, "'ent' is taken"),
        ({"families": "My/own"}, "cannot name a family"),
        ({"main.lr": 1}, "use lr, not main.lr"),
        ({"mine": {"backbone": "a"}}, "families=cnn,mine"),
        ({"mine.seed": 1}, "Unknown setting 'mine.seed'"),
        ({"alias": {"a": "b"}}, "Did you mean 'aliases'"),
        ({"validate_every_class": False}, "no longer a setting"),
        ({"sam_ro": 1}, "Did you mean 'sam_rho'"),
        ({"fish_step": 2}, "at most 1"),
        ({"arguments.fish_step": 2}, "at most 1"),
        ({"members": 0}, "at least 1"),
        ({"members": 2.5}, "whole number"),
        ({"members": True}, "whole number"),
        ({"lr": "nan"}, "takes a number"),
        ({"lr": "0,001"}, "takes a number"),
        ({"flip": "maybe"}, "true or false"),
        ({"lr": float("inf")}, "takes a number"),
        ({"seed": 2**32}, "at most 4294967295"),
        ({"ablate_every": "2,0"}, "at least 1"),
        ({"schedule": "cosin"}, "Did you mean 'cosine'"),
        ({"backbone": 3}, "takes text"),
        ({"objectives": []}, "empty"),
        ({"backbone": "small-cnn"}, "--preset small-cnn"),
        ({"families": "mine", "mine.backbone": "small-cnn"}, "mine.tuned_blocks=-1"),
        ({"cnn.image_size": 2048}, "Lower cnn.image_size"),
    ],
)
def test_a_wrong_setting_is_named(settings, message):
    with pytest.raises(InputError, match=message):
        resolve(settings)


def test_numbers_may_be_spelt_in_any_usual_way():
    settings = {"steps": "1e3", "members": np.int64(2), "lr": np.float32(0.5), "flip": np.False_}
    flat = settings_of(resolve(settings))
    assert [repr(flat[key]) for key in settings] == ["1000", "2", "0.5", "False"]


def test_a_recipe_survives_its_flat_form():
    recipe = resolve({"preset": "best", "seed": 3, "cnn.steps": 9})
    assert recipe_of(settings_of(recipe)) == recipe
    assert settings_of(resolve({"preset": "paper"})).keys() >= SETTINGS.keys()


def test_a_built_in_objectives_argument_needs_no_table():
    plain = resolve({"sam_rho": "0.1", "arguments": {"weight": 2}})
    assert plain.losses.arguments == {"weight": 2, "sam_rho": 0.1}
    assert resolve({"arguments.sam_rho": "0.1", "arguments.weight": 2}) == plain


def test_assignments_take_lists_flags_and_aliases():
    texts = ["objectives=erm,coral", "ablate_start=[0, 5]", "flip=false", "aliases.a=b", "methods="]
    recipe = resolve(parse_assignments(texts))
    assert recipe.losses.objectives == ("erm", "coral")
    assert (
        recipe.watching.ablate_start,
        recipe.lead.augmenting.flip,
        recipe.naming.aliases,
    ) == ((0, 5), False, {"a": "b"})


def test_the_paper_preset_is_as_published():
    recipe = resolve({"preset": "paper"})
    assert (
        recipe.lead.encoder.backbone,
        recipe.lead.training.batchnorm,
        recipe.lead.ensembling.lr,
    ) == (
        "resnet50.tv_in1k",
        "frozen",
        5e-5,
    )
    assert (
        recipe.lead.sampling.batch_size,
        recipe.lead.t0,
        recipe.lead.training.label_smoothing,
    ) == (32, 100, 0)
    assert recipe.lead.training.checkpoint_steps == [*range(300, 5000, 300), 5000]
    fold = Fold(name="f", sources=("a",), targets=())
    members = [
        Member(fold=fold, index=i, recipe=recipe, family=recipe.lead).hyper for i in range(6)
    ]
    assert [(m.draw, m.trial) for m in members] == [(d, t) for d in range(3) for t in range(2)]
    assert len({m.seed for m in members}) == 6
    assert {m.lr for m in members} == {5e-5}
    assert all((m.dropout, m.weight_decay) == (0, 0) for m in members[:2])
    assert all(m.dropout in (0, 0.1, 0.5) and 1e-6 <= m.weight_decay <= 1e-4 for m in members[2:])


def test_a_given_dropout_or_weight_decay_is_every_members_even_if_zero():
    fold, recipe = (
        Fold(name="f", sources=("a",), targets=()),
        resolve({"dropout": 0, "weight_decay": 0.1}),
    )
    members = [
        Member(fold=fold, index=i, recipe=recipe, family=recipe.lead).hyper for i in range(9)
    ]
    assert {(m.dropout, m.weight_decay) for m in members} == {(0, 0.1)}
    assert len({m.lr for m in members}) == 9


@pytest.mark.parametrize(
    ("settings", "names"),
    [
        ({"preset": "fast"}, ["main"]),
        ({}, ["main", "cnn"]),
        ({"preset": "best"}, ["main", "cnn", "text"]),
        ({"backbone": "resnet18"}, ["main"]),
        ({"backbone": "resnet18", "families": "cnn"}, ["main", "cnn"]),
        ({"backbone": "resnet18", "preset": "best"}, ["main", "cnn", "text"]),
    ],
)
def test_a_backbone_alone_is_one_family_and_a_named_preset_keeps_its_own(settings, names):
    assert [family.name for family in resolve(settings).families] == names


def test_plain_settings_reach_every_family_unless_they_describe_one_network():
    given = {"members": 2, "steps": 7, "lr": 0.5, "image_size": 112, "cnn": {"batch_size": 3}}
    mine = {"families": "cnn,mine", "mine": {"backbone": "vit", "steps": 5}}
    flat = settings_of(resolve(given | mine))
    keys = ("members", "steps", "lr", "image_size", "batch_size")
    assert [flat[key] for key in keys] == [2, 7, 0.5, 112, 16]
    assert [flat[f"cnn.{key}"] for key in keys] == [2, 7, 7e-4, 96, 3]
    assert [flat[f"mine.{key}"] for key in keys] == [2, 5, 1e-4, 0, 16]


def test_a_family_of_ones_own_starts_from_the_preset():
    recipe = resolve({"preset": "full", "families": "mine", "mine.backbone": "vit"})
    main, mine = recipe.families
    assert (mine.encoder.tuned_blocks, mine.ensembling) == (-1, main.ensembling)


def test_every_setting_is_documented():
    page = (Path(__file__).parents[2] / "docs" / "settings.md").read_text("utf-8")
    assert [name for name in PLAIN_NAMES if f"`{name}`" not in page] == []


def test_a_settings_file_in_another_encoding_says_how_to_save_it(tmp_path):
    (tmp_path / "settings.toml").write_text("lr = 1", "utf-16")
    with pytest.raises(InputError, match="Save it as UTF-8"):
        read_settings_file(tmp_path / "settings.toml")
