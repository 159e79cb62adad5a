"""The Mean Map family and InvCal, against the papers' formulas written out densely and against scikit-learn."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, special
from scipy.spatial.distance import cdist
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import aggspark as ag
from aggspark.features.matrix import Matrix
from aggspark.fitting.data.blocks import Block, LocalBlocks
from aggspark.fitting.glm.problem import Problem
from aggspark.fitting.glm.proportions import mean_map
from aggspark.fitting.glm.proportions.bag_table import BagTable, require_few
from aggspark.fitting.glm.proportions.invcal import fit_invcal
from aggspark.fitting.glm.proportions.logistic import Logistic
from aggspark.fitting.glm.proportions.ranking import ranked_operator
from aggspark.fitting.glm.proportions.refitting import fit_amm, fit_mean_map
from aggspark.fitting.objective.bags import Bags
from aggspark.fitting.objective.families import BINOMIAL
from tests.support import in_pieces


class Table:
    """Bags with different shares of two classes, in three numbers and one category."""

    def __init__(self, sizes, seed=0):
        rng = np.random.default_rng(seed)
        self.sizes = np.array(sizes)
        self.bag = np.repeat(np.arange(len(sizes)), sizes)
        self.y = (rng.random(len(self.bag)) < rng.uniform(0.1, 0.8, len(sizes))[self.bag]).astype(float)
        numeric = rng.normal(size=(len(self.y), 3)) + np.outer(self.y, [1.5, -1, 0]) + 0.3
        self.matrix = Matrix(numeric, rng.binomial(2, 0.3 + 0.3 * self.y).astype(np.int32)[:, None], 3)
        self.x = self.matrix.dense()
        self.z = np.column_stack([np.ones(len(self.y)), self.x])
        self.shares = np.bincount(self.bag, self.y) / self.sizes
        self.centroids = np.array([self.x[self.bag == j].mean(axis=0) for j in range(len(sizes))])
        self.problem = Problem(BINOMIAL, 6, self.y.mean())

    def blocks(self, split_rows=None, shares=None, weight=1.0):
        bags = Bags.of(np.arange(len(self.sizes)), self.shares if shares is None else shares, self.sizes, 0, weight)
        block = Block(self.matrix, self.sizes, bags)
        return in_pieces(block, split_rows) if split_rows else LocalBlocks([block])


TABLE = Table([2000, 300, 150, 400, 90, 250])
SPLITS = pytest.mark.parametrize("split_rows", [10**6, 170])


def test_the_logistic_loss_factors_into_a_label_free_part_and_the_mean_operator():
    model, l2 = Logistic(TABLE.problem, TABLE.blocks()), 3.0
    assert model.fit(TABLE.z.T @ TABLE.y, l2)
    margins = (2 * TABLE.y - 1) * (TABLE.z @ model.theta)
    direct = np.log1p(np.exp(-margins)).sum() + l2 * model.theta[1:] @ model.theta[1:] / 2
    assert model.objective(l2) == pytest.approx(direct, rel=1e-12)
    oracle = LogisticRegression(C=1 / l2, tol=1e-10, max_iter=1000).fit(TABLE.x, TABLE.y)
    np.testing.assert_allclose(model.theta, np.append(oracle.intercept_, oracle.coef_), atol=2e-3)


@SPLITS
def test_mean_map_is_exact_when_each_class_has_one_mean_in_every_bag(split_rows):
    table = Table([2000, 300, 150, 400])
    for bag in range(4):
        for label, mean in ((0, [0.5, 2, -1]), (1, [1.5, 1, 3])):
            rows = (table.bag == bag) & (table.y == label)
            table.matrix.numeric[rows] += mean - table.matrix.numeric[rows].mean(axis=0)
    truth = np.append(table.y.sum(), table.y @ table.matrix.numeric)
    np.testing.assert_allclose(mean_map.mean_map_operator(table.blocks(split_rows))[:4], truth)


def dense_lmm(table, options):
    """Patrini et al.'s closed form, with the normalised association summed over pairs of rows."""
    pi, count, centre = table.shares, len(table.sizes), table.x.mean(axis=0)
    if options.similarity == "nc":
        members = np.eye(count)[table.bag]
        pairs = members.T @ cdist(table.x, table.x, "sqeuclidean") @ members
        half = pairs.diagonal()[:, None] / (pairs.diagonal()[:, None] + pairs)
        graph = (half + half.T) / 2
    else:
        graph = np.exp(-cdist(table.centroids, table.centroids) / (options.s or 1))
    laplacian = 1e-8 * np.eye(2 * count) + np.kron(np.eye(2), np.diag(graph.sum(axis=1)) - graph)
    mixing = np.vstack([np.diag(pi), np.diag(1 - pi)])
    means = np.linalg.solve(mixing @ mixing.T + options.gamma * laplacian, mixing @ (table.centroids - centre))
    signed = (table.sizes * pi) @ means[:count] - (table.sizes * (1 - pi)) @ means[count:]
    return np.append(table.y.sum(), signed / 2 + table.y.sum() * centre)


@SPLITS
@pytest.mark.parametrize("options", [ag.LMM(), ag.LMM("G,s", s=0.25, gamma=1), ag.LMM("nc", gamma=0.01)])
def test_lmm_matches_the_closed_form(options, split_rows):
    found = mean_map.laplacian_operator(BagTable.gather(TABLE.blocks(split_rows)), options)
    np.testing.assert_allclose(found, dense_lmm(TABLE, options), rtol=1e-7)


