"""What the Ray tests look at, gathered in one visit to a cluster. Runs inside the namespace."""

import json
import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import local_cluster
import torch
from gate import Gate, install
from toy import flags, tensor_files

import tailmean
import tailmean._api.run_plan
import tailmean._api.runs
from tailmean._store.job import JobFolder

data, folder, settings = Path(sys.argv[1]), Path(sys.argv[2]), json.loads(sys.argv[3])
settings |= {"ray_cpus": 1, "members": 3, "steps": 40, "checkpoints": 8, "holdout": "south"}
tailmean._api.runs.write_page = lambda *_: None
torch.set_num_threads(1)
seen = {}


def states(name):
    return [
        json.loads(p.read_text()) for p in sorted(folder.glob(f"{name}/jobs/*/*member*/state.json"))
    ]


def train(name, **more):
    run = tailmean.train(data, folder / name, **settings | more)
    files = [file for file in tensor_files(run.path) if not file.startswith("cache")]
    return {"files": files, "summary": run.summary}


def refusal(name, **more):
    try:
        train(name, **more)
    except tailmean.TailmeanError as error:
        return f"{type(error).__name__}: {error}"


def train_with_both_nodes_held(name, address, meanwhile=lambda gate, held: None):
    gate, ended = Gate(folder / name).close(), threading.Event()

    def watch():
        try:
            meanwhile(gate, gate.wait_for_both_nodes(lambda: not ended.is_set()))
        finally:
            gate.open()

    with ThreadPoolExecutor(1) as thread:
        watcher = thread.submit(watch)
        try:
            seen[name] = train(name, ray=address)
        finally:
            ended.set()
        watcher.result()


install()
seen["local"] = train("local")

with local_cluster.start() as cluster:
    import ray

    nodes = [cluster.add_node(num_cpus=1) for _ in range(2)]
    address = cluster.address

    # A driver that dies on the cluster; the same command goes on.
    gate = Gate(folder / "driver").close()
    program = "import gate, tailmean._cli as cli; gate.install(); cli.main()"
    words = flags({key: value for key, value in settings.items() if key != "holdout"})
    words += ["--out", folder / "driver", "--holdout", "south", "--ray", address]
    with subprocess.Popen([sys.executable, "-c", program, "train", data, *words]) as driver:
        seen["driver_held"] = gate.wait_for_both_nodes(lambda: driver.poll() is None)
        driver.kill()
    shutil.copytree(folder / "driver", folder / "back", ignore=shutil.ignore_patterns(".*"))
    gate.open()
    seen["too_large"] = refusal("large", ray=address, ray_cpus=64)
    seen["left_connected"] = ray.is_initialized()

    ray.init(address=address, log_to_driver=False)  # Keeps the workers between the runs below.
    seen["driver"] = train("driver", ray=address)

    os.environ["TAILMEAN_CACHE"] = str(folder / "fresh-cache")
    train_with_both_nodes_held("cluster", address)
    seen["nodes"] = sorted({state["facts"]["node"] for state in states("cluster")})
    seen["threads"] = sorted({state["facts"]["threads"] for state in states("cluster")})
    seen["shards"] = len(list(folder.glob("fresh-cache/*/*.shard")))

    (folder / "loss.py").write_text("import tailmean\nclass Own(tailmean.Objective): ...")
    own = train("own", ray=address, objectives=f"{folder / 'loss.py'}:Own")
    seen["own"] = sorted(file.replace("Own-", "erm-") for file in own["files"])

    mixture = json.loads(sys.argv[4]) | {"members": 1, "steps": 6, "checkpoints": 2}
    seen["mixed"] = [train("mixed", ray=address, **mixture), train("mixed-here", **mixture)]

    # One job can never write its folder.
    (folder / "failing").mkdir()
    shutil.copytree(folder / "cluster", folder / "failing", dirs_exist_ok=True)
    for index in (0, 1):
        shutil.rmtree(folder / f"failing/jobs/train/erm-member-{index}")
    (folder / "failing/jobs/train/erm-member-0").write_text("")
    seen["failing"] = refusal("failing", ray=address)
    seen["failing_others"] = [state["status"] for state in states("failing")]

    # A path that only this process has, as a folder on the driver's own disk would be.
    private = os.open(data, os.O_RDONLY)
    shared, data = data, Path(f"/proc/self/fd/{os.dup2(private, 901)}")
    read = tailmean._api.run_plan.usable
    tailmean._api.run_plan.usable = lambda *a: replace(
        found := read(*a), manifest=replace(found.manifest, root=data)
    )
    seen["unshared"] = refusal("unshared", ray=address)
    data, tailmean._api.run_plan.usable = shared, read

    # Begun locally, finished on a cluster that loses a node.
    commit = JobFolder.commit

    def commit_and_stop(self, state, **files):
        commit(self, state, **files)
        if state.get("step", 0) >= 30:
            raise KeyboardInterrupt

    JobFolder.commit = commit_and_stop
    try:
        train("removed")
    except KeyboardInterrupt:
        JobFolder.commit = commit

    def remove_a_node(gate, held):
        lost = nodes[0].node_id
        seen["removed_held"], seen["lost"] = held, lost
        cluster.remove_node(nodes[0], allow_graceful=False)
        gate.wait_for_death(lost)

    train_with_both_nodes_held("removed", address, remove_a_node)
    seen["finished_by"] = [
        json.loads((folder / f"removed/jobs/train/{job}/state.json").read_text())["facts"]["node"]
        for job in seen["removed_held"].values()
    ]
    ray.shutdown()

seen["back"] = train("back")
(folder / "seen.json").write_text(json.dumps(seen))
