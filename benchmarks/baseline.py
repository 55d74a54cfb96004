"""What the paper's code does for one member, written plainly: the baseline for speed.

ImageFolder with per-image PIL augmentation in worker processes, float32, the default memory
layout, plain Adam, the average rebuilt through `state_dict` each step, and every split of every
domain scored with the average at each checkpoint.
"""

import copy
import os
from pathlib import Path

import timm
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, RandomSampler, random_split
from torchvision import transforms as T
from torchvision.datasets import ImageFolder

BATCH = 32


def network(backbone: str, classes: int, device: str) -> nn.Module:
    """In evaluation mode throughout, which freezes BatchNorm. Its weights are random."""
    return timm.create_model(backbone, num_classes=classes).to(device).eval()


def train_member(
    data: Path, target: str, backbone: str, steps: int, every: int, device: str
) -> list[float]:
    finish = [T.ToTensor(), T.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]
    plain = T.Compose([T.Resize((224, 224)), *finish])
    changes = [
        T.RandomResizedCrop(224, (0.7, 1.0)),
        T.RandomHorizontalFlip(),
        T.ColorJitter(0.3, 0.3, 0.3, 0.3),
        T.RandomGrayscale(),
    ]
    workers = min(8, os.cpu_count() or 1)
    streams, scored = [], []
    for folder in sorted(data.iterdir()):
        images = ImageFolder(
            folder, plain if folder.name == target else T.Compose(changes + finish)
        )
        parts = random_split(images, [0.8, 0.2])
        scored += [
            DataLoader(part, 64, num_workers=workers, persistent_workers=True) for part in parts
        ]
        if folder.name != target:
            sampler = RandomSampler(parts[0], replacement=True, num_samples=steps * BATCH)
            streams.append(DataLoader(parts[0], BATCH, sampler=sampler, num_workers=workers))

    net = network(backbone, len(images.classes), device)
    average, optimizer = copy.deepcopy(net), torch.optim.Adam(net.parameters(), 5e-5)
    scores = []
    for step, batches in enumerate(zip(*streams, strict=True), 1):
        x, y = (torch.cat(parts).to(device) for parts in zip(*batches, strict=True))
        loss = F.cross_entropy(net(x), y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        loss.item()
        old, new = average.state_dict(), net.state_dict()
        average.load_state_dict({key: (old[key] * step + new[key]) / (step + 1) for key in new})
        if step % every == 0 or step == steps:
            scores += [accuracy(average, part, device) for part in scored]
    return scores


@torch.no_grad()
def accuracy(net: nn.Module, loader: DataLoader, device: str) -> float:
    right = sum((net(x.to(device)).argmax(1).cpu() == y).sum().item() for x, y in loader)
    return right / len(loader.dataset)
