import hashlib
import io
import socket
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tailmean._download import fetch


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, name = self.server, self.path[1:]
        server.requests.append((name, self.headers["Range"]))
        if name not in server.files:
            return self.send_error(404)
        data = server.files[name]
        start = int(self.headers["Range"][6:-1]) if self.headers["Range"] and server.ranges else 0
        if start and start >= len(data):
            return self.send_error(416)
        self.send_response(206 if start else 200)
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(data) - 1}/{len(data)}")
        self.send_header("Content-Type", server.content_type)
        self.send_header("Content-Length", str(len(data) - start))
        self.end_headers()
        self.wfile.write(data[start:][: server.hang_up_after])

    def log_message(self, *args):
        pass


class Server(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/"
        self.files, self.requests = {}, []
        self.ranges, self.hang_up_after = True, None
        self.content_type = "application/octet-stream"

    def offer(self, name, data):
        self.files[name] = data
        return fetch.RemoteFile(self.url + name, len(data), hashlib.sha256(data).hexdigest())


@pytest.fixture(autouse=True)
def server(monkeypatch):
    """A loopback server, and the only place that these tests can connect to."""
    connect = socket.create_connection
    with Server() as server:

        def guarded(address, *args, **kwargs):
            assert address == server.server_address, f"a test tried to reach {address}"
            return connect(address, *args, **kwargs)

        monkeypatch.setattr(socket, "create_connection", guarded)
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.setattr(fetch, "RETRY_SECONDS", ())
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()


@pytest.fixture
def pack():
    def pack(kind, files):
        buffer = io.BytesIO()
        if kind == "zip":
            with zipfile.ZipFile(buffer, "w") as archive:
                for name, data in files.items():
                    archive.writestr(name, data)
        else:
            with tarfile.open(fileobj=buffer, mode="w:gz", compresslevel=1) as archive:
                for name, data in files.items():
                    entry = tarfile.TarInfo(name)
                    entry.size = len(data)
                    archive.addfile(entry, io.BytesIO(data))
        return buffer.getvalue()

    return pack
