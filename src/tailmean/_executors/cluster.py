"""Send jobs to a Ray cluster that already exists. tailmean never starts one."""

import importlib.util
import logging
import os
import socket
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, redirect_stdout, suppress
from importlib import metadata
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from tailmean._core.errors import InputError, missing_extra
from tailmean._core.recipe import ClusterShare
from tailmean._executors.worker import SharedFolders, Work, Workers, work
from tailmean._store import atomic

RETRIES = 3
_CONNECT_SECONDS, _JOIN_SECONDS = 3, 20
_START = "Start one with `ray start --head` and give its HOST:PORT."


def require_reachable(address: str) -> None:
    """Ray itself would retry for minutes."""
    if importlib.util.find_spec("ray") is None:
        raise missing_extra("--ray", "ray")
    if address == "auto":
        return
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if not (parts.hostname and parts.port):
            raise ValueError("it is not HOST:PORT or auto")
        socket.create_connection((parts.hostname, parts.port), _CONNECT_SECONDS).close()
    except (OSError, ValueError) as error:
        raise InputError(f"There is no Ray cluster at '{address}' ({error}). {_START}") from error


def check_device(device: str | None, share: ClusterShare) -> None:
    if device not in (None, "auto", "cpu", "cuda"):
        raise InputError(
            f"With --ray, --device is auto, cpu or cuda, not '{device}': Ray places jobs."
        )
    if share.ray_gpus > 1 and not share.ray_gpus.is_integer():
        raise InputError(f"Ray takes a fraction of one GPU or whole GPUs, not {share.ray_gpus:g}.")
    if (device == "cpu" and share.ray_gpus > 0) or (device == "cuda" and share.ray_gpus == 0):
        raise InputError(f"--device {device} contradicts ray_gpus={share.ray_gpus:g}. Drop one.")


@contextmanager
def joined(address: str) -> Iterator[None]:
    import ray

    if ray.is_initialized():  # The caller's own connection stays the caller's.
        yield
        return
    errors: list[Exception] = []

    def join() -> None:
        try:
            ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False)
        except Exception as error:
            errors.append(error)

    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    thread = threading.Thread(target=join, daemon=True)
    with redirect_stdout(sys.stderr):
        thread.start()
        thread.join(_JOIN_SECONDS)
    if thread.is_alive() or errors:
        cause = str(errors[0]).partition("\n")[0] if errors else "nothing there answers as Ray"
        raise InputError(f"Cannot join a Ray cluster at '{address}' ({cause}). {_START}")
    try:
        yield
    finally:
        ray.shutdown()


@contextmanager
def workers(
    folders: SharedFolders, share: ClusterShare, image: Path, device: str | None
) -> Iterator[Workers]:
    """`image` is one file of the data, which every node must see."""
    import ray

    gpus = share.ray_gpus
    if gpus < 0:
        has_one = ray.cluster_resources().get("GPU", 0) > 0
        gpus = float(device == "cuda" or (device != "cpu" and has_one))
    needs = {"CPU": share.ray_cpus, "GPU": gpus}
    alive = [node for node in ray.nodes() if node["Alive"]]
    nodes = [n for n in alive if all(n["Resources"].get(k, 0) >= v for k, v in needs.items())]
    if not nodes:
        raise InputError(
            f"No node of the cluster has {share.ray_cpus:g} CPUs and {gpus:g} GPUs for a job. "
            "Lower them with --set ray_cpus=N or ray_gpus=N, or add a node."
        )
    _require_shared(nodes, folders, image)

    threads = max(1, int(share.ray_cpus))
    remote = ray.remote(
        num_cpus=share.ray_cpus, num_gpus=gpus, max_retries=RETRIES, retry_exceptions=True
    )(_work_here)
    references = []

    def submit(item: Work) -> Future[Any]:
        references.append(remote.remote(folders, item, "cuda:0" if gpus else "cpu", threads))
        return references[-1].future()

    try:
        # Ray gives each task with a GPU a new process, since CUDA stays on its first device.
        yield Workers(
            submit=submit,
            device_type="cuda" if gpus else "cpu",
            count=sys.maxsize,  # Ray queues them, and a cluster that can grow sees the demand.
            fewest_fill_rows=4096 if gpus else 1,
        )
    finally:
        for reference in references:
            with suppress(Exception):
                ray.cancel(reference)


def _work_here(folders: SharedFolders, item: Work, device: str, threads: int) -> Any:
    import ray

    return work(folders, item, device, threads, ray.get_runtime_context().get_node_id())


def _require_shared(nodes: list[dict[str, Any]], folders: SharedFolders, image: Path) -> None:
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    # A fresh mark, since a folder of the same name on a node's own disk is not shared.
    marks = [f / f".{folders.command}{atomic.TEMPORARY}" for f in (folders.run, folders.cache)]
    version = metadata.version("tailmean")

    def look(paths: list[str]) -> str | None:
        """Defined here so that it travels by value, to nodes that lack tailmean too."""
        try:
            if (theirs := metadata.version("tailmean")) != version:
                return f"has tailmean {theirs}, not {version}"
        except metadata.PackageNotFoundError:
            return "does not have tailmean installed"
        files = [Path(path) for path in paths]
        faults = [f"cannot see {file.parent}" for file in files if not file.exists()]
        faults += [
            f"cannot write to {f.parent}" for f in files[1:] if not os.access(f.parent, os.W_OK)
        ]
        return next(iter(faults), None)

    try:
        for mark in marks:
            atomic.write_text(mark, "")
        task, paths = ray.remote(num_cpus=0)(look), [str(path) for path in (image, *marks)]
        places = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in nodes]
        answers = ray.get([task.options(scheduling_strategy=p).remote(paths) for p in places])
    finally:
        for mark in marks:
            mark.unlink(missing_ok=True)
    faults = [
        f"\n  node {node['NodeManagerHostname']} "
        f"({node['NodeManagerAddress']}, {node['NodeID'][:8]}) {answer}"
        for node, answer in zip(nodes, answers, strict=True)
        if answer
    ]
    if faults:
        raise InputError(
            f"Not every node can work on this run:{''.join(faults)}\nEach needs this tailmean, and "
            "the data and --out on shared storage under the same paths."
        )
