"""A first `train`, against one plain PyTorch pass of its backbone.

    python benchmarks/first_run.py PACS --out runs/pacs --holdout sketch --cache EMPTY_FOLDER

The plain pass is timed on a sample before and after the run, and scaled to all images.
"""

import argparse
import json
import time
from pathlib import Path

import timm
import torch
from measure import tailmean
from torchvision import datasets, transforms

SAMPLE = 320


@torch.no_grad()
def plain_pass_seconds(data: Path) -> float:
    net = timm.create_model("vit_small_patch14_dinov2", img_size=224).eval()
    steps = transforms.Compose([transforms.Resize((224, 224)), transforms.ToTensor()])
    images = datasets.ImageFolder(data, steps)
    sample = torch.utils.data.Subset(images, range(0, len(images), max(1, len(images) // SAMPLE)))
    start = time.perf_counter()
    for batch, _ in torch.utils.data.DataLoader(sample, batch_size=16):
        net(batch)
    return (time.perf_counter() - start) * len(images) / len(sample)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--cache", required=True)
    known, others = parser.parse_known_args()
    before = plain_pass_seconds(known.data)
    run = tailmean("train", known.data, *others, "--json", cache=known.cache)
    plain = (before + plain_pass_seconds(known.data)) / 2
    figures = {"seconds": run.seconds, "gigabytes": run.gigabytes, "plain_pass_seconds": plain}
    print(json.dumps({**figures, "ratio": run.seconds / plain, **json.loads(run.output)["model"]}))


if __name__ == "__main__":
    main()
