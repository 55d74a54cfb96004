from types import SimpleNamespace

import claims
import numpy as np
import pytest
from scipy.stats import ttest_1samp
from toy import QUICK, accuracies

import tailmean


def test_the_interval_is_students():
    values = [1.0, 2.5, -0.5, 4.0]
    expected = (1.75, *ttest_1samp(values, 0).confidence_interval())
    np.testing.assert_allclose(claims.over_runs(values)[:3], expected)


def test_the_interval_over_seeds_of_a_mean_is_students():
    values = np.array([1.0, 2.5, -0.5, 4.0])
    case = SimpleNamespace(fold=SimpleNamespace(members=values))
    found = claims.over_seeds([case], lambda _, members: values[members].mean())
    np.testing.assert_allclose(found[:3], claims.over_runs(values)[:3])


@pytest.mark.parametrize(
    ("low", "high", "gain", "no_matter"),
    [
        (0.1, 0.9, "Held", "Held"),
        (-0.5, 2, "Not shown", "Not shown"),
        (-3, -1.5, "**Failed**", "**Failed**"),
        (-0.8, -0.1, "**Failed**", "Held"),
    ],
)
def test_a_verdict_follows_the_interval(low, high, gain, no_matter):
    assert (claims.positive(low, high), claims.little(low, high)) == (gain, no_matter)


@pytest.mark.usefixtures("no_page")
def test_every_claim_gets_a_row_that_agrees_with_the_results(sites, tmp_path, capsys):
    extras = {"ablate_start": 2, "ablate_every": 2, "snapshots": 2}
    run = tailmean.benchmark(sites, tmp_path / "run", **QUICK | extras)
    claims.print_tables(run)
    rows = [line.split(" | ") for line in capsys.readouterr().out.splitlines()]
    assert {row[0][2] for row in rows if row[0][3:4] == "."} == set("12345678")
    scores = accuracies(run)
    for first, second in (("sma", "online"), ("eoa", "ensemble")):
        (row,) = (row for row in rows if f"`{first}` − `{second}`" in row)
        gains = [scores[first, t] - scores[second, t] for m, t in scores if m == first]
        assert float(row[3].split()[0]) == pytest.approx(100 * np.mean(gains), abs=0.006)
