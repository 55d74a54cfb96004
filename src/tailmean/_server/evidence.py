"""What a verdict on a batch needs of each image. The server keeps its latest, and a tab its own."""

import hashlib
import threading
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
from pydantic import BaseModel

from tailmean._model.baseline import measures_of
from tailmean._model.card import Card
from tailmean._model.ensemble import Ensemble
from tailmean._model.runner import Answer
from tailmean._scoring.drift import NOVELTY
from tailmean._site.record import Measures, as_measures
from tailmean._site.watching import verdict

RECENT_IMAGES = 500
"""Enough to be shown close to a site, and few enough to notice a change soon."""


class Evidence(BaseModel):
    measures: Measures
    group: str
    """A digest of the image's patient, or empty where that is unknown."""

    @classmethod
    def of(cls, card: Card, answer: Answer, declared_group: str) -> Self:
        group = declared_group or answer.picture.group
        return cls(
            measures=as_measures(measures_of(card, answer)),
            group=group and hashlib.sha256(group.encode(errors="replace")).hexdigest()[:16],
        )


def judged(ensemble: Ensemble, images: Iterable[Evidence]) -> dict[str, Any]:
    """An image that is sent again, as a probe of the server's health is, counts once."""
    distinct = {tuple(image.measures[:NOVELTY]): image for image in images}.values()
    measures = [np.array(image.measures, np.float32) for image in distinct]
    return verdict(ensemble, measures, [image.group for image in distinct])


class Recent:
    """A server's latest images, from all of its clients. Any thread may use it."""

    def __init__(self) -> None:
        self._images: deque[Evidence] = deque(maxlen=RECENT_IMAGES)
        self._lock = threading.Lock()

    def add(self, images: Sequence[Evidence]) -> None:
        """A request's images stay together, since their order shows which are of one patient."""
        with self._lock:
            self._images.extend(images)

    def images(self) -> list[Evidence]:
        with self._lock:
            return list(self._images)
