import json
import re

import pytest

from tailmean._core.errors import InputError
from tailmean._domainbed.read import _read_runs, is_sweep, read_sweep

SELECTIONS = ("training-domain", "leave-one-out", "oracle")


def write_run(folder, targets, steps, *, trial=0, draw=0, algorithm="ERM", dataset="Mine"):
    """`steps` holds, for each checkpoint, the larger parts' accuracies and the smaller parts'."""
    run = folder / f"{dataset}-{algorithm}-{''.join(map(str, targets))}-{trial}-{draw}"
    run.mkdir(parents=True)
    args = {"dataset": dataset, "algorithm": algorithm, "test_envs": targets}
    args |= {"trial_seed": trial, "hparams_seed": draw}
    with (run / "results.jsonl").open("w") as file:
        for step, (major, validation) in enumerate(steps):
            record = {"args": args, "step": 100 * step, "loss": float("nan")}
            record |= {f"env{i}_in_acc": value for i, value in enumerate(major)}
            record |= {f"env{i}_out_acc": value for i, value in enumerate(validation)}
            print(json.dumps(record), file=file)
    (run / "done").write_text("done")
    return run


def flat(accuracy, validation=0.5, domains=2):
    return [accuracy] * domains, [validation] * domains


def accuracies(folder, selection="training-domain"):
    return [row["accuracy"] for row in read_sweep(folder, selection).results]


@pytest.mark.parametrize("selection", SELECTIONS)
def test_tables_equal_domainbeds_own(shared, selection):
    text = (shared / "domainbed_sweep" / "expected.txt").read_text().replace("+/-", "±")
    expected = []
    for block in text.split("-------- ")[1:]:
        title, *lines = block.strip().splitlines()
        expected.append([title, *(tuple(re.split(r" {2,}", line.strip())) for line in lines)])
    sweep = read_sweep(shared / "domainbed_sweep" / "runs", selection)
    first = 2 * SELECTIONS.index(selection)
    if selection == "oracle":
        expected = [
            [*t[:2], *((f"{r[0]} (saw the target)", *r[1:]) for r in t[2:])] for t in expected
        ]
    assert [[t.title, t.header, *t.rows] for t in sweep.tables] == expected[first : first + 2]
    assert (sweep.unfinished, sweep.complete) == ([], True)
    assert len(_read_runs(shared / "domainbed_sweep" / "runs")[0]) == 200
    assert [row["target"] for row in sweep.results] == ["Caltech101", "LabelMe", "SUN09", "VOC2007"]


def test_results_are_json_rows_and_nothing_is_written(tmp_path):
    write_run(tmp_path, [0], [flat(0.6)], algorithm="CORAL")
    write_run(tmp_path, [0], [flat(0.8)], algorithm="CORAL", trial=1)
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    assert json.loads(json.dumps(read_sweep(tmp_path).results)) == [
        {
            "method": "online",
            "objective": "coral",
            "sources": ["env1"],
            "target": "env0",
            "accuracy": pytest.approx(0.7),
            "stderr": pytest.approx(0.1 / 2**0.5),
            "n": 2,
            "dataset": "Mine",
            "saw_target": False,
        }
    ]
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before


def test_each_selection_reads_its_own_signal(tmp_path):
    write_run(tmp_path, [0], [([0.1, 1], [0, 0.9]), ([0.2, 1], [1, 0.5]), ([0.3, 1], [0.5, 0.5])])
    write_run(tmp_path, [0, 1], [flat(0.4), flat(0.9), flat(0.4)])
    assert [accuracies(tmp_path, selection) for selection in SELECTIONS] == [[0.1], [0.2], [0.3]]


def test_ties_go_to_the_first_checkpoint_of_the_last_draw(tmp_path):
    write_run(tmp_path, [0], [flat(0.1), flat(0.2)], draw=2)
    write_run(tmp_path, [0], [flat(0.3), flat(0.4)], draw=10)
    assert accuracies(tmp_path) == [0.3]


def test_missing_cells_are_marked_and_get_no_average(tmp_path):
    for target in (0, 1):
        write_run(tmp_path, [target], [flat(0.5 + target / 10)])
    write_run(tmp_path, [0], [flat(0.9)], algorithm="CORAL")
    write_run(tmp_path, [3], [flat(0.7, domains=4)], dataset="PACS")
    sweep = read_sweep(tmp_path)
    pacs, mine, averages = sweep.tables
    assert pacs.header == ("Algorithm", "A", "C", "P", "S", "Avg")
    assert mine.header == ("Algorithm", "env0", "env1", "Avg")
    assert mine.rows == (("ERM", "50.0", "60.0", "55.0"), ("CORAL", "90.0", "X", "X"))
    assert averages.header == ("Algorithm", "PACS", "Mine", "Avg")
    assert averages.rows == (("ERM", "X", "55.0", "X"), ("CORAL", "X", "X", "X"))
    assert not sweep.complete
    assert {row["stderr"] for row in sweep.results} == {None}


