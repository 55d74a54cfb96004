"""Receive each upload within limits of size and time, before the routes see it.

A request takes one of the model's places only once it is whole, so a slow client delays no other.
"""

import asyncio
from collections import deque

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_BYTES = 64 << 20
MAX_IMAGES = 64
MAX_REQUESTS = 32
"""That have arrived whole, and wait for their answers."""
MAX_HELD_BYTES = 512 << 20
"""Of all open requests together, since uploads are kept in memory."""
SILENT_SECONDS = 30
"""How long an upload may send nothing."""
UPLOAD_SECONDS = 600
"""How long it may take in all. The largest request needs that at about 1 Mbit/s."""


class _Body:
    """The messages of one request. Each is forgotten as the application reads it."""

    def __init__(self, receive: Receive) -> None:
        self.messages: deque[Message] = deque()
        self.size = 0
        self._receive = receive

    async def replay(self) -> Message:
        return self.messages.popleft() if self.messages else await self._receive()


class Limits:
    """An ASGI application around `app`."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._waiting_requests = 0
        self._held_bytes = 0
        self._deadlines: set[asyncio.Timeout] = set()
        self._stopping = False

    def stop_receiving(self) -> None:
        """Give up the uploads that are still arriving. Whole requests get their answers."""
        self._stopping = True
        for deadline in self._deadlines:
            if not deadline.expired():
                deadline.reschedule(asyncio.get_running_loop().time())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] != "POST":
            await self._app(scope, receive, send)
            return
        body = _Body(receive)
        try:
            _require_small(int(Headers(scope=scope).get("content-length", 0)))
            self._require_place()
            await self._receive_whole(body, receive)
            self._require_place()
        except HTTPException as refusal:
            response = JSONResponse(
                {"detail": refusal.detail}, refusal.status_code, refusal.headers
            )
            await response(scope, receive, send)
        except ClientDisconnect:
            pass  # Nobody is left to answer.
        else:
            await self._answer(scope, body, send)
        finally:
            self._held_bytes -= body.size

    def _require_place(self) -> None:
        if self._waiting_requests >= MAX_REQUESTS:
            raise _busy(f"{MAX_REQUESTS} requests are waiting, which is the limit.")

    async def _receive_whole(self, body: _Body, receive: Receive) -> None:
        clock = asyncio.get_running_loop().time
        end = clock() + UPLOAD_SECONDS
        while True:
            message = await self._next_message(receive, min(end, clock() + SILENT_SECONDS))
            if message["type"] == "http.disconnect":
                raise ClientDisconnect
            size = len(message.get("body", b""))
            body.messages.append(message)
            body.size += size
            self._held_bytes += size
            _require_small(body.size)  # A chunked body declares no length.
            if self._held_bytes > MAX_HELD_BYTES:
                raise _busy(f"Uploads fill the {MAX_HELD_BYTES >> 20} MiB that they may take.")
            if not message.get("more_body"):
                return

    async def _next_message(self, receive: Receive, until: float) -> Message:
        deadline = asyncio.timeout_at(0 if self._stopping else until)
        self._deadlines.add(deadline)
        try:
            async with deadline:
                return await receive()
        except TimeoutError:
            closing = {"Connection": "close"}
            if self._stopping:
                raise HTTPException(503, "The server is stopping.", closing) from None
            slow = (
                f"An upload may take {UPLOAD_SECONDS} seconds, and pause for {SILENT_SECONDS}. "
                "Send it again."
            )
            raise HTTPException(408, slow, closing) from None
        finally:
            self._deadlines.remove(deadline)

    async def _answer(self, scope: Scope, body: _Body, send: Send) -> None:
        self._waiting_requests += 1
        try:
            await self._app(scope, body.replay, send)
        finally:
            self._waiting_requests -= 1


def _require_small(size: int) -> None:
    if size > MAX_BYTES:
        large = f"A request holds at most {MAX_BYTES >> 20} MiB. Send fewer or smaller images."
        raise HTTPException(413, large)


def _busy(why: str) -> HTTPException:
    return HTTPException(503, f"{why} Try again.", {"Retry-After": "1"})
