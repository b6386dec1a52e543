"""The measure of a change."""

import pytest

from netmodel.steps.goal import gain


def test_each_job_that_changed_counts_once():
    assert gain({"a": 4, "b": 1}, {"a": 1, "b": 2}) == pytest.approx(2**0.5)


def test_jobs_that_stay_the_same_or_come_or_go_dilute_nothing():
    before, after = {"a": 2, "same": 1, "went": 9}, {"a": 1, "same": 1.005, "came": 9}
    assert gain(before, after) == pytest.approx(2)
    assert gain({"a": 1.1}, {"a": 1}, noise=0.15) == gain({}, {}) == 1
