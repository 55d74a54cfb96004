"""A data set that trains in a moment, and ways to compare runs on it."""

import json
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from tailmean._core.manifest import Manifest

CLASSES = ("across", "down", "spot")
DOMAINS = ("east", "north", "south")
QUICK = {
    "preset": "small-cnn",
    "members": 2,
    "steps": 12,
    "checkpoints": 3,
    "batch_size": 6,
    "augment": ("noise",),
    "member_augment": (),
    "test_invariances": False,
    "validation_share": 0.2,
    "methods": (),
    "held_out": 0,
    "device": "cpu",
    "precision": "float32",  # `auto` differs between CPUs.
}


def picture(label, domain, number, noise=25):
    rng = np.random.default_rng([label, domain, number])
    pixels = rng.normal(70 + 20 * domain, noise, (32, 32, 3))
    at = rng.integers(8, 20)
    band = slice(at, at + 6)
    pixels[[(band, slice(None)), (slice(None), band), (band, band)][label]] += 90
    pixels[..., domain % 3] *= 0.7
    return pixels.clip(0, 255).astype(np.uint8)


def write_sites(root, per_class=12):
    for d, domain in enumerate(DOMAINS):
        for c, name in enumerate(CLASSES):
            (root / domain / name).mkdir(parents=True)
            for i in range(per_class):
                Image.fromarray(picture(c, d, i)).save(root / domain / name / f"{i:02}.png")
    return root


def write_tags(root, per_domain=32):
    """A table whose labels are `CLASSES`. `spot` is unknown at north, and `down` now and then."""
    lines = [f"path,domain,{','.join(CLASSES)}"]
    for d, domain in enumerate(DOMAINS):
        (root / domain).mkdir(parents=True)
        for i in range(per_domain):
            has = [i % 2, i // 2 % 2, int(i % 5 == 0)]
            pixels = np.random.default_rng([d, i]).normal(70 + 10 * d, 15, (32, 32, 3))
            pixels[4:10, :, 0] += 120 * has[0]
            pixels[:, 4:10, 1] += 120 * has[1]
            pixels[16:28, 16:28, 2] += 120 * has[2]
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(
                root / domain / f"{i:02}.png"
            )
            down = "?" if i % 7 == 0 else has[1]
            spot = "?" if domain == "north" else has[2]
            lines.append(f"{domain}/{i:02}.png,{domain},{has[0]},{down},{spot}")
    (root / "tags.csv").write_text("\n".join(lines) + "\n")
    return root / "tags.csv"


def write_siglip(folder):
    """A random SigLIP of one block, in the layout of the published one."""
    import torch
    from safetensors.torch import save_file

    mlp = {"mlp.fc1": (256, 64), "mlp.fc2": (64, 256)}
    block = {f"self_attn.{p}_proj": (64, 64) for p in ("q", "k", "v", "out")}
    block |= {"layer_norm1": (64,), "layer_norm2": (64,), **mlp}
    layers = {
        f"{t}_model.encoder.layers.0.{k}": s for t in ("text", "vision") for k, s in block.items()
    }
    head = {"attention.out_proj": (64, 64), "layernorm": (64,), **mlp}
    layers |= {f"vision_model.head.{key}": shape for key, shape in head.items()}
    layers |= {
        "vision_model.embeddings.patch_embedding": (64, 3, 8, 8),
        "text_model.head": (64, 64),
    }
    layers |= {"vision_model.post_layernorm": (64,), "text_model.final_layer_norm": (64,)}
    shapes = {f"{k}.weight": s for k, s in layers.items()}
    shapes |= {f"{k}.bias": s[:1] for k, s in layers.items()}
    shapes["vision_model.embeddings.position_embedding.weight"] = (4, 64)
    shapes["vision_model.head.probe"] = (1, 1, 64)
    shapes["vision_model.head.attention.in_proj_weight"] = (192, 64)
    shapes["vision_model.head.attention.in_proj_bias"] = (192,)
    shapes["text_model.embeddings.position_embedding.weight"] = (16, 64)
    shapes["text_model.embeddings.token_embedding.weight"] = (8, 64)
    generator = torch.Generator().manual_seed(0)
    weights = {k: 0.1 * torch.randn(s, generator=generator) for k, s in shapes.items()}
    for key in weights:
        if "norm" in key and "weight" in key:
            weights[key] += 1
    save_file(weights, folder / "model.safetensors")
    words = {word: i for i, word in enumerate(["<pad>", "?", *CLASSES, "stripe"])}
    model = {"type": "WordLevel", "vocab": words, "unk_token": "?"}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "Whitespace"},
        "model": model,
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    return folder


def manifest_of(labels, domains, groups=None):
    labels, domains = np.asarray(labels), np.asarray(domains)
    return Manifest(
        root=Path(),
        paths=tuple(map(str, range(len(labels)))),
        digests=tuple(f"{i:032x}" for i in range(len(labels))),
        labels=labels,
        domains=domains,
        groups=np.arange(len(labels)) if groups is None else np.asarray(groups),
        classes=tuple(f"c{i}" for i in range(labels.max() + 1)),
        domain_names=tuple(f"d{i}" for i in range(domains.max() + 1)),
    )


def tensor_files(run):
    """Each name holds its file's checksum, so equal lists mean equal weights and logits."""
    return sorted(str(p.relative_to(run)) for p in Path(run).rglob("*.safetensors"))


def model_weights(run):
    return json.loads((Path(run) / "model" / "model.json").read_text())["weights"]


def accuracies(run):
    return {(row["method"], row["target"]): row["accuracy"] for row in run.results}


def behind_cached_trunks(run, method):
    """The saved model's probabilities for the unseen rows, from the features that were scored."""
    import torch

    from tailmean._jobs.workspace import Workspace
    from tailmean._model.ensemble import Ensemble
    from tailmean._model.saving import cached_outputs
    from tailmean._results.fold import fold_results
    from tailmean._store.run import RunFolder
    from tailmean._store.shards import cache_root

    run = RunFolder(run)
    workspace = Workspace(run, run.manifest, cache_root(), torch.device("cpu"))
    (fold,) = fold_results(run)
    outputs = cached_outputs(Ensemble.load(run.model), workspace, fold, method, fold.split.unseen)
    return fold.task.probabilities(outputs.logits)


def flags(settings):
    """Keyword arguments as a command line."""
    words = []
    for key, value in settings.items():
        text = ",".join(map(str, value)) if isinstance(value, tuple) else value
        if key == "device":
            words += ["--device", text]
        else:
            words += ["--set", f"{key}={text}"]
    return words


TAILMEAN = [sys.executable, "-m", "tailmean"]
