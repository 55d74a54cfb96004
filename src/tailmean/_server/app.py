"""The routes. They take uploads only, and never open a path or an address."""

import io
from concurrent.futures import Future
from importlib.resources import files
from typing import Annotated, Any

from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.responses import HTMLResponse, JSONResponse
from pydantic import BaseModel

from tailmean._core.errors import TailmeanError
from tailmean._dataset.pictures.images import UnreadableImage, decode_file
from tailmean._model.ensemble import Outputs
from tailmean._model.model import Model
from tailmean._server.batcher import Batcher
from tailmean._server.uploads import REQUEST_BODY, Upload, read_uploads


class Prediction(BaseModel):
    """A row of the predictions file. `path` is the upload's file name."""

    path: str
    label: str | None = None
    confidence: float | None = None
    agreement: float | None = None
    error: str | None = None
    novelty: float | None = None
    unfamiliar: bool | None = None
    review: bool = True


class Predictions(BaseModel):
    predictions: list[Prediction]


def _prediction(model: Model, name: str, outputs: Outputs) -> Prediction:
    card, (confidence, label) = model._card, outputs.logits.softmax(0).max(0)
    novelty = float(outputs.novelty)
    unfamiliar = novelty > card.familiar.limit if card.familiar else None
    return Prediction(
        path=name,
        label=card.classes[int(label)],
        confidence=float(confidence),
        agreement=float(outputs.agreement),
        novelty=novelty if card.familiar else None,
        unfamiliar=unfamiliar,
        review=bool(unfamiliar or confidence < card.threshold),
    )


async def _refuse_parameters(request: Request) -> None:
    """A client that sends one expects it to change the answer."""
    if request.query_params:
        names = ", ".join(f"'{name}'" for name in request.query_params)
        raise HTTPException(422, f"{request.url.path} takes no parameters. Leave out {names}.")


def make_app(model: Model, batcher: Batcher) -> FastAPI:
    # FastAPI's own pages for the description load their scripts from another host.
    app = FastAPI(title="tailmean", version="1", docs_url=None, redoc_url=None)
    about = {"status": "ok", "classes": model.classes, "model": model._ensemble.fingerprint}
    strict = [Depends(_refuse_parameters)]
    refusals: dict[int | str, Any] = {
        408: {"description": "The upload stalled"},
        413: {"description": "Too many bytes or images"},
        422: {"description": "No file named images, or an unknown field or parameter"},
        503: {"description": "Too many requests are waiting"},
    }

    def started(upload: Upload) -> Future[Outputs] | str:
        try:
            return batcher.submit(
                model._resize(decode_file(io.BytesIO(upload.content), upload.name, None))
            )
        except UnreadableImage as error:
            return str(error)

    @app.post(
        "/predict",
        responses=refusals,
        dependencies=strict,
        openapi_extra={"requestBody": REQUEST_BODY},
    )
    def predict(uploads: Annotated[list[Upload], Depends(read_uploads)]) -> Predictions:
        """One prediction for each file, in order. A damaged image gets its own `error`."""
        answers = [(upload.name, started(upload)) for upload in uploads]
        return Predictions(
            predictions=[
                Prediction(path=name, error=answer)
                if isinstance(answer, str)
                else _prediction(model, name, answer.result())
                for name, answer in answers
            ]
        )

    @app.get("/health", dependencies=strict)
    async def health() -> dict[str, Any]:
        """The classes, and the model's fingerprint."""
        return about

    @app.get("/", include_in_schema=False)
    async def page() -> HTMLResponse:
        return HTMLResponse(files(__package__).joinpath("page.html").read_bytes())

    @app.exception_handler(TailmeanError)
    async def failed(_: Request, error: TailmeanError) -> JSONResponse:
        return JSONResponse({"detail": str(error)}, 500)

    return app
