"""The presets: what each changes in the defaults of `recipe.py`."""

from typing import Any

from tailmean._core.recipe import SMALL_CNN

WHOLE_NETWORK: dict[str, Any] = {"tuned_blocks": -1, "head_lr": 1.0, "trunk_precision": "float32"}
_WHOLE = {**WHOLE_NETWORK, "batch_size": 32, "class_balanced": False}

PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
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
        "steps": 1000,
        "checkpoints": 4,
        "batch_size": 64,
        "lr": 2e-3,
        "label_smoothing": 0.1,
        "average_start_share": 0.5,
        "augment": ("affine", "randconv"),
        "member_augment": ("invert", "clutter", "blur", "noise", "erase"),
        "methods": ("ena", "enm", "enm2", "ent", "hcnn", "best_member", "mean_member"),
    },
}
