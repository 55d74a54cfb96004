import json
import re
import shutil
from pathlib import Path

import pytest
import torch
from toy import QUICK, flags, model_weights, tensor_files

import tailmean
from tailmean import InputError

pytestmark = pytest.mark.usefixtures("no_page")
MANUAL = (Path(__file__).parents[2] / "docs" / "objectives.md").read_text("utf-8")
EXAMPLE = re.search(r"```python\n(.*?)```", MANUAL, re.DOTALL)[1]


class Plain(tailmean.Objective):
    pass


class Sharpened(tailmean.Objective):
    def setup(self, net, example, domains):
        self.scale = torch.nn.Parameter(torch.ones(domains))

    def forward(self, net, batch, step):
        return (self.risks(net(batch.inputs) * self.scale.mean(), batch)).mean()


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my_loss.py").write_text(EXAMPLE)
    return tmp_path / "my_loss.py"


def test_the_manuals_example_runs_as_printed_and_outlives_its_file(file, sites, cli):
    words = re.search(r"tailmean (benchmark .*)", MANUAL)[1].replace("sites/", str(sites)).split()
    done = cli(*words, "--out", "run", "--holdout", "south", *flags(QUICK), "--json")
    assert {row["objective"] for row in json.loads(done.out)["results"]} == {"erm", "MyLoss"}
    assert len({p.name for p in Path("run").glob("jobs/*/*member-0/weights*")}) == 2
    assert len(EXAMPLE.splitlines()) <= 30
    file.unlink()
    assert "eoa (MyLoss)" in tailmean.report("run", format="md")["text"]


def test_a_model_loads_and_collapses_without_the_file(file, sites, tuned):
    run = tailmean.train(sites, "run", objectives="my_loss.py:MyLoss", **tuned)
    file.unlink()
    assert len(tailmean.load(run).predict(sites / "south")) == 36
    assert tailmean.collapse(run, "one", method="distill", steps=2)["after"]["members"] == 1
    shutil.rmtree(run.path / "jobs/train/MyLoss-member-0")
    with pytest.raises(InputError, match="needs the code of MyLoss"):
        tailmean.collapse(run, "two")


def test_the_base_class_is_erm_and_parameters_are_trained(sites, tmp_path):
    erm, plain, sharpened = (
        model_weights(tailmean.train(sites, tmp_path / str(i), objectives=given, **QUICK))
        for i, given in enumerate(("erm", Plain, [Sharpened]))
    )
    assert erm == plain != sharpened


def test_the_example_has_the_width_of_a_batchs_inputs(sites, tuned, tmp_path):
    seen = []

    class Watching(tailmean.Objective):
        def setup(self, net, example, domains):
            seen.append(example)

        def forward(self, net, batch, step):
            seen.append(batch.inputs)
            return super().forward(net, batch, step)

    tailmean.train(sites, tmp_path, objectives=Watching, **tuned | {"members": 1, "steps": 1})
    assert [(x.shape[-1], x.dtype) for x in seen] == [(64, torch.float32)] * 2


def test_worker_processes_are_sent_the_code(file, sites):
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        settings = QUICK | {"objectives": [Sharpened, "my_loss.py:MyLoss"], "holdout": "south"}
        one, two = (
            tailmean.benchmark(sites, device, **settings | {"device": device})
            for device in ("cpu", "cpu,cpu")
        )
    finally:
        torch.set_num_threads(threads)
    assert tensor_files(two.path) == tensor_files(one.path)


def test_a_run_goes_on_after_a_new_comment_but_not_after_an_edit(file, sites):
    settings = QUICK | {"objectives": "my_loss.py:MyLoss"}
    run = tailmean.train(sites, "run", **settings)
    file.write_text(f"# Mine.\n{EXAMPLE}")
    assert tailmean.train(sites, run, **settings).summary == run.summary
    file.write_text(EXAMPLE.replace("0.01", "0.1"))
    with pytest.raises(InputError, match="code of MyLoss has changed"):
        tailmean.train(sites, run, **settings)


def test_a_path_inside_a_run_is_never_loaded(file, sites):
    run = tailmean.train(sites, "run", **QUICK)
    file.write_text("open('loaded', 'w').close()")
    head = json.loads((run.path / "run.json").read_text())
    head["recipe"]["objectives"] = ["my_loss.py:MyLoss"]
    (run.path / "run.json").write_text(json.dumps(head))
    assert not tailmean.report(run, format="md")["complete"]
    with pytest.raises(InputError, match="Unknown objective"):
        tailmean.train(sites, run, **QUICK)
    assert not Path("loaded").exists()


START = "import tailmean\nclass A(tailmean.Objective):\n"


@pytest.mark.parametrize(
    ("code", "given", "message"),
    [
        ("", "other.py:A", r"other\.py of the objective A does not exist"),
        ("", "my_loss.py", "FILE:CLASS"),
        (EXAMPLE, "my_loss.py:MyLos", "Did you mean 'MyLoss'"),
        ("import nowhere", "my_loss.py:A", "No module named 'nowhere'"),
        ("class A: ...", "my_loss.py:A", "not a subclass"),
        (START + " pass\nclass Erm(A): ...", "my_loss.py:Erm", "Rename"),
        (START + " def __init__(self, weight): ...", "my_loss.py:A", "without arguments"),
        (START + " def forward(s, net, b, _): return net(b.inputs)", "my_loss.py:A", "one number"),
        ("", Plain(), "names or classes"),
    ],
)
def test_a_faulty_objective_is_named(file, sites, code, given, message):
    file.write_text(code)
    with pytest.raises(InputError, match=message):
        tailmean.train(sites, "run", objectives=given, **QUICK)
