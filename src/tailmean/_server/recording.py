"""The log of a server's answers. No answer is sent before it is there."""

import hashlib
import hmac
import secrets
from collections.abc import Sequence
from datetime import UTC, datetime

from fastapi import HTTPException

from tailmean._core.progress import warn
from tailmean._model.baseline import measures_of
from tailmean._model.ensemble import Ensemble
from tailmean._model.flagging import is_flagged
from tailmean._model.runner import Answer
from tailmean._server.uploads import Upload
from tailmean._site.record import VERSION, About, Line, as_measures
from tailmean._store.log import Appender

_LONGEST_GROUP = 200


class Recorder:
    def __init__(self, ensemble: Ensemble, log: Appender) -> None:
        self.is_failing = False
        """Whether the last answers could not be written."""
        self._ensemble, self._fingerprint, self._log = ensemble, ensemble.fingerprint, log
        self._about = About.of(ensemble)
        # It is never stored, so nobody can find a patient's id in the log by trying.
        self._key = secrets.token_bytes(32)

    def add(self, uploads: Sequence[Upload], answers: Sequence[Answer | None]) -> None:
        """One request's. An upload without an answer could not be read."""
        time = datetime.now(UTC)
        lines = [self._line(time, *each) for each in zip(uploads, answers, strict=True)]

        def encoded(is_first: bool) -> bytes:
            lines[0].about = self._about if is_first else None
            return b"".join(line.encoded() for line in lines)

        try:
            self._log.append(encoded)
        except OSError as error:
            if not self.is_failing:
                warn(f"Cannot append to {self._log.file}: {error.strerror}. No answer is sent.")
            self.is_failing = True
            raise HTTPException(
                503, f"The server cannot log its answers ({error.strerror}), so it sends none."
            ) from error
        self.is_failing = False

    def _line(self, time: datetime, upload: Upload, answer: Answer | None) -> Line:
        line = Line(
            tailmean_log=VERSION,
            time=time,
            model=self._fingerprint,
            label=None,
            review=True,
            flagged=True,
            group=upload.group[:_LONGEST_GROUP].encode(errors="replace").decode() or None,
            picture_digest=f"#{hashlib.sha256(upload.content).hexdigest()[:12]}",
        )
        if answer is None:
            return line
        decision = answer.decision
        line.label, line.review = self._ensemble.task.as_answer(decision.labels), decision.review
        line.confidence, line.unfamiliar = round(decision.confidence, 6), decision.unfamiliar
        line.probabilities = {name: round(p, 6) for name, p in decision.probabilities.items()}
        line.flagged = is_flagged(decision, self._ensemble.card)
        line.measures = as_measures(measures_of(self._ensemble.card, answer))
        if patient := answer.picture.group:
            line.patient = hmac.digest(self._key, patient.encode(errors="replace"), "sha256").hex()[
                :16
            ]
        return line
