import math

import numpy as np

from trtq.recipe.challenge import CLEAR_LEAD, RANGE_LEADS, challenge
from trtq_calibrators import METHODS

USUAL = np.random.default_rng(0).uniform(0.8, 1.2, 24)


class Listed:
    """Takes a list of errors for a model, and counts the samples that were asked for."""

    seen = 0

    def errors(self, run):
        for batch in np.array_split(run, max(len(run) // 4, 1)):
            self.seen += len(batch)
            yield batch


def with_outlier(size):
    return np.append(USUAL[:-1], size)


def test_a_small_gain_on_every_sample_is_a_clear_lead():
    np.testing.assert_array_equal(challenge(Listed(), 0.95 * USUAL, USUAL, CLEAR_LEAD), 0.95 * USUAL)


def test_a_gain_on_one_sample_is_not_a_clear_lead():
    assert challenge(Listed(), 1.2 * USUAL, with_outlier(30), CLEAR_LEAD) is None


def test_a_slight_lead_counts_only_if_the_typical_sample_gains():
    assert challenge(Listed(), 1.2 * USUAL, with_outlier(30)) is None
    assert challenge(Listed(), 0.99 * USUAL, with_outlier(30)) is not None


def test_nor_is_it_among_very_few_samples():
    assert challenge(Listed(), np.array([1, 0.9]), np.ones(2), CLEAR_LEAD) is None


def test_one_ruined_sample_does_decide():
    assert challenge(Listed(), 2 * USUAL, with_outlier(1000), CLEAR_LEAD) is not None
    assert challenge(Listed(), 2 * USUAL, with_outlier(math.inf), CLEAR_LEAD) is not None
    assert challenge(Listed(), with_outlier(math.inf) / 10, USUAL) is None


def test_a_hopeless_challenger_is_dropped_early():
    objective = Listed()
    assert challenge(objective, 2 * USUAL, USUAL) is None
    assert objective.seen == 8


def test_every_range_method_takes_part():
    assert RANGE_LEADS.keys() == set(METHODS)
