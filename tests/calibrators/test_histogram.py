import numpy as np
import pytest

from trtq_calibrators import BINS, FINE_BINS, METHODS, Histogram, threshold

MASKS = [-1e4, -65504, -1e9, np.finfo(np.float32).min, -np.inf]


def histogram_of(*batches):
    histogram = Histogram()
    for batch in batches:
        histogram.add(np.asarray(batch))
    return histogram


def normal(count=50_000, seed=0):
    return np.random.default_rng(seed).normal(size=count).astype(np.float32)


def same(one, other):
    return one.peak == other.peak and np.array_equal(one.counts(), other.counts())


@pytest.mark.parametrize("seed", range(8))
def test_order_batching_and_merging_change_nothing(seed):
    random = np.random.default_rng(seed)
    rows = (random.normal(size=(24, 200)) * 10 ** random.uniform(-4, seed - 1, (24, 1))).astype(np.float32)
    rows[0], rows[1, :9] = 0, -1e9
    whole = histogram_of(rows)
    assert same(whole, histogram_of(*random.permutation(rows)))

    merged = histogram_of(rows[13:])
    merged.merge(histogram_of(rows[:13]))
    assert same(whole, merged)
    assert whole.counts().sum() == rows.size - 9


@pytest.mark.parametrize("scale", [1e-40, 1e-3, 1, 1e30])
def test_counts_follow_numpys_histogram(scale):
    values = np.abs(normal()) * np.float32(scale)
    histogram = histogram_of(values)
    expected, _ = np.histogram(values.astype(np.float64), BINS, (0, float(values.max())))
    assert histogram.peak == values.max()
    assert np.abs(np.cumsum(histogram.counts()) - np.cumsum(expected)).max() < 0.001 * values.size


def test_counts_binned_elsewhere_equal_ours():
    batches, binned = [normal() * 3, normal(seed=1) / 50, np.float32([4, -2])], Histogram()
    for values in batches:
        edge = binned.fine_range(float(values.min()), float(values.max()))
        binned.add_counts(np.histogram(np.abs(values), FINE_BINS, (0, edge))[0], np.abs(values).max())
    assert same(binned, histogram_of(*batches))


@pytest.mark.parametrize("bounds", [(-1e4, 1), (np.nan, np.nan), (0, np.inf), (0, 0)])
def test_awkward_tensors_are_not_binned_elsewhere(bounds):
    assert Histogram.fine_range(*bounds) is None


def test_non_finite_and_empty_add_nothing():
    assert same(histogram_of(normal()), histogram_of(normal(), [np.nan, np.inf, -np.inf], []))


@pytest.mark.parametrize("mask", MASKS)
def test_masks_added_or_filled_in_are_not_counted(mask):
    scores = normal() * 10
    assert same(histogram_of(scores), histogram_of(scores, scores + np.float32(mask), [mask] * 9))
    assert histogram_of([0, mask]).peak == 0


@pytest.mark.parametrize(
    "values",
    [
        np.append(normal() * 300, [-272_000, -268_000, -251_000]),
        np.append(normal(), np.float64(-272_000)),
        np.append(normal() * 3000, np.float64(-1e4)),
        -np.abs(normal()) * 1e9,
    ],
)
def test_large_real_activations_set_the_peak(values):
    assert histogram_of(values).peak == np.abs(values).max()


@pytest.mark.parametrize("method", METHODS)
class TestEveryMethod:
    def signal_to_noise(self, values, method):
        scale = threshold(histogram_of(values), method) / 127
        error = np.clip(np.round(values / scale), -128, 127) * scale - values
        return np.sqrt(np.sum(values**2) / max(np.sum(error**2), 1e-30))

    @pytest.mark.parametrize("values", [[], [0.0] * 99, [np.nan], [1e-42]])
    def test_dead_tensor(self, values, method):
        assert threshold(histogram_of(values), method) == 1

    def test_spike_at_zero(self, method):
        sparse = np.append(np.zeros(2_000_000), np.abs(normal(5000)))
        assert self.signal_to_noise(sparse, method) > 30

    def test_lopsided(self, method):
        random = np.random.default_rng(0)
        values = np.append(random.uniform(-0.2, -0.15, 100_000), random.uniform(0, 10, 2000))
        assert self.signal_to_noise(values, method) > 25

    @pytest.mark.parametrize("values", [[3.0] * 50, [0.0, 1.0] * 50, np.linspace(5, 10, 9999)])
    def test_few_values_or_far_from_zero(self, values, method):
        assert self.signal_to_noise(np.asarray(values), method) > 100


@pytest.mark.parametrize("method", ["kl", "percentile", "mse"])
def test_long_tails_are_clipped(method):
    histogram = histogram_of(np.random.default_rng(0).laplace(size=1_000_000))
    assert 6 < threshold(histogram, method) < 0.95 * histogram.peak


def test_unknown_method():
    with pytest.raises(ValueError, match="kl, max, percentile, mse"):
        threshold(Histogram(), "entropy")
