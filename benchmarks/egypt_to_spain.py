"""The commands of docs/new-site.md, from a model of Egypt to a rule for Spain's patients.

    tailmean train ../shared/data/ultrasound --holdout uclm_spain --out OUT/egypt
    python benchmarks/egypt_to_spain.py OUT/egypt ../shared/data/ultrasound/uclm_spain OUT/spain

A random third of the patients is set apart as a second month. The data set's own folders answer the
page of `label`, and nothing else sees them. It prints what each command prints.
"""

import json
import os
import shlex
import shutil
import sys
import threading
from contextlib import suppress
from pathlib import Path

import numpy as np
from client import ask, form

import tailmean
from tailmean import _cli
from tailmean._api.label import start_labelling
from tailmean._dataset.listing.entries import Reading
from tailmean._model.model import runner_of
from tailmean._server.app import make_app
from tailmean._server.batcher import batching
from tailmean._server.listening import Server, listen
from tailmean._server.metrics import Metrics
from tailmean._site.pool import Aim

POSITIVE, SENSITIVITY, TO_LABEL = "malignant", 0.9, 40


def patient(path: Path) -> str:
    return path.name.partition("_")[0]


def divide(images: list[Path]) -> None:
    patients = np.random.default_rng(0).permutation(sorted(set(map(patient, images))))
    later = set(patients[: len(patients) // 3])
    for month, is_later in (("spain", False), ("march", True)):
        own = [path for path in images if (patient(path) in later) == is_later]
        ill = {patient(path) for path in own if path.parent.name == POSITIVE}
        print(
            f"{month}: {len(own)} images of {len(set(map(patient, own)))} patients, {len(ill)} ill"
        )
        Path(month).mkdir(exist_ok=True)
        for path in own:
            shutil.copy(path, month)


def command(line: str) -> None:
    print(f"\n$ tailmean {line}", flush=True)
    sys.argv = ["tailmean", *shlex.split(line)]
    with suppress(SystemExit):
        _cli.main()


def label(model: Path, month: str, out: str, truth: dict[bytes, str], *asked: object) -> None:
    print(f"\n$ tailmean label {model} {month} --out {out}: {asked}", flush=True)
    runner = runner_of(tailmean.load(model))
    labelling = start_labelling(runner, Path(month), Path(out), Reading(), *asked)
    said = None
    while True:
        state = labelling.state()
        if state.get("plan") != said:
            print(f"After {state['answered']} answers: {(said := state['plan'])}")
        if state["open"] is None:
            print(labelling.summary())
            return
        labelling.answer(state["open"], truth[labelling.picture(state["open"]).tobytes()])


def serve(model: Path, images: list[Path]) -> None:
    print(f"\n$ tailmean serve {model}, and the images of {patient(images[0])}", flush=True)
    runner = runner_of(tailmean.load(model))
    group = None, patient(images[0]).encode()
    body = form(group, *((path.name, path.read_bytes()) for path in images))
    with listen("127.0.0.1", 0) as listener, batching(runner) as batcher:
        app = make_app(runner, batcher, Metrics(runner.ensemble))
        server, port = Server(app), listener.getsockname()[1]
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            answer = ask(port, "/predict", body.replace(b'name="images"', b'name="group"', 1))[1]
            print(
                json.dumps({"flagged": answer["flagged"], "rule": ask(port, "/health")[1]["rule"]})
            )
        finally:
            server.should_exit = True
            thread.join()


def main(run: Path, site: Path, out: Path) -> None:
    images = sorted(site.glob("*/*.jpg"))
    truth = {tailmean.read_image(path).tobytes(): path.parent.name for path in images}
    out.mkdir(parents=True, exist_ok=True)
    os.chdir(out)
    divide(images)
    positive = runner_of(tailmean.load(run)).card.positive(POSITIVE)
    aim = Aim(per="group", positives=(positive,), sensitivity=SENSITIVITY)
    label(run, "spain", "spain.csv", truth, TO_LABEL, 0, aim)

    adapted, live = Path("models/spain"), Path("models/live")
    if not adapted.exists():
        command(f"adapt {shlex.quote(str(run))} spain.csv --positive {POSITIVE} --out {adapted}")
    model = shlex.quote(str(adapted if adapted.exists() else run))  # A worse one is not written.
    rule = f"--positive {POSITIVE} --sensitivity {SENSITIVITY} --per group"
    command(f"calibrate {model} spain.csv {rule} --out {live}")

    march = sorted(Path("march").iterdir())
    serve(live, [path for path in march if patient(path) == patient(march[0])])
    command(f"predict {live} march --out march.csv --per group")
    print(Path("march.csv").read_text())
    label(live, "march", "march-answered.csv", truth, 0, len(march), Aim(per="group"))
    command(f"evaluate {live} march-answered.csv")


if __name__ == "__main__":
    main(*(Path(each).resolve() for each in sys.argv[1:]))
