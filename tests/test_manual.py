import json
import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import tailmean

DOCS = Path(__file__).parents[1] / "docs"
SMALL = (
    "--preset small-cnn --image-size 16 --members 1 --steps 200 --batch-size 8 --set held_out=0 "
    "--set methods= --set augment=affine --set test_invariances=false"
)


def test_the_tutorial_runs_as_printed_on_small_settings(tmp_path):
    blocks = re.findall(r"```sh\n(.*?)```", (DOCS / "tutorial.md").read_text(), re.DOTALL)
    script, trainings = re.subn(r"(?m)^tailmean train .*", rf"\g<0> {SMALL}", "".join(blocks))
    assert trainings == 1
    with socket.create_server(("127.0.0.1", 0)) as free:
        script = script.replace("8000", str(free.getsockname()[1]))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    printed = tmp_path / "printed.txt"
    with printed.open("w") as out:
        shell = subprocess.Popen(
            ["bash", "-e", "-c", script],
            cwd=tmp_path,
            env=os.environ | {"PATH": path, "no_proxy": "127.0.0.1"},
            stdout=out,
            start_new_session=True,
        )
    try:
        assert shell.wait() == 0, printed.read_text()
    finally:
        with suppress(ProcessLookupError):  # After a failure, its server may still be running.
            os.killpg(shell.pid, signal.SIGKILL)
    (answer,) = json.loads(printed.read_text().splitlines()[-1])["predictions"]
    assert sorted(answer["probabilities"]) == list("0123456789")
    assert answer["probabilities"][answer["label"]] == max(answer["probabilities"].values())


def test_the_reference_has_every_public_name():
    listed = re.findall(r"(?m)^::: tailmean\.(\w+)$", (DOCS / "python.md").read_text())
    assert sorted(listed) == sorted(set(tailmean.__all__) - {"__version__"})
