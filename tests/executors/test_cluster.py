import importlib.util
import json
import os
import socket
from pathlib import Path

import local_cluster
import pytest

from tailmean import InputError
from tailmean._executors.cluster import require_reachable

ROOT = Path(__file__).parents[2]


def test_without_the_extra_it_says_how_to_get_it(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    with pytest.raises(InputError, match=r"\[ray\]"):
        require_reachable("127.0.0.1:6379")


def test_without_a_cluster_it_says_so():
    with socket.socket() as ours:  # Bound, so it is nobody else's, and not listening.
        ours.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match=r"no Ray cluster at '127\.0\.0\.1|ray extra"):
            require_reachable(f"127.0.0.1:{ours.getsockname()[1]}")


@pytest.fixture(scope="module")
def seen(sites, tuned, mixed, tmp_path_factory):
    if not importlib.util.find_spec("ray"):
        pytest.skip("the ray extra is not installed")
    if not local_cluster.namespace():
        pytest.skip("no network namespace with loopback alone can be made (unshare -n, ip)")
    folder = tmp_path_factory.mktemp("ray")
    paths = os.pathsep.join(str(ROOT / name) for name in ("tests", "tests/executors", "benchmarks"))
    script = Path(__file__).with_name("on_ray.py")
    # Other tests filled their cache with more threads, which may change the last bits.
    env = {"PYTHONPATH": paths, "TAILMEAN_CACHE": str(folder / "first-cache")}
    settings = (json.dumps(each, default=str) for each in (tuned, mixed))
    local_cluster.isolated(script, sites, folder, *settings, env=env)
    return json.loads((folder / "seen.json").read_text())


@pytest.mark.ray
class TestOnTwoNodes:
    def test_results_equal_a_local_runs(self, seen):
        assert seen["cluster"] == seen["local"]

    def test_a_mixture_equals_a_local_one(self, seen):
        there, here = seen["mixed"]
        assert there == here
        assert len(there["summary"]["model"]["families"]) == 3

    def test_a_users_objective_reaches_the_nodes(self, seen):
        assert seen["own"] == seen["local"]["files"]

    def test_both_nodes_work_with_their_share_of_threads(self, seen):
        assert (len(seen["nodes"]), seen["threads"]) == (2, [1])

    def test_trunk_outputs_are_computed_once(self, seen):
        assert seen["shards"] == 2  # The plain images, and their augmented view.

    def test_a_local_run_finishes_on_a_cluster_that_loses_a_node(self, seen):
        (survivor,) = set(seen["nodes"]) - {seen["lost"]}
        assert seen["finished_by"] == [survivor] * 2
        assert seen["removed"] == seen["local"]

    def test_after_the_driver_dies_the_run_goes_on_there_or_here(self, seen):
        assert len(seen["driver_held"]) == 2
        assert seen["driver"] == seen["back"] == seen["local"]

    def test_a_job_that_keeps_failing_is_reported_and_the_others_finish(self, seen):
        assert "kept failing" in seen["failing"]
        assert "member 1" in seen["failing"]
        assert seen["failing_others"] == ["done"] * 2

    def test_nodes_that_cannot_see_the_data_are_named(self, seen):
        assert seen["unshared"].startswith("InputError")
        assert all(f"{node[:8]}) cannot see" in seen["unshared"] for node in seen["nodes"])

    def test_a_job_too_large_for_every_node_is_refused(self, seen):
        assert "No node of the cluster has 64 CPUs" in seen["too_large"]
        assert not seen["left_connected"]
