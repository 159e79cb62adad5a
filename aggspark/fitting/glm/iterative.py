"""Generalised linear models under the bag, aggregate and instance losses."""

from dataclasses import replace
from functools import partial

import numpy as np

from aggspark.fitting.data.blocks import Blocks
from aggspark.fitting.glm.newton import TOLERANCE, newton
from aggspark.fitting.glm.passes import GlmLoss
from aggspark.fitting.glm.path import fit_along_path
from aggspark.fitting.glm.problem import Problem, Solution
from aggspark.fitting.glm.quadratic import Ridge
from aggspark.fitting.glm.tuning import choose_l2, fold_count
from aggspark.fitting.objective.losses import OVERDISPERSION, estimate_dispersion

PREFERRED_L2 = 18.0
"""For the bag loss under a link: coefficients of about ±0.25, unless the bags clearly show larger ones.

That loss can mimic a non-linear effect by pushing some rows of each bag into the link's flat tail. Bags held out
reward this and rows do not, so cross-validation over bags errs towards too small a penalty.
"""
_TUNING_ROUNDS = 5


def with_bag_defaults(problem: Problem, overdispersion: float = OVERDISPERSION) -> Problem:
    """The problem as the bag loss takes it under a link."""
    return replace(problem, overdispersion=overdispersion, preferred_l2=PREFERRED_L2)


def fit_glm(problem: Problem, blocks: Blocks, by_row: bool = False) -> Solution:
    """Match each bag's mean prediction to its label, or with `by_row` each row's prediction."""
    family = problem.family
    base = family.mean(np.array([family.link(problem.mean_label)]))
    loss = GlmLoss(family, 1.0, problem.overdispersion * float(family.variance(base)[0]), by_row)
    if not problem.has_hessian:
        return fit_along_path(problem, loss, blocks)

    # l2 and the dispersion are read off the Gauss-Newton model, which improves with the fit: so they alternate.
    folds = fold_count(problem)
    model, passes = loss.quadratic(blocks, problem.start(), folds), 1
    l2, reason = choose_l2(problem, model)
    dispersion = 1.0
    # Poisson labels far below 1 have such wide standard errors that any step would look small beside them.
    unit = min(1.0, float(model.hessian[0, 0]))
    for _ in range(_TUNING_ROUNDS):
        evaluate = partial(loss.quadratic, blocks, folds=folds)
        rough = newton(problem, evaluate, model, l2, unit * dispersion, max_passes=6)
        model, passes, previous = rough.model, passes + rough.passes, (l2, dispersion)
        l2, reason = choose_l2(problem, model, rough.ridge)
        if family.has_dispersion:
            dispersion = estimate_dispersion(model.sums, float(rough.ridge.freedom(l2)))
            if model.sums["noise squares"] > 0:
                loss = replace(loss, dispersion=dispersion)
                model, passes = loss.quadratic(blocks, model.theta, folds), passes + 1
        if np.allclose((l2, dispersion), previous, rtol=0.35, atol=0):
            break

    loss = replace(loss, dispersion=dispersion)
    descent = newton(problem, partial(loss.quadratic, blocks), model, l2, TOLERANCE * unit * dispersion)
    ridge, passes = descent.ridge, passes + descent.passes
    solution = Solution(descent.theta, l2, reason, passes, descent.converged, undetermined=ridge.undetermined)
    if obstacle := problem.obstacle_to_errors(model.sums["bags"], ridge.rank):
        return replace(solution, no_errors_reason=obstacle)
    if family.has_dispersion:
        dispersion = estimate_dispersion(descent.model.sums, float(ridge.freedom(l2)))
        loss = replace(loss, dispersion=dispersion)
    final = loss.quadratic(blocks, descent.theta, meat=True)
    # A preferred l2 is stronger than the prior that the data suggest, so its pull counts as error too.
    pull = problem.penalised * descent.theta * (l2 if problem.l2 is None and l2 <= problem.preferred_l2 else 0)
    covariance = Ridge(problem, final.hessian).covariance(final.sums["meat"] + np.outer(pull, pull), l2, dispersion)
    return replace(solution, passes=passes + 1, covariance=covariance, dispersion=dispersion)
