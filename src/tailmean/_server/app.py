"""The routes. They take uploads only, and never open a path or an address."""

import io
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import asdict
from functools import partial
from importlib.resources import files
from typing import Annotated, Any

from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse
from pydantic import BaseModel, Field

from tailmean._core.errors import TailmeanError
from tailmean._dataset.pictures.images import UnreadableImage, decode_file
from tailmean._model.card import Card
from tailmean._model.flagging import is_flagged
from tailmean._model.runner import Answer, Runner
from tailmean._server.batcher import Batcher
from tailmean._server.evidence import Evidence, Recent, judged
from tailmean._server.metrics import Metrics
from tailmean._server.recording import Recorder
from tailmean._server.uploads import REQUEST_BODY, Upload, read_uploads
from tailmean._site.watching import sentences
from tailmean._task.task import Task

_PREVIEW = 128
_MOST_JUDGED = 1000
"""Of a larger batch, the page sends a sample."""
Started = Future[Answer] | UnreadableImage


class Prediction(BaseModel):
    """A row of the predictions file. `path` is the upload's file name."""

    path: str
    label: str | list[str] | None = None
    """A list from a model of several labels."""
    confidence: float | None = None
    agreement: float | None = None
    error: str | None = None
    novelty: float | None = None
    unfamiliar: bool | None = None
    review: bool = True
    probabilities: dict[str, float] | None = None


class Predictions(BaseModel):
    predictions: list[Prediction]


class GroupPredictions(Predictions):
    """For a request that names a group."""

    flagged: bool | None
    """Whether any image gets a label that the model's rule is to find, or goes to review. It is
    null if none goes to review, and the model has no such rule."""


class Batch(BaseModel):
    """The images that were dropped on the page together, and the model that answered them."""

    model: str
    images: Annotated[list[Evidence], Field(max_length=_MOST_JUDGED)]


def _prediction(task: Task, name: str, started: Started) -> Prediction:
    if isinstance(started, UnreadableImage):
        return Prediction(path=name, error=str(started))
    decision = started.result().decision
    return Prediction(
        path=name,
        label=task.as_answer(decision.labels),
        confidence=decision.confidence,
        agreement=decision.agreement,
        novelty=decision.novelty,
        unfamiliar=decision.unfamiliar,
        review=decision.review,
        probabilities=decision.probabilities,
    )


def _flagged(card: Card, started: Sequence[Started]) -> bool | None:
    for each in started:
        if isinstance(each, UnreadableImage) or is_flagged(each.result().decision, card):
            return True
    return False if card.promised else None


async def _refuse_parameters(request: Request) -> None:
    """A client that sends one expects it to change the answer."""
    if request.query_params:
        names = ", ".join(f"'{name}'" for name in request.query_params)
        raise HTTPException(422, f"{request.url.path} takes no parameters. Leave out {names}.")


