"""A model made ready to ship as a folder: it has its graphs, and they are checked."""

import copy
from dataclasses import replace

import numpy as np

from tailmean._core.devices import CPU
from tailmean._core.errors import InputError
from tailmean._core.logits import Floats
from tailmean._core.progress import say
from tailmean._model.engine import Engine
from tailmean._model.ensemble import Ensemble
from tailmean._model.networks import Networks, family_weights
from tailmean._model.onnx_file import ONLY_NETWORKS, require_close
from tailmean._model.pytorch.tracing import made_up_images
from tailmean._nets.kernels import int8


def for_folder(old: Ensemble, bits: int | None) -> tuple[Ensemble, float]:
    """The model to save, and how far its probabilities are from those of `old` at most."""
    if old.card.lead.is_classical:
        raise InputError(ONLY_NETWORKS)
    whole = _in_float32(old) if old.card.trunks_round else old
    whole.networks.require_graphs()
    before = _probabilities(old, old.networks.pytorch_engine(old.card, CPU))
    after = _probabilities(whole, whole.networks.engine(whole.card, CPU))
    largest = require_close(np.abs(after - before).max(1), old.card)
    if bits in (None, whole.networks.bits):
        return whole, largest
    new = replace(whole, networks=whole.networks.in_bits(bits))
    if bits == 32:  # It computes with the very same numbers.
        return new, largest
    after = _probabilities(new, new.networks.engine(new.card, CPU))
    largest = float(np.abs(after - before).max())
    return _as_another_model(new.made_from(whole, "fewer_bits")), largest


def _in_float32(old: Ensemble) -> Ensemble:
    card, weights = replace(old.card, trunks_round=False), []
    for family, net in zip(card.families, old.networks.families, strict=True):
        members = [member.state_dict() for member in net.member]
        trunk = copy.deepcopy(net.trunk)
        if family.architecture.trunk_precision == "int8":
            int8.round_weights(trunk)
        weights.append(family_weights(trunk.state_dict(), members, net.combiner.state_dict()))
    new = Ensemble(card, Networks(card, weights), old.parts)
    return _as_another_model(new.made_from(old, "float32"))


def _as_another_model(ensemble: Ensemble) -> Ensemble:
    """What was measured on a sample goes. What was fitted stays, since it is part of the answers:
    the temperature, the centres and any adaptation."""
    if ensemble.card.audit or ensemble.card.promise:
        say(
            "Note: Its answers differ a little, so the new model has no audit and no rule. "
            "Calibrate it again."
        )
    return ensemble.with_card(audit=None, promise=None)


def _probabilities(ensemble: Ensemble, engine: Engine) -> Floats:
    images = made_up_images(8, ensemble.card.resize.shape).numpy()
    return ensemble.task.probabilities(ensemble.outputs(engine(images)).logits)
