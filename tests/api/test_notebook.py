"""In a real kernel, which talks over files of the test's own folder."""

from pathlib import Path

import nbformat
import pytest
from jupyter_client import AsyncKernelManager
from nbclient import NotebookClient
from toy import QUICK

EXAMPLE = Path(__file__).parents[2] / "examples" / "new_site.ipynb"

INTERRUPTED = """
import os, signal
from tailmean._store.job import JobFolder

commit = JobFolder.commit
def interrupt(self, *arguments, **more):
    commit(self, *arguments, **more)
    JobFolder.commit = commit
    os.kill(os.getpid(), signal.SIGINT)
JobFolder.commit = interrupt
data = frame.rename(columns={{"site": "domain"}}).iloc[:150]
quick = {settings!r}
tailmean.train(data, folder / "stopped", holdout="new", **quick)
"""
RESUMED = """
assert list((folder / "stopped").rglob("resume-*"))
run = tailmean.train(data, folder / "stopped", holdout="new", **quick)
assert run.summary == tailmean.train(data, folder / "whole", holdout="new", **quick).summary
run
"""


@pytest.fixture(scope="module")
def cells(tmp_path_factory):
    """The example on small settings, and then an interrupted run."""
    notebook, folder = nbformat.read(EXAMPLE, 4), tmp_path_factory.mktemp("kernel")
    for cell in notebook.cells:
        if "settings" in cell.metadata.get("tags", ()):
            cell.source += (
                '\nsettings |= {"members": 1, "steps": 100, "batch_size": 16, "device": "cpu"}'
            )
    stop = nbformat.v4.new_code_cell(INTERRUPTED.format(settings=QUICK))
    stop.metadata["tags"] = ["raises-exception"]
    notebook.cells += [stop, nbformat.v4.new_code_cell(RESUMED)]
    with pytest.MonkeyPatch.context() as patch:
        for name in ("TMPDIR", "IPYTHONDIR", "JUPYTER_RUNTIME_DIR"):
            patch.setenv(name, str(folder))
        kernel = AsyncKernelManager(transport="ipc", ip=str(folder / "k"))
        NotebookClient(notebook, km=kernel, timeout=600).execute(cleanup_kc=True)
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def shown(cell, kind):
    return [output.data[kind] for output in cell.outputs if kind in output.get("data", {})]


def test_the_example_is_stored_without_outputs():
    assert not any(cell.get("outputs") for cell in nbformat.read(EXAMPLE, 4).cells)


def test_the_example_draws_its_plots_and_keeps_its_promise(cells):
    assert sum(len(shown(cell, "image/png")) for cell in cells) == 4
    rows = [line.split() for line in shown(cells[-3], "text/plain")[0].splitlines()]
    (without_review,) = [row for row in rows if row[0] == "False"]
    assert float(without_review[-1]) >= 0.85


def test_progress_is_one_bar_that_updates(cells):
    (fit,) = [cell for cell in cells if "classifier.fit(" in cell.source]
    (bar,) = [html for html in shown(fit, "text/html") if "<progress" in html]
    assert "100%" in bar


def test_an_interrupt_leaves_a_run_that_resumes_and_shows_its_table(cells):
    stopped, resumed = cells[-2:]
    assert stopped.outputs[-1].ename == "KeyboardInterrupt"
    assert "(eoa), saved</td>" in shown(resumed, "text/html")[-1]
