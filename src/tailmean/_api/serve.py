"""The verb that puts a model behind a URL."""

import importlib.util
import socket
from typing import Any

from tailmean._api.models import load
from tailmean._core.arguments import PathLike, as_count, as_text
from tailmean._core.errors import InputError, missing_extra
from tailmean._core.progress import say, warn


def serve(
    model: PathLike, *, host: str = "127.0.0.1", port: int = 8000, device: str | None = None
) -> dict[str, Any]:
    """Answer `POST /predict` until the process is stopped. Port 0 takes a free one."""
    host, port = as_text(host, "A host"), as_count(port, "--port", 65_535)
    if not all(map(importlib.util.find_spec, ("fastapi", "uvicorn", "python_multipart"))):
        raise missing_extra("serve", "serve")
    import uvicorn

    from tailmean._server.app import make_app
    from tailmean._server.batcher import batching

    loaded, six = load(model, device=device), ":" in host
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if six else socket.AF_INET
        )
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Try another --host or --port."
        ) from error
    with listener, batching(loaded) as batcher:
        address, port = listener.getsockname()[:2]
        url = f"http://{f'[{address}]' if six else address}:{port}"
        if not address.startswith(("127.", "::1")):
            warn(
                "Anyone who reaches this address can use the model: it has no password and no TLS."
            )
        say(f"Serving at {url} until Ctrl-C.")
        config = uvicorn.Config(make_app(loaded, batcher), log_config=None, access_log=False)
        uvicorn.Server(config).run([listener])
    return {"url": url}
