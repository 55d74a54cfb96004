"""The verb that shows the whole job."""

from tailmean._api.models import predict
from tailmean._api.runs import Run, train
from tailmean._core.arguments import PathLike, as_path
from tailmean._core.progress import say
from tailmean._dataset.demo import UNSEEN, write_demo_data
from tailmean._store.run import RunFolder


def demo(out: PathLike = "tailmean-demo", *, device: str | None = None) -> Run:
    """The whole job on built-in digits, with one rotation unseen. It downloads nothing."""
    out = as_path(out, "out")
    data, folder = out / "digits", out / "run"
    if not data.is_dir() or any(not p.name.startswith(("rotated_", ".")) for p in data.iterdir()):
        RunFolder(out).require_ours()
    write_demo_data(data)
    say(f"Handwritten digits in four rotations are in {data}. Training without {UNSEEN}.")
    run = train(
        data, folder, holdout=UNSEEN, device=device, preset="small-cnn", members=4, steps=200,
        batch_size=16, augment=("affine",), member_augment=("rotate", "blur", "noise", "erase"),
        methods=(), held_out=0,
    )  # fmt: skip
    predict(run, data / UNSEEN, out / "predictions.csv", device=device)
    return run
