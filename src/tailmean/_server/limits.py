"""Refuse a request that is too large, or one too many, before its body is read."""

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_BYTES = 64 << 20
MAX_IMAGES = 64
MAX_REQUESTS = 32
"""That are being received or answered."""


class Limits:
    def __init__(self, app: ASGIApp) -> None:
        self._app, self._open = app, 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] != "POST":
            return await self._app(scope, receive, send)
        large = f"A request holds at most {MAX_BYTES >> 20} MiB. Send fewer or smaller images."
        if int(Headers(scope=scope).get("content-length", 0)) > MAX_BYTES:
            return await JSONResponse({"detail": large}, 413)(scope, receive, send)
        if self._open >= MAX_REQUESTS:
            busy = {
                "detail": f"{MAX_REQUESTS} requests are waiting, which is the limit. Try again."
            }
            return await JSONResponse(busy, 503, {"Retry-After": "1"})(scope, receive, send)
        size = 0

        async def counted() -> Message:  # A chunked body declares no length.
            nonlocal size
            message = await receive()
            size += len(message.get("body", b""))
            if size > MAX_BYTES:
                raise HTTPException(413, large)
            return message

        self._open += 1
        try:
            await self._app(scope, counted, send)
        finally:
            self._open -= 1
