"""The presets and the built-in families: what each changes in the defaults of `recipe.py`."""

from typing import Any

from tailmean._core.recipe import SMALL_CNN

_FROZEN = {
    "held_out": 4,
    "members": 3,
    "trunk_precision": "auto",
    "summarise": True,
    "pool_patches": True,
    "augment": ("zoom", "recolour", "soften"),
}
_WHOLE = {
    "held_out": 4,
    "tuned_blocks": -1,
    "head_lr": 1.0,
    "batch_size": 32,
    "class_balanced": False,
}

PRESETS: dict[str, dict[str, Any]] = {
    "fast": _FROZEN,
    "default": {**_FROZEN, "families": ("cnn",)},
    "best": {**_FROZEN, "families": ("cnn", "text")},
    "full": {**_WHOLE, "steps": 2000, "checkpoints": 10, "lr": 1e-5, "retrain": True},
    "paper": {
        **_WHOLE,
        "backbone": "resnet50.tv_in1k",
        "image_size": 224,
        "search": "paper",
        "probe": False,
        "steps": 5000,
        "checkpoint_every": 300,
        "lr": 5e-5,
        "label_smoothing": 0.0,
        "average_start": 100,
        "split": "domainbed",
        "trials": 2,
    },
    "small-cnn": {
        **_WHOLE,
        "backbone": SMALL_CNN,
        "image_size": 32,
        "batchnorm": "refresh",
        "members": 5,
        "search": "none",
        "probe": False,
        "steps": 1500,
        "checkpoints": 4,
        "batch_size": 64,
        "lr": 3e-3,
        "label_smoothing": 0.1,
        "validation_share": 0.1,
        "average_start_share": 0.5,
        "augment": ("flip", "clutter", "affine", "randconv"),
        "member_augment": ("soften", "jitter", "recolour+soften", "none", "blur"),
        "test_invariances": True,
        "guard_combiners": True,
        "methods": ("ena", "enm", "enm2", "ent", "hcnn", "best_member", "mean_member"),
    },
}

FAMILIES: dict[str, dict[str, Any]] = {
    "cnn": {
        "backbone": "convnext_atto.d2_in1k",
        "image_size": 96,
        "pool_patches": False,
        "stages": 3,
        "standardise": True,
        "tuned_blocks": -1,
        "trunk_precision": "float32",
        "augment": ("flip", "turn", "zoom", "recolour", "soften"),
        "member_augment": (),
        "test_invariances": True,
        "probe": True,
        "probe_penalty": 0.1,
        "head_lr": 1.0,
        "batchnorm": "train",  # A ConvNeXt has none. It is for a ResNet in its place.
        "lr": 7e-4,
        "warmup": 10,
        "members": 3,
        "search": "none",
        "sized_by_data": True,
        "max_batch": 16,
        "checkpoints": 1,  # Validation at the sources would prefer a shorter average by chance.
        "average_start_share": 0.5,
    },
    "detail": {
        "backbone": "facebook/dinov2-small",
        "image_size": 448,
        "views": 0,
        "least_weight": 1.2,  # It takes five times as long as `main`, so it must be better.
    },
    "whole": {
        "backbone": "facebook/dinov2-small",
        "tuned_blocks": -1,
        "trunk_precision": "float32",
        "pool_patches": False,
        "augment": ("flip", "crop", "jitter", "grey"),
        "test_invariances": True,
        "head_lr": 1.0,
        "lr": 1e-5,
        "steps": 2000,
    },
    "text": {
        "backbone": "google/siglip2-base-patch16-224",
        "image_size": 0,
        "tuned_blocks": 0,
        "pool_patches": False,
        "trunk_precision": "auto",
        "member_augment": (),
        "test_invariances": False,
        "from_names": True,
    },
}
"""Any family starts from its run's preset. These then change what is listed here."""

FOLLOWING_THE_DATA = ("fast", "default", "best")
"""Presets whose training grows longer with the number of images, up to a limit on those."""

UNVIEWED_TASKS = ("labels",)
"""By default they get no augmented view behind a trunk, since its zoom may cut a label off."""

FOR_LARGE_PICTURES = {"default": "detail", "best": "detail"}
"""The family that a preset gains where the pictures have far more pixels than its others see."""
