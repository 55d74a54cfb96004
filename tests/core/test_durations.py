from datetime import timedelta

import pytest

from tailmean import InputError
from tailmean._core.durations import as_flag, as_seconds
from tailmean._core.progress import time_left
from tailmean._core.settings import resolve


@pytest.mark.parametrize(
    "typed", ["90m", "1.5h", "1h30m", " 1 H 30 Min ", "5400s", "5400", 5400, timedelta(hours=1.5)]
)
def test_a_time_is_read_as_people_type_it(typed):
    assert resolve({"time": typed}).budget.time == 5400


@pytest.mark.parametrize("typed", ["", "soon", "1,5h", "-2m", "1:30", "1h30", "3 months", -1, True])
def test_any_other_is_refused(typed):
    with pytest.raises(InputError, match="time"):
        resolve({"time": typed})


@pytest.mark.parametrize("seconds", [0.1, 41, 300.5, 7000, 18_001])
def test_the_flag_that_is_offered_is_enough(seconds):
    assert seconds <= as_seconds(as_flag(seconds)) <= 1.2 * seconds + 5


def test_the_time_left_counts_what_comes_afterwards():
    assert time_left(30, 3, 4, afterwards=7) == "0:00:17 left"
