"""What a server counts for Prometheus. No label takes a value that a client has chosen."""

import math
import time
from collections.abc import Mapping, Sequence
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Enum, Gauge, Histogram, Info
from prometheus_client.exposition import choose_encoder
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tailmean._model.ensemble import Ensemble
from tailmean._model.flagging import is_flagged
from tailmean._model.runner import Answer
from tailmean._site.watching import STATES, state_of

_ANSWERING = ("/predict", "/page/answer")
_ROUTES = (*_ANSWERING, "/health", "/metrics")
_SECONDS = (0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class Metrics:
    """In a registry of its own, since a process may hold several servers, and metrics of others."""

    def __init__(self, ensemble: Ensemble) -> None:
        self._card = card = ensemble.card
        self._registry = CollectorRegistry()
        own: dict[str, Any] = {"namespace": "tailmean", "registry": self._registry}
        self._images = Counter("images", "Images that were answered, or unreadable.", **own)
        self._answers = Counter("answers", "Answers with that label.", ["label"], **own)
        self._review = Counter("to_review", "Images that were marked for review.", **own)
        self._flagged = Counter("to_person", "Those, and those with a label to find.", **own)
        self._unfamiliar = Counter("unfamiliar", "Images unlike any training image.", **own)
        self._unreadable = Counter("unreadable", "Uploads that were no readable image.", **own)
        self._requests = Counter("requests", "HTTP responses.", ["route", "status"], **own)
        self._errors = Counter("errors", "HTTP responses with a status from 400 on.", **own)
        self._seconds = Histogram(
            "request_duration_seconds",
            "From the start of an upload to its answer.",
            buckets=_SECONDS,
            **own,
        )
        self._drift = Enum("drift", "The verdict on the latest images.", states=STATES, **own)
        self._p_value = Gauge("drift_p_value", "Of that verdict, or NaN without one.", **own)
        rule = card.promise.stated() if card.promise else {}
        stated = {
            f"rule_{key}": ",".join(value) if isinstance(value, list) else str(value)
            for key, value in rule.items()
            if value is not None and not isinstance(value, Mapping)
        }
        about = {"fingerprint": ensemble.fingerprint, "task": card.task, **stated}
        Info("model", "The model and its promise.", **own).info(about)
        for name in card.classes:
            self._answers.labels(name)

    def add(self, answers: Sequence[Answer | None]) -> None:
        """None is an image that could not be read, which goes to review."""
        self._images.inc(len(answers))
        for answer in answers:
            if answer is None:
                for counter in (self._unreadable, self._review, self._flagged):
                    counter.inc()
                continue
            decision = answer.decision
            for name in decision.labels:
                self._answers.labels(name).inc()
            self._review.inc(decision.review)
            self._flagged.inc(is_flagged(decision, self._card))
            self._unfamiliar.inc(bool(decision.unfamiliar))

    def response(self, verdict: Mapping[str, Any], accept: str) -> Response:
        self._drift.state(state_of(verdict))
        self._p_value.set(verdict["drift"]["p_value"] if verdict["drift"] else math.nan)
        encode, media_type = choose_encoder(accept)
        return Response(encode(self._registry), media_type=media_type)

    def around(self, app: ASGIApp) -> ASGIApp:
        """Counts every response, so it belongs outside of whatever may refuse a request."""

        async def counting(scope: Scope, receive: Receive, send: Send) -> None:
            start = time.perf_counter()

            async def send_and_count(message: Message) -> None:
                if message["type"] == "http.response.start":
                    self._count(scope["path"], message["status"], time.perf_counter() - start)
                await send(message)

            await app(scope, receive, send_and_count)

        return counting

    def _count(self, path: str, status: int, seconds: float) -> None:
        self._requests.labels(path if path in _ROUTES else "other", status).inc()
        self._errors.inc(status >= 400)
        if path in _ANSWERING and status == 200:
            self._seconds.observe(seconds)
