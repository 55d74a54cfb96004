"""The routes of the page for labelling. Only that page, on this machine, may use them."""

import io
from collections.abc import Awaitable, Callable
from importlib.resources import files
from typing import Any

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse
from pydantic import BaseModel, StrictInt

from tailmean._core.errors import InputError, TailmeanError
from tailmean._dataset.pictures.images import UnreadableImage
from tailmean._site.labelling import Labelling

_LARGEST_SIDE = 6000
"""Above a mammogram's. A browser cannot hold the largest images that are read."""
_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Content-Security-Policy": (
        "default-src 'none'; connect-src 'self'; img-src blob: data:; style-src 'unsafe-inline'; "
        "script-src 'unsafe-inline'; frame-ancestors 'none'"
    ),
}


class Reply(BaseModel):
    image: StrictInt
    label: StrictInt | None
    """An index into the classes. None is "unsure"."""


class Undo(BaseModel):
    image: StrictInt


def _is_from_our_page(request: Request) -> bool:
    """A site that points its own name at this machine still sends that name as the host."""
    headers = request.headers
    host = headers.get("host", "")
    if host.partition(":")[0] not in ("127.0.0.1", "localhost"):
        return False
    # The page itself holds no data, so a link may open it.
    if request.method == "GET" and request.url.path == "/":
        return True
    origin, site = headers.get("origin"), headers.get("sec-fetch-site")
    if origin not in (None, f"http://{host}") or site not in (None, "same-origin", "none"):
        return False
    # No other page can send this type without asking first, and nothing here gives leave.
    return request.method == "GET" or headers.get("content-type") == "application/json"


def make_label_app(labelling: Labelling, finish: Callable[[], None]) -> FastAPI:
    """`finish` stops the server."""
    app = FastAPI(openapi_url=None)

    @app.middleware("http")
    async def guard(request: Request, go_on: Callable[[Request], Awaitable[Response]]) -> Response:
        if _is_from_our_page(request):
            response = await go_on(request)
        else:
            response = JSONResponse({"detail": "Only tailmean's own page may use this."}, 403)
        response.headers.update(_HEADERS)
        return response

    @app.get("/")
    def page() -> HTMLResponse:
        return HTMLResponse(files(__package__).joinpath("label_page.html").read_bytes())

    @app.get("/state")
    def state() -> dict[str, Any]:
        return labelling.state()

    @app.get("/picture/{place}")
    def picture(place: int) -> Response:
        try:
            found = labelling.picture(place)
        except UnreadableImage as error:  # Its path could give the class away.
            raise HTTPException(422, f"This image cannot be shown: {error.cause}") from error
        if found is None:
            raise HTTPException(404, "That image was not asked for.")
        found.thumbnail((_LARGEST_SIDE, _LARGEST_SIDE))
        content = io.BytesIO()
        found.save(content, "PNG", compress_level=1)
        return Response(content.getvalue(), media_type="image/png")

    @app.post("/answer")
    def answer(reply: Reply) -> dict[str, Any]:
        return labelling.answer(reply.image, reply.label)

    @app.post("/undo")
    def undo(taken_back: Undo) -> dict[str, Any]:
        return labelling.undo(taken_back.image)

    @app.post("/finish")
    def stop() -> dict[str, Any]:
        finish()
        return labelling.state()

    @app.exception_handler(TailmeanError)
    async def refused(_: Request, error: TailmeanError) -> JSONResponse:
        return JSONResponse({"detail": str(error)}, 409 if isinstance(error, InputError) else 500)

    @app.exception_handler(OSError)
    async def not_written(_: Request, error: OSError) -> JSONResponse:
        return JSONResponse({"detail": f"The answer was not saved: {error.strerror}."}, 500)

    return app
