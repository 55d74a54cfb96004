import pytest
from client import ask
from fastapi import FastAPI
from serving_here import running, serving

import tailmean
from tailmean import InputError
from tailmean._server.listening import Server, listen

PROXIED = "model.example.org"


@pytest.mark.parametrize(
    ("names", "headers", "status"),
    [
        ((), {}, 200),
        ((), {"Host": "LOCALHOST:9", "Origin": "http://LOCALHOST:9"}, 200),
        ((), {"Host": "[::1]:9"}, 200),
        ((), {"Host": PROXIED}, 403),
        ((), {"Host": PROXIED, "X-Forwarded-Host": "localhost"}, 403),
        ((), {"Host": "["}, 403),
        ((), {"Origin": "http://elsewhere.example"}, 403),
        ((), {"Origin": "null"}, 403),
        ((), {"Origin": "http://127.0.0.1:9", "Sec-Fetch-Site": "same-site"}, 403),
        # A proxy that rewrites the host, and one that keeps it.
        ((), {"Origin": f"https://{PROXIED}", "Sec-Fetch-Site": "same-origin"}, 200),
        ([PROXIED], {"Origin": f"http://{PROXIED}"}, 200),
        ([PROXIED], {"Host": PROXIED, "Origin": f"https://{PROXIED}"}, 200),
        ([PROXIED], {"Host": "elsewhere.example"}, 403),
        (None, {"Host": "lab-pc:8000", "Origin": "http://lab-pc:8000"}, 200),
        (None, {"Host": "lab-pc:8000", "Origin": "http://elsewhere.example"}, 403),
    ],
)
def test_only_programs_and_the_own_page_are_answered(names, headers, status):
    app = FastAPI()
    app.post("/predict")(lambda: {})
    with serving(app, names=names) as port:
        assert ask(port, "/predict", b"", **headers)[0] == status


def test_the_models_server_is_guarded(cnn_run):
    with running(tailmean.load(cnn_run)) as port:
        status, answer = ask(port, "/health", Host=PROXIED)
    assert (status, "--allow-host" in answer["detail"]) == (403, True)


def test_the_command_passes_on_the_names_that_it_goes_by(cnn_run, cli, monkeypatch):
    class OnTheNetwork:
        def __enter__(self):
            return self

        def __exit__(self, *_):
            pass

        def getsockname(self):
            return "0.0.0.0", 8000

    given = []
    monkeypatch.setattr(Server, "__init__", lambda self, app, names, _: given.append(names))
    monkeypatch.setattr(Server, "run", lambda *_: None)
    cli("serve", cnn_run.path, "--port", "0")
    cli("serve", cnn_run.path, "--port", "0", "--allow-host", f"https://{PROXIED.upper()}/")
    monkeypatch.setattr(f"{listen.__module__}.listen", lambda *_: OnTheNetwork())
    cli("serve", cnn_run.path, "--host", "0.0.0.0")
    assert given == [set(), {PROXIED}, None]
    with pytest.raises(InputError, match="takes one name"):
        tailmean.serve(cnn_run, allow_host="*")
