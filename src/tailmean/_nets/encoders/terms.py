"""Which published weights a backbone has, and their licence as their own metadata gives it."""

from contextlib import suppress
from pathlib import Path

import yaml
from huggingface_hub import metadata_load, try_to_load_from_cache

from tailmean._core.errors import InputError
from tailmean._core.recipe import SMALL_CNN
from tailmean._nets.build import PIXELS
from tailmean._nets.encoders.backbones import KNOWN_BY_WEIGHTS, local_path, repository_of
from tailmean._nets.encoders.checkpoint import CARD, CONFIG, read_json


def origin_of(backbone: str, revision: str) -> tuple[str, str]:
    """Its repository on the hub and its licence, each empty if unknown. It needs no network.

    Only weights from the hub have a `revision`. The name of any others may be a path.
    """
    if backbone in (SMALL_CNN, PIXELS):
        return "", ""
    if not revision:
        path = local_path(backbone)
        return "", _of_folder(path) if path and path.is_dir() else ""
    import timm

    from tailmean._nets.encoders.timm_models import is_registered

    repository = repository_of(backbone)
    if is_registered(name := repository.removeprefix("timm/")):
        config = timm.get_pretrained_cfg(name)
        assert config is not None
        return config.hf_hub_id or "", config.license or ""
    if repository in KNOWN_BY_WEIGHTS:
        return repository, KNOWN_BY_WEIGHTS[repository]
    config_file = try_to_load_from_cache(repository, CONFIG, revision=revision)
    return repository, _of_folder(Path(config_file).parent) if isinstance(config_file, str) else ""


def _of_folder(folder: Path) -> str:
    """From its model card, or else from timm's settings. A damaged file says nothing."""
    found = None
    with suppress(OSError, ValueError, yaml.YAMLError):
        card = metadata_load(folder / CARD) or {}
        found = card.get("license_name") or card.get("license")
    with suppress(InputError, AttributeError):
        found = found or read_json(folder / CONFIG).get("pretrained_cfg", {}).get("license")
    return ", ".join(map(str, found)) if isinstance(found, list) else str(found or "")
