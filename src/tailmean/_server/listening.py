"""The socket, and the server that answers on it."""

import socket
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor, wait

import uvicorn
from starlette.types import ASGIApp

from tailmean._core.errors import InputError
from tailmean._server.guard import Guard
from tailmean._server.limits import Limits

_LAST_ANSWERS_SECONDS = 60
"""How long a stopping server waits for whole requests, whose clients may never read an answer."""


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Try another --port."
        ) from error
    # Connections inherit it. Without it, an answer's body waits until its head is acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class Server(uvicorn.Server):
    """Runs `app` within the limits on uploads, and waits for none of them when it stops.

    `names` are as for `Guard`. `around` wraps all of it, and so sees the refusals too.
    """

    def __init__(
        self,
        app: ASGIApp,
        names: Collection[str] | None = (),
        around: Callable[[ASGIApp], ASGIApp] = lambda app: app,
    ) -> None:
        self._limits = Limits(app)
        config = uvicorn.Config(
            around(Guard(self._limits, names)),
            log_config=None,
            access_log=False,
            timeout_graceful_shutdown=_LAST_ANSWERS_SECONDS,
        )
        super().__init__(config)

    def run(self, sockets: list[socket.socket] | None = None) -> None:
        """In a thread of its own, since the caller's may run an event loop, as in a notebook."""
        with self.capture_signals(), ThreadPoolExecutor(1) as thread:
            serving = thread.submit(super().run, sockets)
            try:
                while not serving.done():
                    wait([serving], 0.2)  # On Windows no signal ends a wait.
            finally:
                self.should_exit = True
            serving.result()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._limits.stop_receiving()
        await super().shutdown(sockets)
