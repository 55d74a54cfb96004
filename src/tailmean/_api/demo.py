"""The verb that shows the whole job."""

from typing import Any

from tailmean._api.predict import predict
from tailmean._api.run import Run
from tailmean._api.train import train
from tailmean._core.arguments import PathLike, as_path
from tailmean._core.progress import say
from tailmean._dataset.demo import FONTS, UNSEEN, write_demo_data
from tailmean._store.run import RunFolder

SETTINGS: dict[str, Any] = {
    "preset": "small-cnn",
    "image_size": 16,
    "members": 6,
    "steps": 300,
    "checkpoints": 20,
    "average_start": 60,
    "batch_size": 4,
    "lr": 1e-2,
    "label_smoothing": 0.0,
    "augment": ("affine",),
    "member_augment": ("none", "soften", "noise"),
    "test_invariances": False,
    "methods": (),
    "held_out": 0,
}


def demo(out: PathLike = "tailmean-demo", *, device: str | None = None) -> Run:
    """Do the whole job on built-in digits, from print to handwriting. It downloads nothing.

    Parameters
    ----------
    out : path, default "tailmean-demo"
        The folder for the digits, the run and the predictions.
    device : str, optional
        As for `train`.

    Returns
    -------
    Run
        Its results are those on the handwritten digits, which it never saw.

    Examples
    --------
    >>> run = tailmean.demo()
    >>> {row["method"]: row["accuracy"] for row in run.results}
    """
    out = as_path(out, "out")
    data, ours = out / "digits", (*FONTS, UNSEEN, ".")
    if not data.is_dir() or any(not p.name.startswith(ours) for p in data.iterdir()):
        RunFolder(out).require_ours()
    write_demo_data(data)
    say(f"Training on digits in three kinds of print, to read handwritten ones. All are in {data}.")
    run = train(data, out / "run", holdout=UNSEEN, device=device, **SETTINGS)
    predict(run, data / UNSEEN, out / "predictions.csv", device=device)
    return run
