"""What Ray adds to one job of about two minutes: python benchmarks/ray_overhead.py

The same command runs here and on a local cluster. Each job records its own seconds, so the
overhead is the rest of the command's time, on the cluster less here. That keeps the machine's
varying speed during the job out of the figure.
"""

import json
import sys
import tempfile
from pathlib import Path

import local_cluster
from measure import tailmean
from synthetic import write_data

JOB_SECONDS = 120


def around_the_job(folder: Path, name: str, steps: int, *more: str) -> tuple[float, float]:
    """The job's seconds, and the command's other seconds."""
    words = ["--preset", "small-cnn", "--members", 1, "--steps", steps, "--set", "methods=", *more]
    used = tailmean(
        "train", folder / "data", "--out", folder / name, *words, cache=folder / "cache"
    )
    (state,) = (folder / name).glob("jobs/*/*/state.json")
    job = json.loads(state.read_text())["facts"]["seconds"]
    return job, used.seconds - job


def main() -> None:
    with tempfile.TemporaryDirectory() as name, local_cluster.start() as cluster:
        folder = Path(name)
        write_data(folder / "data", 400, 1, 4, 32)
        cluster.add_node(num_cpus=2)
        short, _ = around_the_job(folder, "first", 200)
        _, here = around_the_job(folder, "here", 200)
        steps = round(200 * JOB_SECONDS / short * 1.4)  # A short job is slower per step.
        job, there = around_the_job(
            folder, "there", steps, "--ray", cluster.address, "--set", "ray_cpus=2"
        )

        # Further jobs reuse the worker: eight tiny ones show what each adds.
        words = ["--preset", "small-cnn", "--members", 8, "--steps", 4, "--set", "methods="]
        tailmean(
            "train",
            folder / "data",
            "--out",
            folder / "many",
            *words,
            "--ray",
            cluster.address,
            "--set",
            "ray_cpus=2",
            cache=folder / "cache",
        )
        ends = sorted(
            (p.stat().st_mtime, json.loads(p.read_text())["facts"]["seconds"])
            for p in folder.glob("many/jobs/*/*/state.json")
        )
        further = (ends[-1][0] - ends[0][0] - sum(seconds for _, seconds in ends[1:])) / 7
    print(
        json.dumps(
            {
                "job_seconds": job,
                "first_job_overhead": there - here,
                "further_job_overhead": further,
            }
        )
    )


if __name__ == "__main__":
    if "--inside" in sys.argv:
        main()
    else:
        print(local_cluster.isolated(__file__, "--inside"), end="")
