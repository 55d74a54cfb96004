"""tailmean's servers in a thread of the test's own process, on a free port of the loopback."""

import threading
from contextlib import contextmanager

from tailmean._model.model import runner_of
from tailmean._server.app import make_app
from tailmean._server.batcher import batching
from tailmean._server.listening import Server, listen
from tailmean._server.metrics import Metrics
from tailmean._server.recording import Recorder
from tailmean._store.log import Appender


@contextmanager
def serving(app, port=0, names=(), around=lambda app: app):
    with listen("127.0.0.1", port) as listener:
        server = Server(app, names, around)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield listener.getsockname()[1]
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def running(model, change=lambda app: None, port=0, log=None):
    runner = runner_of(model)
    metrics, recorder = Metrics(runner.ensemble), log and Recorder(runner.ensemble, Appender(log))
    with batching(runner) as batcher:
        app = make_app(runner, batcher, metrics, recorder)
        change(app)
        with serving(app, port, around=metrics.around) as port:
            yield port