def test_a_familiar_name_with_other_domains_gets_numbered_columns(tmp_path):
    write_run(tmp_path, [0], [flat(0.5)], dataset="PACS")
    assert read_sweep(tmp_path).tables[0].header == ("Algorithm", "env0", "env1", "Avg")


def test_accuracies_that_the_selection_does_not_need_may_be_absent(tmp_path):
    write_run(tmp_path, [0], [([0.7], [None, 0.5])])
    assert accuracies(tmp_path) == [0.7]
    with pytest.raises(InputError, match="both of its parts"):
        read_sweep(tmp_path, "oracle")


@pytest.mark.parametrize(
    "change",
    [
        lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"),
        lambda data: data.rstrip(),
        lambda data: data.replace(b"\n", b"\n \n"),
        lambda data: data.replace(b'"step": 100', b'"step": 100.0'),
    ],
)
def test_harmless_changes_to_the_file_change_nothing(tmp_path, change):
    file = write_run(tmp_path, [0], [flat(0.1), flat(0.2, 0.9)]) / "results.jsonl"
    before = read_sweep(tmp_path)
    file.write_bytes(change(file.read_bytes()))
    assert read_sweep(tmp_path) == before


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda data: data[:-20], "line 2 of results.jsonl is cut short"),
        (lambda data: b"", "empty"),
        (lambda data: b"\xff" + data, "not UTF-8"),
        (lambda data: data + b"[]", "'args' is missing"),
        (lambda data: data.replace(b"0.9", b"90"), "from 0 to 1"),
        (lambda data: data.replace(b"0.9", b"NaN"), "from 0 to 1"),
        (lambda data: data.replace(b"[0]", b"[-1]"), "domain indices"),
        (lambda data: data.replace(b'"ERM"', b"null"), "'algorithm' is None"),
    ],
)
def test_a_damaged_run_is_named_and_left_out_whole(tmp_path, change, reason):
    write_run(tmp_path, [0], [flat(0.1)])
    file = write_run(tmp_path, [0], [flat(0.9, 0.9)] * 2, draw=1) / "results.jsonl"
    file.write_bytes(change(file.read_bytes()))
    sweep = read_sweep(tmp_path)
    assert (sweep.unfinished, len(sweep.results)) == ([file.parent.name], 1)
    assert len(_read_runs(tmp_path)[0]) == 1
    assert reason in sweep.reasons[file.parent.name]
    assert sweep.results[0]["accuracy"] == 0.1


def test_runs_that_never_finished_are_named(tmp_path):
    run = write_run(tmp_path, [0], [flat(0.1)])
    (run / "done").unlink()
    (tmp_path / "crashed").mkdir()
    (tmp_path / "crashed" / "err.txt").touch()
    (tmp_path / "plots").mkdir()
    sweep = read_sweep(tmp_path)
    assert set(sweep.unfinished) == {run.name, "crashed"}
    assert (sweep.tables, sweep.results, sweep.complete) == ([], [], False)


def test_repeated_records_are_pointed_out(tmp_path):
    file = write_run(tmp_path, [0], [flat(0.1)]) / "results.jsonl"
    file.write_text(2 * file.read_text())
    assert "repeat" in read_sweep(tmp_path).tables[0].note


def test_what_counts_as_a_sweep(tmp_path):
    assert not is_sweep(tmp_path)
    assert not is_sweep(tmp_path / "absent")
    run = write_run(tmp_path / "runs", [0], [flat(0.1)])
    assert all(map(is_sweep, (tmp_path, tmp_path / "runs", run)))
    assert not is_sweep(run / "done")
    (tmp_path / "run.json").touch()
    assert not is_sweep(tmp_path)


def test_bad_input_names_the_fix(tmp_path):
    with pytest.raises(InputError, match="no DomainBed runs"):
        read_sweep(tmp_path)
    write_run(tmp_path, [0], [flat(0.1)])
    with pytest.raises(InputError, match="Did you mean 'oracle'"):
        read_sweep(tmp_path, "orcale")
    with pytest.raises(InputError, match="each pair of domains"):
        read_sweep(tmp_path, "leave-one-out")
