"""The presets: what each changes in the defaults of `recipe.py`."""

from typing import Any

from tailmean._core.recipe import SMALL_CNN

WHOLE_NETWORK: dict[str, Any] = {"tuned_blocks": -1, "head_lr": 1.0, "trunk_precision": "float32"}
_FROZEN = {"held_out": 4, "trunk_precision": "auto"}
_WHOLE = {**WHOLE_NETWORK, "batch_size": 32, "class_balanced": False, "held_out": 4}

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

# Settings that describe one network. Typed without a prefix, they are the main family's alone.
_PLAIN = {"architecture": "", "trunk_precision": "float32", "views": 0, "member_augment": ()}
_PLAIN |= {"stages": 0, "standardise": False, "from_names": False, "test_invariances": False}

FAMILIES: dict[str, dict[str, Any]] = {
    "cnn": {
        **_PLAIN,
        "backbone": "resnet18.a1_in1k",
        "image_size": 64,
        "stages": 3,
        "standardise": True,
        "tuned_blocks": -1,
        "augment": ("flip", "turn", "zoom", "recolour", "soften"),
        "test_invariances": True,
        "probe": False,
        "head_lr": 1.0,
        "batchnorm": "train",
        "lr": 1e-3,
        "members": 3,
        "search": "none",
        "max_batch": 32,
        "checkpoints": 1,  # Validation at the sources would prefer a shorter average by chance.
        "average_start_share": 1 / 3,
    },
    "text": {
        **_PLAIN,
        "backbone": "google/siglip2-base-patch16-224",
        "image_size": 0,
        "tuned_blocks": 0,
        "trunk_precision": "auto",
        "from_names": True,
        "probe_penalty": 0.0,
    },
}
SHARED = ("members", "search", "max_batch", "checkpoints", "average_start_share")
"""Of a family's own defaults, those that yield to a setting which is typed without a prefix."""
