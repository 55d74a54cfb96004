"""Files from the Hugging Face hub, and the real cause when they cannot be had."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import constants, errors, hf_hub_download, try_to_load_from_cache
from safetensors import SafetensorError

from tailmean._core.errors import InputError, TailmeanError
from tailmean._nets.encoders import checkpoint

_OTHERWISE = "or give a local weights file with --backbone."


def download(repository: str, revision: str, name: str = checkpoint.WEIGHTS) -> Path:
    """A copy already on disk needs no network. Its folder is named after its commit."""
    try:
        found = hf_hub_download(repository, name, revision=revision or None, local_files_only=True)
    except FileNotFoundError:
        found = hf_hub_download(repository, name, revision=revision or None)
    return Path(found)


def download_if_present(repository: str, commit: str, name: str) -> Path | None:
    """The hub's cache remembers that a commit lacks a file, so this too needs the network once."""
    cached = try_to_load_from_cache(repository, name, revision=commit)
    if cached is not None and not isinstance(cached, str):
        return None
    try:
        return download(repository, commit, name)
    except errors.LocalEntryNotFoundError as error:
        if _status(error.__cause__) == 404:  # As a mirror of the hub says it.
            return None
        raise
    except errors.EntryNotFoundError:
        return None


def download_model(repository: str, revision: str) -> Path:
    """The weights file or the index of its shards, beside its settings. All are of one commit."""
    cached = try_to_load_from_cache(repository, checkpoint.CONFIG, revision=revision or None)
    config = download(repository, revision, checkpoint.CONFIG)
    commit = config.parent.name
    if not isinstance(cached, str):  # For its licence, which is no reason to need the network.
        download_if_present(repository, commit, checkpoint.CARD)
    of_timm = "architecture" in checkpoint.read_json(config)
    if not of_timm and not download_if_present(repository, commit, checkpoint.PREPROCESSOR):
        download_if_present(repository, commit, checkpoint.PROCESSOR)
    whole = download_if_present(repository, commit, checkpoint.WEIGHTS)
    if whole:
        return whole
    index = download_if_present(repository, commit, checkpoint.SHARD_INDEX)
    if not index:
        raise InputError(
            f"{repository} has no {checkpoint.WEIGHTS}, and tailmean fetches no pickled weights. "
            "If you trust its files, download them and give their folder with --backbone."
        )
    for name in checkpoint.shard_names(index):
        download(repository, commit, name)
    return index


@contextmanager
def hub_errors(backbone: str) -> Iterator[None]:
    try:
        yield
    except TailmeanError:
        raise
    except Exception as error:  # The hub's client raises a dozen unrelated types.
        detail = f"{type(error).__name__}: {str(error).partition(chr(10))[0][:160]}"
        full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
        message = f"Cannot get the backbone '{backbone}' ({detail}). {_advice(error, full)}"
        if full:
            raise TailmeanError(message) from error
        raise InputError(message) from error


def _status(error: BaseException | None) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


def _advice(error: Exception, full: bool) -> str:
    status = _status(error)
    if full or "No space left" in str(error):
        return f"The disk of {constants.HF_HUB_CACHE} is full. Free some space, or set HF_HOME."
    if isinstance(error, PermissionError):
        return f"{constants.HF_HUB_CACHE} cannot be written to. Set HF_HOME to a folder that can."
    if isinstance(error, SafetensorError):
        return f"Its file in {constants.HF_HUB_CACHE} is damaged. Delete it, and try again."
    if isinstance(error, errors.GatedRepoError):
        return f"The repository is gated: accept its terms on its page and log in, {_OTHERWISE}"
    if isinstance(error, errors.RevisionNotFoundError):
        return "The repository has no such revision. Check what follows the @."
    if isinstance(error, errors.RepositoryNotFoundError) or status == 404:
        return (
            "The hub has no such repository, commit or file, and this disk has no such path. "
            f"Check the name's spelling, {_OTHERWISE}"
        )
    if status in (401, 403):
        return f"The hub, or a proxy before it, refuses access. Check your token, {_OTHERWISE}"
    if status:
        return f"The hub answered with status {status}. Try again later, {_OTHERWISE}"
    if isinstance(error.__cause__, errors.HfHubHTTPError):
        return _advice(error.__cause__, full)
    if constants.HF_HUB_OFFLINE:
        return f"It is not on this disk, and HF_HUB_OFFLINE is set. Unset that, {_OTHERWISE}"
    if isinstance(error, OSError) or type(error).__module__.startswith("http"):
        return f"Check the connection, use --preset small-cnn, which needs none, {_OTHERWISE}"
    return f"Try another backbone, {_OTHERWISE}"
