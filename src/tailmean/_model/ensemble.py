"""A whole model: its card, its networks and its parts."""

import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import TypeAdapter

from tailmean._core.arrays import Array, library_of
from tailmean._core.errors import InputError
from tailmean._core.progress import say
from tailmean._core.tensors import prefixed, under
from tailmean._model.card import Card
from tailmean._model.history import PROVISIONAL, Action, Step
from tailmean._model.networks import Networks
from tailmean._model.outputs import NetworkOutputs, Outputs
from tailmean._model.parts import Parts
from tailmean._model.readme import readme
from tailmean._store import atomic, migration
from tailmean._store import model as model_folder
from tailmean._store.graphs import GRAPHS, Graphs
from tailmean._task.table import TASKS
from tailmean._task.task import Task


@dataclass(frozen=True, eq=False, repr=False)
class Ensemble:
    card: Card
    networks: Networks
    parts: Parts = field(default_factory=Parts)

    @property
    def task(self) -> Task:
        return TASKS[self.card.task]

    def with_card(self, **changes: Any) -> Self:
        return replace(self, card=replace(self.card, **changes))

    def with_parts(self, **changes: Any) -> Self:
        return replace(self, parts=replace(self.parts, **changes))

    def made_from(
        self, parent: "Ensemble", action: Action, images: int = 0, *, keeps_scores: bool = False
    ) -> Self:
        """With that step in its history. Its card loses the scores unless they are its own."""
        step = Step(action=action, parent=parent.fingerprint, images=images)
        return self.with_card(history=self.card.history.after(step, keeps_scores=keeps_scores))

    def outputs(self, found: NetworkOutputs) -> Outputs:
        logits = self.adapted(found.logits, found.features)
        margins = self.card.calibration.margins
        members, answers = margins(found.members.swapaxes(0, 1)), self.task.answers(margins(logits))
        agreeing = self.task.right(members, answers)
        return Outputs(
            logits=logits,
            agreement=agreeing.mean(0, dtype=np.float32),
            novelty=self.novelty(found.features),
            features=found.features,
            votes=found.votes,
            unadapted=found.logits,
        )

    def before_lesson(self, unadapted: Array, features: Array) -> Array:
        adaptation = self.parts.adaptation
        return adaptation.applied(unadapted, features) if adaptation else unadapted

    def adapted(self, unadapted: Array, features: Array) -> Array:
        """The model's own logits [N, class], from those of its networks."""
        lesson, logits = self.parts.lesson, self.before_lesson(unadapted, features)
        return lesson.applied(logits, features) if lesson else logits

    def novelty(self, features: Array) -> Array:
        """[N], or NaN where it has no centres."""
        if self.parts.centres is None:
            return library_of(features).full_like(features[:, 0], np.nan)
        return self.parts.centres.novelty(features)

    def _stored(self) -> tuple[dict[str, Any], dict[str, Any]]:
        return asdict(self.card), {**prefixed("parts", self.parts.stored()), **self.networks.stored}

    @classmethod
    def _restored(
        cls, fields: Mapping[str, Any], weights: Mapping[str, Any], graphs: Graphs
    ) -> Self:
        card = TypeAdapter(Card).validate_python(fields)
        parts = Parts.restored(under("parts", weights))
        _require_consistent(card, parts)
        others = {name: each for name, each in weights.items() if not name.startswith("parts/")}
        networks = Networks.restored(card, others, graphs)
        networks.require_fit()
        return cls(card, networks, parts)

    def packed(self) -> tuple[dict[str, Any], bytes]:
        """For another process, which calls `unpacked`."""
        fields, weights = self._stored()
        fields |= {"format": atomic.FORMAT, "graphs": GRAPHS.dump_json(self.networks.graphs())}
        return fields, atomic.serialise_arrays(weights)

    @classmethod
    def unpacked(cls, fields: dict[str, Any], content: bytes) -> Self:
        fields, weights = migration.pickled_model(fields, atomic.deserialise_arrays(content))
        graphs = GRAPHS.validate_json(fields.pop("graphs", "{}"))
        return cls._restored(fields, weights, graphs)

    @property
    def fingerprint(self) -> str:
        """Of all that decides its answers."""
        arrays = map(atomic.checksum_of_arrays, (self.networks.arrays, self.parts.stored()))
        return atomic.checksum_of_json([self.card.deciding(), *arrays])

    def save(self, folder: Path, *, with_graphs: bool = True) -> None:
        text = readme(self.card, self.parts, self.fingerprint)
        graphs = self.networks.graphs() if with_graphs else {}
        model_folder.write(folder, *self._stored(), graphs, text)

    @classmethod
    def load(cls, folder: Path) -> Self:
        stored = model_folder.read(folder)
        try:
            ensemble = cls._restored(*stored)
        except InputError:  # Such as a missing extra, which is no damage.
            raise
        except (KeyError, TypeError, ValueError, RuntimeError, zlib.error) as error:
            why = f"it does not fit its weights: {' '.join(str(error).split())}"[:300]
            raise model_folder.damaged(folder, why) from error
        if ensemble.card.history.provisional:
            say(f"Note: {PROVISIONAL}")
        return ensemble


def _require_consistent(card: Card, parts: Parts) -> None:
    if card.task not in TASKS:
        raise ValueError(f"there is no task '{card.task}'")
    lacks_adaptation = card.adapted_on and not (parts.adaptation or parts.lesson)
    if bool(card.familiar) != bool(parts.centres) or lacks_adaptation:
        raise ValueError("what it says about its training images is not what it holds")
    sizes = set(map(len, asdict(card.per_label).values())) if card.per_label else set()
    if sizes != ({len(card.classes)} if TASKS[card.task].several else set()):
        raise ValueError("its labels' thresholds are not those of its labels")
    if promise := card.promise:
        if foreign := [name for name in promise.names if name not in card.classes]:
            raise ValueError(f"its rule is for '{foreign[0]}', which is no class of it")
        if len(promise.thresholds) != max(len(promise.names), 1):
            raise ValueError("its rule does not have one threshold for each promise")
