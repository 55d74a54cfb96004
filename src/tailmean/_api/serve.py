"""The verb that puts a model behind a URL."""

import importlib.util
import os
import re
import stat
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tailmean._api import outputs
from tailmean._api.models import load
from tailmean._core.arguments import PathLike, as_count, as_text
from tailmean._core.errors import InputError, missing_extra
from tailmean._core.progress import say, warn
from tailmean._model.model import runner_of
from tailmean._store.log import Appender


def serve(
    model: PathLike,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    allow_host: str | Sequence[str] | None = None,
    log: PathLike | None = None,
    device: str | None = None,
) -> dict[str, Any]:
    """Answer `POST /predict` over HTTP until the process is stopped. It needs the `serve` extra.

    Parameters
    ----------
    model : path or Model
        A run folder, a model folder, or a loaded model.
    host : str, default="127.0.0.1"
        The address to listen on. The server has no password and no TLS.
    port : int, default=8000
        0 takes a free one.
    allow_host : str or list of str, optional
        The names by which a proxy or a client may address the server, besides `localhost` and its
        addresses. Without any, a server whose `host` is on the network answers to every name.
    log : path, optional
        A file to append each answer to, as a line of JSON, before it is sent. It gets no picture
        and no file's name. `report` turns it into a page.
    device : str, optional
        "cpu", "cuda", "cuda:N" or "mps". The default is a CUDA device if there is one.

    Returns
    -------
    dict
        `url`, the address that was served.

    Examples
    --------
    >>> tailmean.serve("runs/a", port=8000)  # curl -F images=@a.jpg 127.0.0.1:8000/predict
    """
    host = as_text(host, "A host")
    port = as_count(port, "--port", 65_535)
    log_path = None if log is None else outputs.log(log)
    require_server("serve", "prometheus_client")
    from tailmean._server.app import make_app
    from tailmean._server.batcher import batching
    from tailmean._server.guard import name_in
    from tailmean._server.listening import Server, listen
    from tailmean._server.metrics import Metrics
    from tailmean._server.recording import Recorder

    names = set()
    for given in allow_host if isinstance(allow_host, list | tuple) else filter(None, [allow_host]):
        name = name_in(as_text(given, "--allow-host"))
        if not re.fullmatch(r"[\w.:-]+", name):
            raise InputError(
                f"--allow-host takes one name, such as model.example.org, not '{given}'."
            )
        names.add(name)
    runner = runner_of(load(model, device=device))
    metrics = Metrics(runner.ensemble)
    recorder = Recorder(runner.ensemble, _opened(log_path)) if log_path else None
    with listen(host, port) as listener, batching(runner) as batcher:
        address, port = listener.getsockname()[:2]
        url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
        is_local = address.startswith(("127.", "::1"))
        if is_local and host not in (address, "localhost"):
            names.add(name_in(host))
        if not is_local:
            warn(
                "Anyone who reaches this address can use the model: it has no password and no TLS."
            )
        say(f"Serving at {url} until Ctrl-C.")
        app = make_app(runner, batcher, metrics, recorder)
        Server(app, names if is_local or names else None, metrics.around).run([listener])
    return {"url": url}


def _opened(log: Path) -> Appender:
    appender = Appender(log)
    if os.name == "posix" and log.stat().st_mode & stat.S_IROTH:
        warn(f"Everyone on this machine may read {log}. To keep it to yourself: chmod 600 {log}")
    return appender


def require_server(verb: str, *more: str) -> None:
    if not all(map(importlib.util.find_spec, ("fastapi", "uvicorn", "python_multipart", *more))):
        raise missing_extra(verb, "serve")