def make_app(
    runner: Runner, batcher: Batcher, metrics: Metrics, recorder: Recorder | None = None
) -> FastAPI:
    # FastAPI's own pages for the description load their scripts from another host.
    app = FastAPI(title="tailmean", version="1", docs_url=None, redoc_url=None)
    promise = runner.card.promise
    about: dict[str, Any] = {
        "classes": runner.card.classes,
        "model": runner.ensemble.fingerprint,
        "audit": asdict(runner.card)["audit"],
        "rule": promise and promise.stated(),
        "provisional": runner.card.history.provisional,
    }
    card, task, recent = runner.card, runner.ensemble.task, Recent()
    if card.per_label:
        about["thresholds"] = dict(zip(card.classes, card.per_label.thresholds, strict=True))
    strict = [Depends(_refuse_parameters)]
    refusals: dict[int | str, Any] = {
        408: {"description": "The upload stalled"},
        413: {"description": "Too many bytes or images"},
        422: {"description": "No file named images, or an unknown field or parameter"},
        503: {"description": "Too many requests are waiting, or the log cannot be written"},
    }

    def start(upload: Upload) -> Started:
        opener = partial(decode_file, io.BytesIO(upload.content), upload.name, None)
        try:
            return batcher.submit(runner.prepare(opener))
        except UnreadableImage as error:
            return error

    def note(uploads: list[Upload], started: Sequence[Started]) -> list[Evidence]:
        """Log and count a request's answers, which are not sent if the log refuses them."""
        answers = [each.result() if isinstance(each, Future) else None for each in started]
        if recorder:
            recorder.add(uploads, answers)
        metrics.add(answers)
        evidence = [Evidence.of(card, answer, uploads[0].group) for answer in answers if answer]
        recent.add(evidence)
        return evidence

    @app.post(
        "/predict",
        responses=refusals,
        dependencies=strict,
        openapi_extra={"requestBody": REQUEST_BODY},
    )
    def predict(
        uploads: Annotated[list[Upload], Depends(read_uploads)],
    ) -> GroupPredictions | Predictions:
        """One prediction for each file, in order. A damaged image gets its own `error`."""
        started = [start(upload) for upload in uploads]
        note(uploads, started)
        predictions = [_prediction(task, u.name, s) for u, s in zip(uploads, started, strict=True)]
        if not uploads[0].group:
            return Predictions(predictions=predictions)
        return GroupPredictions(predictions=predictions, flagged=_flagged(card, started))

    @app.get("/health", dependencies=strict)
    def health() -> dict[str, Any]:
        """The classes, the fingerprint, the audit, the rule and a verdict on the latest images."""
        found = judged(runner.ensemble, recent.images())
        del found["last_audit"]  # It is `audit` here.
        status = "cannot log" if recorder and recorder.is_failing else "ok"
        return {"status": status} | about | found

    @app.get("/metrics", dependencies=strict, include_in_schema=False)
    def prometheus(request: Request) -> Response:
        found = judged(runner.ensemble, recent.images())
        return metrics.response(found, request.headers.get("accept", ""))

    @app.post("/page/answer", dependencies=strict, include_in_schema=False)
    def answer(uploads: Annotated[list[Upload], Depends(read_uploads)]) -> dict[str, Any]:
        """One image's prediction, with the model that made it, and its part in a verdict."""
        started = start(uploads[0])
        evidence = next(iter(note(uploads[:1], [started])), None)
        unused = {"path"} if task.several else {"path", "probabilities"}
        found = _prediction(task, uploads[0].name, started).model_dump(exclude=unused)
        return {"found": found, "model": about["model"], "evidence": evidence}

    @app.post("/page/verdict", dependencies=strict, include_in_schema=False)
    def verdict(batch: Batch) -> dict[str, Any]:
        """The tab holds the evidence, so neither another client nor a restart changes this."""
        if batch.model != about["model"]:
            raise HTTPException(409, "The server has another model now.")
        found = judged(runner.ensemble, batch.images)
        return found | {"sentences": sentences(found)}

    @app.post("/preview", dependencies=strict, include_in_schema=False)
    def preview(uploads: Annotated[list[Upload], Depends(read_uploads)]) -> Response:
        """For the page: a browser cannot show TIFF or DICOM."""
        name, content, _ = uploads[0]
        try:
            picture = decode_file(io.BytesIO(content), name, _PREVIEW, runner.card.scale)
        except UnreadableImage as error:
            raise HTTPException(422, str(error)) from error
        picture.thumbnail((_PREVIEW, _PREVIEW))
        small = io.BytesIO()
        picture.save(small, "JPEG")
        return Response(small.getvalue(), media_type="image/jpeg")

    @app.get("/", include_in_schema=False)
    async def page() -> HTMLResponse:
        return HTMLResponse(files(__package__).joinpath("page.html").read_bytes())

    @app.exception_handler(TailmeanError)
    async def failed(_: Request, error: TailmeanError) -> JSONResponse:
        return JSONResponse({"detail": str(error)}, 500)

    return app
