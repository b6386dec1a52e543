import numpy as np
import pytest
from scipy import stats

from mirrorplane.experiments.results.statistics import mean_interval, pooled_interval, ratio_interval, share_interval

TRIALS = 1000
"""A coverage of 95% then has a standard error of 0.7 points."""

NOISE = {
    "normal": lambda rng, shape: 1 + 0.1 * rng.standard_normal(shape),
    "skewed": lambda rng, shape: rng.lognormal(0, 0.3, shape),
    "mostly the seed's": lambda rng, shape: rng.lognormal(0, 0.6, shape[1:]) * rng.lognormal(0, 0.1, shape),
}
"""Each draws two arms with the same mean, by arm, trial and seed."""


def coverage(intervals, truth):
    return np.mean([low <= truth <= high for _, low, high in intervals])


def ratio_coverage(noise, seeds, paired, trials=TRIALS):
    above, below = NOISE[noise](np.random.default_rng(seeds), (2, trials, seeds))
    return coverage((ratio_interval(2 * a, b, paired) for a, b in zip(above, below, strict=True)), 2)


@pytest.mark.parametrize("seeds", [2, 3, 5])
@pytest.mark.parametrize("noise", NOISE)
def test_a_paired_ratios_interval_holds_the_truth_95_times_in_100(noise, seeds):
    assert 0.93 <= ratio_coverage(noise, seeds, paired=True) <= 0.98


@pytest.mark.parametrize("seeds", [2, 3, 5])
def test_an_unpaired_ratios_interval_holds_it_at_least_as_often(seeds):
    assert ratio_coverage("skewed", seeds, paired=False) >= 0.95


@pytest.mark.parametrize("groups", [2, 3, 5])
def test_a_pooled_means_interval_allows_for_cases_that_are_alike_in_a_group(groups):
    rng = np.random.default_rng(groups)
    counts = rng.integers(80, 120, (TRIALS, groups))
    totals = counts * rng.normal(3, 1, counts.shape)
    assert 0.93 <= coverage(map(pooled_interval, totals, counts), 3) <= 0.98


@pytest.mark.parametrize("trials", [2, 3, 5])
def test_a_shares_interval_holds_every_true_share(trials):
    _, low, high = np.array([share_interval(successes, trials) for successes in range(trials + 1)]).T
    truth = np.linspace(0, 1, 201)[:, None]
    chances = stats.binom.pmf(range(trials + 1), trials, truth)
    assert (chances * ((low <= truth) & (truth <= high))).sum(axis=1).min() >= 0.95


def test_intervals_match_the_textbook():
    assert mean_interval([1, 2, 3]) == pytest.approx((2, -0.484, 4.484), abs=1e-3)
    assert mean_interval([1, 2, 3]).within(0) == pytest.approx((2, 0, 4.484), abs=1e-3)
    assert share_interval(0, 10) == pytest.approx((0, 0, 0.3085), abs=1e-3)
    assert ratio_interval([2, 4, 8], [1, 2, 4], paired=True) == pytest.approx((2, 2, 2))
    assert f"{mean_interval([1.5])}" == "1.5"


def test_a_ratio_is_of_the_means_and_counts_zeros():
    value, low, high = ratio_interval([0, 4, 5], [1, 1, 1], paired=True)
    assert low < value == 3 < high
    assert ratio_interval([0, 4], [1, 1], paired=True) == (2, None, None)
    assert ratio_interval([3], [2], paired=True) == (1.5, None, None)
