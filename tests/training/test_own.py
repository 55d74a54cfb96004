import enum
import inspect
import json
import re
import shutil
from functools import partial
from pathlib import Path

import pandas
import pytest
import torch
from toy import QUICK, flags, model_weights, tensor_files

import tailmean
from tailmean import InputError
from tailmean._store.job import JobFolder
from tailmean._training.identity import values_digest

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


class Weighted(tailmean.Objective):
    def __init__(self, weight):
        super().__init__()
        self.weight = weight

    def forward(self, net, batch, step):
        logits = net(batch.inputs)
        return self.risks(logits, batch).mean() + self.weight * logits.square().mean()


def closing_over(weight):
    class Made(tailmean.Objective):
        def forward(self, net, batch, step):
            return super().forward(net, batch, step) + weight * net(batch.inputs).square().mean()

    return Made


def with_attribute(value):
    return type("Made", (Weighted,), {"__init__": tailmean.Objective.__init__, "weight": value})


SHORT = QUICK | {"members": 1, "steps": 3, "checkpoints": 1}


@pytest.mark.parametrize("make", [Weighted, closing_over, with_attribute])
def test_another_weight_is_another_run(make, sites, tmp_path):
    run = tailmean.train(sites, tmp_path / "run", objectives=make(0.1), **SHORT)
    assert tailmean.train(sites, run, objectives=make(0.1), **SHORT).summary == run.summary
    with pytest.raises(InputError, match="or its arguments"):
        tailmean.train(sites, run, objectives=make(100), **SHORT)


class Options:
    def __init__(self, weight):
        self.weight = weight


class Learned(tailmean.Objective):
    def __init__(self, weight):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.tensor(weight))
        self.head = torch.nn.Linear(2, 2)


def in_a_list(weight):
    weights = [weight]

    class Made(tailmean.Objective):
        def forward(self, net, batch, step):
            terms = [super().forward(net, batch, step)]
            terms.append(weights[0] * net(batch.inputs).square().mean())
            return sum(terms)

    return Made


@pytest.mark.parametrize(
    "make",
    [
        in_a_list,
        Learned,
        lambda weight: Weighted(Options(weight)),
        lambda weight: Weighted(pandas.Series([weight])),
        lambda weight: Weighted(partial(max, weight)),
        lambda weight: Weighted(enum.Enum("Mode", "A B")(1 if weight < 1 else 2)),
        lambda weight: Weighted((lambda a, b: a - b) if weight < 1 else (lambda a, b: a + b)),
    ],
)
def test_a_value_counts_wherever_it_is_kept(make):
    assert values_digest(make(0.1)) == values_digest(make(0.1)) != values_digest(make(100.0))


def test_a_variable_that_is_named_like_an_attribute_does_not_count(monkeypatch):
    before = values_digest(Weighted)
    monkeypatch.setitem(globals(), "mean", 0.93)
    assert values_digest(Weighted) == before


def test_arguments_from_the_command_line_are_those_of_an_instance(sites, cli, tmp_path):
    (tmp_path / "w.py").write_text(f"import tailmean\n{inspect.getsource(Weighted)}")
    words = [
        "train",
        sites,
        "--out",
        tmp_path / "a",
        "--set",
        f"objectives={tmp_path}/w.py:Weighted",
    ]
    assert cli(*words, "--set", "arguments.weight=2", *flags(SHORT)).status == 0
    run = tailmean.train(sites, tmp_path / "b", objectives=Weighted(2), **SHORT)
    assert model_weights(tmp_path / "a") == model_weights(run)
    assert "arguments was" in cli(*words, "--set", "arguments.weight=3", *flags(SHORT)).err
    misspelt = cli(*words, "--set", "arguments.weight=2", "--set", "arguments.w=1", *flags(SHORT))
    assert "takes the argument 'w'" in misspelt.err
    both = tailmean.benchmark(
        sites, tmp_path / "c", holdout="south", objectives=[Weighted(0), Weighted(9)], **SHORT
    )
    assert {row["objective"] for row in both.results} == {"Weighted", "Weighted_2"}


class Scheduled(tailmean.Objective):
    def setup(self, net, example, domains):
        self.own = [torch.optim.SGD(net.parameters(), lr=0.1, momentum=0.9)]
        self.schedule = torch.optim.lr_scheduler.ExponentialLR(self.own[0], 0.8)

    def update(self, net, batch, step, optimizer):
        loss = super().update(net, batch, step, self.own[0])
        self.schedule.step()
        return loss.item()


@pytest.mark.parametrize("objective", ["dann", "fish", "sam", Scheduled])
def test_an_objective_that_owns_its_step_resumes_under_every_averager(
    objective, sites, tmp_path, monkeypatch
):
    settings = QUICK | {"members": 1, "objectives": objective, "methods": ("ema", "swad")}
    whole = tailmean.train(sites, tmp_path / "whole", holdout="south", **settings)
    commit = JobFolder.commit

    def stopping(self, state, **files):
        commit(self, state, **files)
        if state.get("step") == 8:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(JobFolder, "commit", stopping)
        tailmean.train(sites, tmp_path / "stopped", holdout="south", **settings)
    resumed = tailmean.train(sites, tmp_path / "stopped", holdout="south", **settings)
    assert tensor_files(resumed.path) == tensor_files(whole.path)
    logits = {
        whole.logits(method)["logits"].tobytes() for method in ("online", "sma", "ema", "swad")
    }
    assert len(logits) == 4


START = "import tailmean\nclass A(tailmean.Objective):\n"


@pytest.mark.parametrize(
    ("code", "given", "message"),
    [
        ("", "other.py:A", r"other\.py of the objective A does not exist"),
        ("", "my_loss.py", "FILE:CLASS"),
        (EXAMPLE, "my_loss.py:MyLos", "Did you mean 'MyLoss'"),
        ("import nowhere", "my_loss.py:A", "No module named 'nowhere'"),
        ("class A: ...", "my_loss.py:A", "not a subclass"),
        (START + " pass\nclass sam(A): ...", "my_loss.py:sam", "Rename"),
        (START + " def __init__(self, weight): ...", "my_loss.py:A", "arguments.NAME=VALUE"),
        (START + " def forward(s, net, b, _): return net(b.inputs)", "my_loss.py:A", "one number"),
        (START + " def update(s, net, b, _, o): pass", "my_loss.py:A", "the step's loss"),
        ("", 3.5, "not a subclass"),
    ],
)
def test_a_faulty_objective_is_named(file, sites, code, given, message):
    file.write_text(code)
    with pytest.raises(InputError, match=message):
        tailmean.train(sites, "run", objectives=given, **QUICK)
