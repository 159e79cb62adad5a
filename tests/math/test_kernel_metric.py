import pickle

import numpy as np
import pytest
from scipy.spatial.distance import pdist

from aggspark.bagging.kernels.metric import MAX_DIMENSIONS, Metric, along, principal_direction
from aggspark.core.errors import AggsparkError
from aggspark.features.matrix import Matrix


def table(n=1500, p=5, columns=2, per_column=6):
    rng = np.random.default_rng(0)
    slots = rng.integers(per_column, size=(n, columns)) + per_column * np.arange(columns)
    numeric = rng.standard_normal((n, p)) @ (rng.standard_normal((p, p)) + 3 * np.eye(p))
    return Matrix(numeric, slots.astype(np.int32), columns * per_column)


def wide(n=2000):
    """Two kinds of row, even and odd, that share no frequent level, and a column of levels seen about once."""
    rng = np.random.default_rng(0)
    slots = (rng.integers(2, size=(n, 20)) + 2 * (np.arange(n)[:, None] % 2)) * 1000 + np.arange(20)
    slots[:, 0] = rng.integers(2**22, size=n)
    slots[::7, 1] = -1
    return Matrix(np.empty((n, 0)), slots.astype(np.int32), 2**22)


def project(matrix, whiten=True):
    return Metric.fit(matrix, whiten, seed=0).project(matrix)


def test_whitening_ignores_units_offsets_and_redundant_columns():
    x = table().numeric
    awkward = np.column_stack([x * [1e-12, 1e12, 1, 1, 1] + [0, 0, 1e9, 0, 0], x[:, 3], x[:, 3] - x[:, 4]])
    points = project(Matrix.of_numbers(np.column_stack([awkward, np.full(len(x), 0.1)])))
    np.testing.assert_allclose(np.cov(points.T, bias=True), np.eye(5), atol=1e-4)
    expected = pdist(x[:50], "mahalanobis", VI=np.linalg.inv(np.cov(x.T, bias=True)))
    np.testing.assert_allclose(pdist(points[:50]), expected, rtol=1e-4)


def test_whitening_weighs_a_common_category_like_a_number_and_a_rare_one_less():
    rng = np.random.default_rng(0)
    slots = np.column_stack([rng.integers(0, 2, 50_000), 2 + (rng.random(50_000) < 0.02)]).astype(np.int32)
    points = project(Matrix(rng.normal(0, 30, (50_000, 1)), slots, 4))
    rare = 2 * 0.02 * 0.98 / 0.2
    np.testing.assert_allclose(np.cov(points.T, bias=True), np.diag([1, 1, rare]), atol=0.02)
    np.testing.assert_allclose(points.mean(axis=0), 0, atol=1e-4)


def test_a_level_seen_once_is_not_stretched_without_limit():
    matrix = table(n=40_000, p=0, columns=1)
    matrix.slots[0] = matrix.levels
    assert np.abs(project(Matrix(matrix.numeric, matrix.slots, matrix.levels + 1))).max() < 50


@pytest.mark.parametrize("columns", [0, 2])
def test_without_whitening_distances_keep_their_ratios(columns):
    matrix = table(n=60, columns=columns)
    matrix.numeric[:, 0] += 1e9
    ratios = pdist(project(matrix, whiten=False)) / pdist(matrix.dense())
    np.testing.assert_allclose(ratios, ratios[0], rtol=1e-4)


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("rows", [[0], [3] * 50, [0, 1]], ids=["one", "identical", "two"])
@pytest.mark.parametrize("shape", [(5, 2, 6), (0, 2, 6), (3, 0, 0), (0, 0, 0), (2, 2, 5000), (600, 0, 0)])
def test_degenerate_samples_give_finite_results(shape, rows, whiten):
    matrix = table(100, *shape)
    sample = matrix.take(np.array(rows))
    assert np.isfinite(Metric.fit(sample, whiten, seed=-1).project(matrix)).all()
    for which in ["largest", "smallest"] if matrix.width < 5000 else ["largest"]:
        assert np.linalg.norm(principal_direction(sample, which)) == pytest.approx(min(matrix.width, 1))


@pytest.mark.parametrize("per_column", [100, 400])
def test_broad_features_are_reduced(per_column):
    points = project(table(per_column=per_column))
    np.testing.assert_allclose(np.corrcoef(points.T), np.eye(MAX_DIMENSIONS), atol=1e-3)
    np.testing.assert_allclose(points.var(axis=0)[:4], 1, atol=1e-3)
    assert (points.var(axis=0)[5:] < 0.15).all(), "rare levels weigh less than numbers"


def test_the_sketch_of_wide_features_is_small_and_keeps_their_structure():
    matrix = wide()
    metric = Metric.fit(matrix, whiten=False, seed=0)
    assert len(pickle.dumps(metric)) < 4e6
    for scores in metric.project(matrix)[:, 0], along(matrix, principal_direction(matrix, "largest")):
        assert abs(np.corrcoef(scores, np.arange(len(matrix)) % 2)[0, 1]) > 0.99
    with pytest.raises(AggsparkError, match="largest"):
        principal_direction(matrix, "smallest")


@pytest.mark.parametrize("matrix", [table(p=33), wide()], ids=["mixed", "wide"])
def test_a_row_has_the_same_bits_in_any_batch(matrix):
    rng = np.random.default_rng(0)
    metric, direction = Metric.fit(matrix, whiten=True, seed=0), rng.standard_normal(matrix.width)
    points, scores, copy = metric.project(matrix), along(matrix, direction), pickle.loads(pickle.dumps(metric))
    np.testing.assert_allclose(scores, matrix.dot(direction), atol=1e-10)
    for size in 0, 1, 7, 257, 1000:
        rows = rng.permutation(len(matrix))[:size]
        assert copy.project(matrix.take(rows)).tobytes() == points[rows].tobytes()
        assert along(matrix.take(rows), direction).tobytes() == scores[rows].tobytes()


@pytest.mark.parametrize("which", ["largest", "smallest"])
@pytest.mark.parametrize("shape", [(5, 0, 0), (5, 2, 6), (0, 2, 80)])
def test_principal_directions_match_an_svd(shape, which):
    matrix = table(1500, *shape)
    _, singular, axes = np.linalg.svd(matrix.dense() - matrix.dense().mean(axis=0), full_matrices=False)
    expected = axes[singular > 1e-8][0 if which == "largest" else -1]
    expected *= np.sign(expected[np.abs(expected).argmax()])
    np.testing.assert_allclose(principal_direction(matrix, which), expected, atol=1e-5)


def test_the_smallest_direction_survives_very_different_units():
    x = np.random.default_rng(0).standard_normal((500, 3)) * [1e12, 1e-12, 1]
    matrix = Matrix.of_numbers(np.column_stack([x, x[:, 2], np.full(500, 7.0)]))
    np.testing.assert_allclose(principal_direction(matrix, "smallest"), [0, 1, 0, 0, 0], atol=1e-6)
