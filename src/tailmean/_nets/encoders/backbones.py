"""Find a backbone's pretrained weights and its preprocessing. Never random weights instead.

timm takes as long to import as torch does, so it is imported only where a network needs it.
"""

import difflib
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from torch import Tensor

from tailmean._core.architecture import Architecture
from tailmean._core.arguments import as_path
from tailmean._core.errors import InputError, TailmeanError
from tailmean._core.recipe import SMALL_CNN, Encoder
from tailmean._nets.build import PIXELS, create
from tailmean._nets.encoders import converted, hub, small_cnn, transformers_models
from tailmean._nets.encoders.checkpoint import (
    CONFIG,
    SUFFIXES,
    Checkpoint,
    Pretrained,
    Weights,
    read_json,
    read_weights,
    weights_file,
)

_SIGLIP = "google/siglip2-base-patch16-224"
KNOWN_BY_WEIGHTS = {
    _SIGLIP: "apache-2.0",
    "facebook/dinov2-small": "apache-2.0",
    "facebook/dinov2-base": "apache-2.0",
    "facebook/dinov2-large": "apache-2.0",
}
"""With their licences. Of these repositories one file is enough, and a disk that is offline may
hold no more."""
_REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_TOKENIZER = "tokenizer.json"


def load_backbone(encoder: Encoder) -> tuple[Architecture, Weights]:
    """The architecture at the encoder's image size, and weights that fit it exactly."""
    if encoder.backbone in (SMALL_CNN, PIXELS):
        return _untrained(encoder), {}
    return _fitted(_find(encoder), encoder)


def embed_texts(backbone: str, revision: str, texts: Sequence[str]) -> Tensor:
    """[text, width], in the space of the backbone's pooled image features."""
    from tailmean._nets.encoders import siglip

    refusal = InputError(
        f"A head that starts from class names needs a SigLIP, such as {_SIGLIP}, with its text "
        f"tower and its {_TOKENIZER}. {backbone} is none."
    )
    path = local_path(backbone)
    if path:
        checkpoint = _local_checkpoint(path)
    else:
        repository, pinned = _name_and_revision(backbone)
        if not _is_repository(repository):
            raise refusal
        checkpoint = _hub_checkpoint(repository, revision or pinned, backbone)
        commit = checkpoint.file.parent.name
        with hub.hub_errors(backbone):
            hub.download_if_present(repository, commit, _TOKENIZER)
            if repository not in KNOWN_BY_WEIGHTS:
                hub.download_if_present(repository, commit, siglip.TOKENIZER_CONFIG)
    tokenizer = checkpoint.file.with_name(_TOKENIZER)
    if not (siglip.has_text_tower(checkpoint) and tokenizer.is_file()):
        raise refusal
    return siglip.embed_texts(checkpoint, tokenizer, texts)


def _untrained(encoder: Encoder) -> Architecture:
    is_cnn = encoder.backbone == SMALL_CNN
    return Architecture(
        name=encoder.backbone,
        options=dict(small_cnn.OPTIONS) if is_cnn else {},
        image_size=encoder.image_size or 32,
        mean=[0.5] * 3,
        std=[0.25] * 3,
        interpolation="bilinear",
        tuned_blocks=-1 if is_cnn else 0,
        trunk_precision=encoder.trunk_precision,
    )


def _find(encoder: Encoder) -> Pretrained:
    from tailmean._nets.encoders import timm_models

    path = local_path(encoder.backbone)
    if path:
        checkpoint = _local_checkpoint(path)
        bare = replace(checkpoint, config={})
        if encoder.architecture and not converted.model_type_of(bare):
            return timm_models.read(bare, encoder.architecture)
        return _read(checkpoint, encoder)

    name, revision = _name_and_revision(encoder.backbone)
    timm_name = name.removeprefix("timm/")
    if not _is_repository(name) or timm_models.is_registered(timm_name):
        return timm_models.by_name(timm_name, revision, encoder.backbone)
    checkpoint = _hub_checkpoint(name, revision, encoder.backbone)
    return replace(_read(checkpoint, encoder), revision=checkpoint.file.parent.name)


