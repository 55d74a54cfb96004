"""A request's images, which stay in memory: they may show patients."""

from typing import Any, NamedTuple

from fastapi import HTTPException, Request
from starlette.formparsers import MultiPartException, MultiPartParser

from tailmean._server import limits

_MULTIPART = "multipart/form-data"
_ADVICE = "Upload files named images, as in: curl -F images=@photo.jpg. No path or URL is read."
_FILES = {"type": "array", "items": {"type": "string", "format": "binary"}}
_GROUP = {"type": "string", "description": "The patient or object that all these images are of."}
_FIELDS = {"images": _FILES, "group": _GROUP}
_FORM = {"type": "object", "required": ["images"], "properties": _FIELDS}
REQUEST_BODY: dict[str, Any] = {"required": True, "content": {_MULTIPART: {"schema": _FORM}}}
"""What `read_uploads` takes, in OpenAPI's words."""


class Upload(NamedTuple):
    name: str
    content: bytes
    """Not the parser's file, which moves to the disk when a decoder asks for its descriptor."""
    group: str
    """Its patient or object, if the request names one."""


async def read_uploads(request: Request) -> list[Upload]:
    if not request.headers.get("content-type", "").lower().startswith(_MULTIPART):
        raise HTTPException(422, _ADVICE)
    parser = MultiPartParser(request.headers, request.stream())
    parser.spool_max_size = limits.MAX_BYTES  # A larger file would go to the disk.
    try:
        form = await parser.parse()
    except MultiPartException as error:
        raise HTTPException(400, f"{error.message} {_ADVICE}") from error
    for field in form:
        if field not in _FIELDS:
            raise HTTPException(422, f"There is no field '{field}'. {_ADVICE}")
    group, *others = form.getlist("group") or [""]
    if others or not isinstance(group, str):
        raise HTTPException(422, "'group' is one text, for all of a request's images.")
    uploads = []
    for file in form.getlist("images"):
        if isinstance(file, str):
            raise HTTPException(422, _ADVICE)
        uploads.append(Upload(file.filename or "", await file.read(), group.strip()))
        await file.close()
    if not uploads:
        raise HTTPException(422, _ADVICE)
    if len(uploads) > limits.MAX_IMAGES:
        raise HTTPException(413, f"A request holds at most {limits.MAX_IMAGES} images.")
    return uploads