def test_the_sparse_solver_agrees_with_the_dense_one(monkeypatch):
    table = Table([40] * 60)
    monkeypatch.setattr(mean_map, "DENSE_BAGS", 10)
    monkeypatch.setattr(mean_map, "NEIGHBOURS", 59)
    found = mean_map.laplacian_operator(BagTable.gather(table.blocks()), ag.LMM())
    np.testing.assert_allclose(found, dense_lmm(table, ag.LMM()), rtol=1e-5)


def test_thousands_of_bags_get_a_sparse_graph_and_too_many_are_refused():
    table = Table([20] * 3000)
    assert mean_map.similarities(BagTable.gather(table.blocks()), ag.LMM()).nnz <= 2 * 20 * 3000
    assert roc_auc_score(table.y, table.z @ fit_mean_map(table.problem, table.blocks(), ag.LMM()).theta) > 0.88
    with pytest.raises(ag.AggsparkError, match="up to 50,000 bags"):
        require_few("LMM", 50_001, 3)


@SPLITS
@pytest.mark.parametrize("scale", [1, -1, 1e-20, 1e20])
def test_ranking_picks_each_bags_top_rows(split_rows, scale):
    theta = scale * np.random.default_rng(1).normal(size=7)
    weights, labels = np.linspace(0.5, 1, 6), np.zeros(len(TABLE.y))
    shares = [0.31, 0, 1, 1.2, -0.1, 0.5]
    for bag, share in enumerate(np.clip(shares, 0, 1)):
        rows = np.flatnonzero(TABLE.bag == bag)
        labels[rows[np.argsort(-TABLE.x[rows] @ theta[1:])[: round(share * len(rows))]]] = weights[bag]
    found, passes = ranked_operator(TABLE.blocks(split_rows, shares, weights), theta)
    np.testing.assert_allclose(found, labels @ TABLE.z)
    assert passes == (4 if split_rows == 170 else 1)


@SPLITS
def test_tied_rows_share_the_positives(split_rows):
    found, _ = ranked_operator(TABLE.blocks(split_rows), np.zeros(7))
    np.testing.assert_allclose(found, TABLE.shares[TABLE.bag] @ TABLE.z)


@pytest.mark.parametrize("start", ["mean_map", "lmm", ag.LMM("nc"), "ones", "random"])
def test_amm_min_learns_from_every_start_however_the_bags_are_split(start):
    whole, split = (fit_amm(TABLE.problem, TABLE.blocks(n), ag.AMM(start=start, restarts=3)) for n in (10**6, 900))
    assert whole.converged
    assert roc_auc_score(TABLE.y, TABLE.z @ whole.theta) > 0.88
    np.testing.assert_allclose(split.theta, whole.theta, atol=1e-6)


def test_amm_max_fits_the_lowest_scoring_rows_and_keeps_its_best_iterate():
    def run(rounds):
        return fit_amm(TABLE.problem, TABLE.blocks(), ag.AMM("max", "mean_map", rounds=rounds)).theta

    assert roc_auc_score(TABLE.y, TABLE.z @ run(1)) < 0.2
    assert roc_auc_score(TABLE.y, TABLE.z @ run(50)) > 0.85


def test_invcal_minimises_its_objective():
    table, l2, tolerance = Table([200] * 12), 0.5, 0.01
    target, margin = special.logit(table.shares), tolerance / (table.shares * (1 - table.shares))
    design = np.column_stack([np.ones(12), table.centroids])

    def slack_covers(v):
        residual = design @ v[:7] - target
        return np.concatenate([v[7:] + margin - residual, v[7:] + margin + residual, v[7:]])

    constraint = {"type": "ineq", "fun": slack_covers}
    best = optimize.minimize(lambda v: l2 * v[1:7] @ v[1:7] / 2 + v[7:].sum(), np.zeros(19), constraints=constraint)
    found = fit_invcal(replace(table.problem, l2=l2), BagTable.gather(table.blocks()), ag.InvCal(tolerance=tolerance))
    np.testing.assert_allclose(found.theta, best.x[:7], atol=0.02)


FITS = {
    "mean_map": fit_mean_map,
    "lmm": lambda problem, blocks: fit_mean_map(problem, blocks, ag.LMM("nc")),
    "amm": lambda problem, blocks: fit_amm(problem, blocks, ag.AMM()),
    "invcal": lambda problem, blocks: fit_invcal(problem, BagTable.gather(blocks), ag.InvCal()),
}


@pytest.mark.parametrize("fit", FITS.values(), ids=FITS)
def test_degenerate_bags_give_a_finite_model(fit):
    one = Table([500])
    cases = [(one, None), *((TABLE, shares) for shares in (0.3, 0.0, 1.0, np.linspace(-0.4, 0.2, 6)))]
    for table, shares in cases:
        assert np.isfinite(fit(table.problem, table.blocks(shares=shares)).theta).all()


@pytest.mark.parametrize("fit", FITS.values(), ids=FITS)
def test_a_model_without_an_intercept_scores_zero_at_the_origin(fit):
    origin = np.array([-1.0, 2, 0.5, 0, 0, 0])
    theta = fit(replace(TABLE.problem, origin=origin), TABLE.blocks()).theta
    assert theta[0] + origin @ theta[1:] == pytest.approx(0, abs=1e-9)


def test_bad_options_are_refused():
    with pytest.raises(ag.AggsparkError, match='similarity="G,s"'):
        ag.LMM("nc", s=1)
    with pytest.raises(ag.AggsparkError, match="start"):
        ag.AMM(start="zeros")
