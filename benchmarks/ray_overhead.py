"""What Ray adds to jobs of about two minutes: python benchmarks/ray_overhead.py

The same command runs here and on a local cluster. Each job records its own seconds, so the
overhead comes from the time around the jobs. That keeps the machine's varying speed during them
out of the figures.
"""

import json
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import local_cluster
from measure import tailmean
from synthetic import write_data

JOB_SECONDS = 120


@dataclass(frozen=True)
class Timeline:
    job: float
    """The mean of the jobs' own seconds."""
    before: float
    """From the run's start to the first job's."""
    between: float
    """From one job's end to the next one's start."""
    outside: float
    """The whole command less its jobs."""


def train(folder: Path, name: str, members: int, steps: int, *more: str) -> Timeline:
    run = folder / name
    words = ["--preset=small-cnn", f"--members={members}", f"--steps={steps}", "--set=methods="]
    used = tailmean("train", folder / "data", "--out", run, *words, *more, cache=folder / "cache")
    ends = {
        file.stat().st_mtime: json.loads(file.read_text())["facts"]["seconds"]
        for file in run.glob("jobs/*/*member*/state.json")
    }
    start, busy = min(ends) - ends[min(ends)], sum(ends.values())
    return Timeline(
        job=busy / members,
        before=start - (run / "run.json").stat().st_mtime,
        between=(max(ends) - start - busy) / (members - 1),
        outside=used.seconds - busy,
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as name, local_cluster.start() as cluster:
        folder = Path(name)
        write_data(folder / "data", 400, 1, 4, 32)
        cluster.add_node(num_cpus=2)
        train(folder, "fills-the-cache", 2, 1)
        here = train(folder, "here", 2, 300)
        steps = round(300 * JOB_SECONDS / here.job * 1.2)  # A short job is slower per step.
        there = train(folder, "there", 2, steps, "--ray", cluster.address, "--set=ray_cpus=2")
    figures = {
        "job_seconds": there.job,
        "each_job": there.between - here.between,
        "new_worker": there.before - here.before,
        "whole_command": there.outside - here.outside,
    }
    print(json.dumps({name: round(seconds, 3) for name, seconds in figures.items()}))


if __name__ == "__main__":
    if "--inside" in sys.argv:
        main()
    else:
        print(local_cluster.isolated(__file__, "--inside"), end="")
