"""Keep other web pages from using a server through the browser of someone who can reach it."""

import ipaddress
from collections.abc import Collection
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Content-Security-Policy": (
        "default-src 'none'; connect-src 'self'; img-src blob: data:; style-src 'unsafe-inline'; "
        "script-src 'unsafe-inline'; frame-ancestors 'none'"
    ),
}


def name_in(address: str) -> str:
    """The host's name in a URL or in `name:port`, in lower case. Empty if it has none."""
    try:
        return urlsplit(address if "//" in address else f"//{address}").hostname or ""
    except ValueError:
        return ""


class Guard:
    """An ASGI application around `app`.

    `names` are those that the server goes by, besides `localhost` and its addresses. With None it
    answers to any name. No header of a proxy is believed, since a page can send those too.
    """

    def __init__(self, app: ASGIApp, names: Collection[str] | None) -> None:
        self._app = app
        self._names = names

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        app = self._app
        if scope["type"] == "http" and (refusal := self._refusal(scope)):
            app = JSONResponse({"detail": refusal}, 403)
        await app(scope, receive, send_with_headers)

    def _refusal(self, scope: Scope) -> str | None:
        headers = Headers(scope=scope)
        # Every browser sends a host. A load balancer's check may not.
        if "host" in headers and not self._goes_by(name := name_in(headers["host"])):
            return (
                f"This server does not answer to the name '{name}'. Use 127.0.0.1, or start "
                "tailmean serve with that name as --allow-host."
            )
        # The page itself holds no data, so a link may open it.
        if (scope["method"], scope["path"]) == ("GET", "/") or self._is_own_origin(headers):
            return None
        return "Other web pages may not use this server."

    def _goes_by(self, name: str) -> bool:
        """A site that points its own name at this machine still sends that name as the host."""
        if self._names is None or name == "localhost" or name in self._names:
            return True
        try:
            ipaddress.ip_address(name)
        except ValueError:
            return False
        return True

    def _is_own_origin(self, headers: Headers) -> bool:
        """A program that is no browser sends neither header."""
        origin, site = headers.get("origin"), headers.get("sec-fetch-site")
        if origin and name_in(origin) in (self._names or ()):
            return True
        if site:  # The browser's own verdict, which holds where a proxy has rewritten the host.
            return site in ("same-origin", "none")
        return origin is None or origin.partition("://")[2] == headers.get("host")