def _read(checkpoint: Checkpoint, encoder: Encoder) -> Pretrained:
    from tailmean._nets.encoders import timm_models

    try:
        if not converted.model_type_of(checkpoint):
            return timm_models.read(checkpoint, encoder.architecture)
        as_timm = converted.as_timm(checkpoint, encoder.image_size, encoder.aspect)
    except TailmeanError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError, RuntimeError) as error:
        raise InputError(
            f"The files of {encoder.backbone} are incomplete or do not belong together "
            f"({type(error).__name__}: {error})."
        ) from error
    return as_timm or transformers_models.read(checkpoint, encoder.backbone)


def _fitted(pretrained: Pretrained, encoder: Encoder) -> tuple[Architecture, Weights]:
    from tailmean._nets.encoders import timm_models

    preprocessing = pretrained.preprocessing
    if len(preprocessing.mean) != 3:
        raise InputError(f"{encoder.backbone} does not take pictures of three colour channels.")
    size = encoder.image_size or preprocessing.size
    of_timm = not pretrained.name.startswith(transformers_models.PREFIX)
    size_options = timm_models.size_options(pretrained.name, size) if of_timm else {}
    architecture = Architecture(
        name=pretrained.name,
        options=pretrained.options | size_options,
        image_size=size,
        mean=list(preprocessing.mean),
        std=list(preprocessing.std),
        interpolation=preprocessing.interpolation,
        tuned_blocks=encoder.tuned_blocks,
        trunk_precision=encoder.trunk_precision,
        stages=encoder.stages,
        revision=pretrained.revision,
        standardise=encoder.standardise,
    )
    try:
        net = create(architecture)
        if (shaped := timm_models.with_aspect(architecture, net, encoder.aspect)) != architecture:
            architecture, net = shaped, create(shaped)
    except (AssertionError, ValueError, TypeError, RuntimeError, ArithmeticError) as error:
        raise InputError(f"Cannot build {encoder.backbone} for {size} px: {error}") from error
    if not of_timm:
        return architecture, transformers_models.fit(pretrained.weights, net)
    weights = timm_models.fit(pretrained.weights, net, encoder.backbone, architecture)
    asked = replace(architecture, summarise=encoder.summarise, pool_patches=encoder.pool_patches)
    return timm_models.completed(asked, net), weights


def local_path(backbone: str) -> Path | None:
    path = as_path(backbone.removeprefix("local-dir:"), "backbone")
    return path if path.exists() else None


def repository_of(backbone: str) -> str:
    """Without its prefix and its commit."""
    return backbone.partition("@")[0].removeprefix("hf-hub:").removeprefix("hf_hub:")


def _name_and_revision(backbone: str) -> tuple[str, str]:
    """Of `NAME` or `NAME@COMMIT`, which is no local path."""
    name, at, revision = backbone.partition("@")
    if at and not revision:
        raise InputError(f"The backbone '{backbone}' has no commit after its @.")
    if revision and name and (name in (SMALL_CNN, PIXELS) or local_path(name)):
        raise InputError(
            f"{name} does not come from the Hugging Face hub, so it has no commit that could be "
            f"pinned. Leave out @{revision}."
        )
    return repository_of(backbone), revision


def _is_repository(name: str) -> bool:
    return bool(_REPOSITORY.fullmatch(name)) and not name.endswith(SUFFIXES)


def _local_checkpoint(path: Path) -> Checkpoint:
    file = weights_file(path)
    try:
        weights = read_weights(file)
    except Exception as error:
        raise InputError(f"Cannot read the backbone at {file}: {str(error)[:200]}") from error
    return Checkpoint(file=file, weights=weights, config=read_json(file.with_name(CONFIG)))


def _hub_checkpoint(repository: str, revision: str, backbone: str) -> Checkpoint:
    try:
        with hub.hub_errors(backbone):
            if repository in KNOWN_BY_WEIGHTS:
                file = hub.download(repository, revision)
            else:
                file = hub.download_model(repository, revision)
            weights = read_weights(file)
    except InputError as error:
        near = difflib.get_close_matches(repository, KNOWN_BY_WEIGHTS, n=1, cutoff=0.9)
        if near and near != [repository]:
            raise InputError(f"{error} Did you mean {near[0]}?") from error
        raise
    return Checkpoint(file=file, weights=weights, config=read_json(file.with_name(CONFIG)))
