"""The rows of "Where to add" in docs/architecture.md."""

import json
import subprocess
import sys
from pathlib import Path
from shutil import copytree

from toy import QUICK, flags

import tailmean

ADDITIONS = {
    "_core/presets.py": 'FAMILIES["twin"] = {"image_size": 16}',
    "_task/one_class.py": 'METRICS["half"] = Metric("Half", lambda logits, labels: 0.5)',
    "_report/opening.py": '_FURTHER["half"] = ("half", "It is always a half.")',
    "_training/averagers.py": """
class Latest(MovingAverage):
    def _weight(self):
        return 1.0
AVERAGERS["latest"] = Averager("the last weights", lambda net, recipe: Latest(net, start=0))
""",
    "_training/objectives.py": 'OBJECTIVES["plain"] = type("Plain", (Objective,), {})',
    "_jobs/extra.py": """
from dataclasses import dataclass
from tailmean._jobs.trained import Trained
@dataclass(frozen=True, kw_only=True)
class Extra(Trained):
    kind: str = "extra"
    @classmethod
    def for_members(cls, fold, recipe, objective):
        return cls(fold=fold, objective=objective, recipe=recipe, family=recipe.lead)
""",
    "_methods/table.py": """
from tailmean._jobs.extra import Extra
METHODS["highest"] = _saved("the highest logits", "sma", "all", lambda _, logits: logits.amax(0))
METHODS["extra"] = Method("one more network", "sma", job=Extra)
""",
    "_dataset/formats.py": 'TABLE_SUFFIXES |= {"rows"}',
    "_dataset/listing/table.py": 'READERS["rows"] = read_records',
}


def test_each_addition_takes_only_the_lines_that_the_manual_names(sites, tmp_path):
    source = copytree(Path(tailmean.__file__).parent, tmp_path / "tailmean")
    for name, lines in ADDITIONS.items():
        with (source / name).open("a") as file:
            file.write(f"\n{lines}\n")
    recipe = source / "_core/recipe.py"
    recipe.write_text(recipe.read_text().replace("    lr: ", "    depth: Few = 1\n    lr: "))
    records = [
        {"path": str(path), "label": path.parent.name, "domain": path.parts[-3]}
        for path in sites.glob("*/*/*")
    ]
    (tmp_path / "list.rows").write_text(json.dumps(records))

    added = {"families": "twin", "objectives": "plain", "combiner": "highest", "twin.depth": 2}
    added["earn_weights"] = False  # So short a training shows no skill.
    settings = (
        QUICK
        | added
        | {"methods": "latest,extra", "members": 1, "checkpoints": 1, "batchnorm": "train"}
    )
    words = ["train", "list.rows", "--out", "run", "--holdout", "south", "--json", *flags(settings)]
    done = subprocess.run(
        [sys.executable, "-m", "tailmean", *words], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    summary = json.loads(done.stdout)
    rows = {row["method"]: row for row in summary["results"] if not row["family"]}
    assert rows["latest"]["accuracy"] == rows["online"]["accuracy"]
    assert (rows["extra"]["half"], rows["extra"]["objective"]) == (0.5, "plain")
    assert summary["model"]["combiner"] == "highest"
    assert [family["name"] for family in summary["model"]["families"]] == ["main", "twin"]
    assert json.loads((tmp_path / "run/run.json").read_text())["recipe"]["twin.depth"] == 2
