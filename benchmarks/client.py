"""A client for `tailmean serve` on this machine."""

import http.client
import json
from collections.abc import Iterable
from typing import Any

_BOUNDARY = "b0undary-of-the-client"
MULTIPART = {"Content-Type": f"multipart/form-data; boundary={_BOUNDARY}"}


def form(*uploads: tuple[str | None, bytes]) -> bytes:
    """An upload without a file name is a text field."""
    parts = [
        f'--{_BOUNDARY}\r\nContent-Disposition: form-data; name="images"'.encode()
        + (b"" if name is None else f'; filename="{name}"'.encode())
        + b"\r\n\r\n%b\r\n" % content
        for name, content in uploads
    ]
    return b"".join([*parts, f"--{_BOUNDARY}--\r\n".encode()])


def ask(
    port: int, path: str, body: bytes | Iterable[bytes] | None = None, **headers: str
) -> tuple[int, Any]:
    """The status, and the JSON."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=120)
    try:
        connection.request("GET" if body is None else "POST", path, body, MULTIPART | headers)
        response = connection.getresponse()
        return response.status, json.load(response)
    finally:
        connection.close()
