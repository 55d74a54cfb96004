"""The routes of the page for labelling."""

import io
from collections.abc import Callable
from importlib.resources import files
from typing import Any

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse
from pydantic import BaseModel

from tailmean._core.errors import InputError, TailmeanError
from tailmean._dataset.pictures.images import UnreadableImage
from tailmean._site.labelling import Labelling

_LARGEST_SIDE = 6000
"""Above a mammogram's. A browser cannot hold the largest images that are read."""
_SMALL_SIDE = 256


class Reply(BaseModel):
    image: str
    label: str | list[str] | None
    """A class's name, or all those of several labels that the image has. None is "unsure"."""
    unknown: list[str] = []
    """Of several labels, those that are left open."""


class Undo(BaseModel):
    image: str


class NewClass(BaseModel):
    name: str


def make_label_app(labelling: Labelling, stop: Callable[[], None]) -> FastAPI:
    """`stop` stops the server."""
    app = FastAPI(openapi_url=None)

    @app.get("/")
    def page() -> HTMLResponse:
        return HTMLResponse(files(__package__).joinpath("label_page.html").read_bytes())

    @app.get("/state")
    def state() -> dict[str, Any]:
        return labelling.state()

    @app.get("/picture/{key}")
    def picture(key: str, small: bool = False) -> Response:
        try:
            found = labelling.picture(key)
        except UnreadableImage as error:  # Its path could give the class away.
            raise HTTPException(422, f"This image cannot be shown: {error.cause}") from error
        if found is None:
            raise HTTPException(404, "That image was not asked for.")
        side = _SMALL_SIDE if small else _LARGEST_SIDE
        found.thumbnail((side, side))
        content = io.BytesIO()
        found.save(content, "PNG", compress_level=1)
        return Response(content.getvalue(), media_type="image/png")

    @app.post("/answer")
    def answer(reply: Reply) -> dict[str, Any]:
        return labelling.answer(reply.image, reply.label, reply.unknown)

    @app.post("/class")
    def add_class(new: NewClass) -> dict[str, Any]:
        return labelling.add_class(new.name)

    @app.post("/undo")
    def undo(taken_back: Undo) -> dict[str, Any]:
        return labelling.undo(taken_back.image)

    @app.post("/finish")
    def finish() -> dict[str, Any]:
        labelling.finish()
        stop()
        return labelling.state()

    @app.exception_handler(TailmeanError)
    async def refused(_: Request, error: TailmeanError) -> JSONResponse:
        return JSONResponse({"detail": str(error)}, 409 if isinstance(error, InputError) else 500)

    @app.exception_handler(OSError)
    async def not_written(_: Request, error: OSError) -> JSONResponse:
        return JSONResponse({"detail": f"The answer was not saved: {error.strerror}."}, 500)

    return app
