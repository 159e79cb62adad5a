"""Choosing l2 from the second-order model of a loss, without another pass over the data."""

import numpy as np

from aggspark.features.matrix import Floats
from aggspark.fitting.glm.problem import GIVEN, Problem
from aggspark.fitting.glm.quadratic import Quadratic, Ridge
from aggspark.fitting.objective.bags import FOLDS, MIN_BAGS

DEFAULT_L2 = 1.0
MOST_SHRINKAGE = 0.1


def fold_count(problem: Problem) -> int:
    """How many folds get a Hessian of their own."""
    return folds_for(problem.width) if problem.l2 is None and problem.independent else 1


def folds_for(width: int) -> int:
    """Wider models get fewer folds, to bound memory and decompositions."""
    return FOLDS if width <= 256 else FOLDS // 2 if width <= 1024 else 1


def fixed_l2(problem: Problem, bags: float) -> tuple[float, str] | None:
    """The l2 and its reason, where it is not for the data to choose."""
    if problem.l2 is not None:
        return problem.l2, GIVEN
    if not problem.independent:
        return DEFAULT_L2, "the default, because bags that share rows cannot be held out"
    if bags < MIN_BAGS:
        return DEFAULT_L2, f"the default, because under {MIN_BAGS} bags are too few to hold some out"
    return None


def choose_l2(problem: Problem, model: Quadratic, ridge: Ridge | None = None) -> tuple[float, str]:
    """The l2 that predicts held-out bags best, and the reason to report."""
    if fixed := fixed_l2(problem, model.sums["bags"]):
        return fixed
    grid = l2_grid(problem, model.hessian.diagonal())
    if len(model.hessians) > 1:
        return _cross_validate(problem, model, grid), f"chosen by {len(model.hessians)}-fold cross-validation over bags"
    ridge = ridge or Ridge(problem, model.hessian)
    squares = model.sums["squares"] + 2 * _changes(
        ridge.step(model.theta, model.gradient, grid), model.gradient, model.hessian
    )
    spare = np.maximum(1 - ridge.freedom(grid) / model.sums["bags"], 0)
    scores = np.where(spare > 0.05, squares / np.maximum(spare, 0.05) ** 2, np.inf)
    return float(grid[np.argmin(scores)]), "chosen by generalised cross-validation"


def l2_grid(problem: Problem, curvatures: Floats) -> Floats:
    """Candidates from negligible to overwhelming, eight to a decade."""
    top = np.log10(100 * max(float(curvatures.max()), 1.0))
    # Past a link, a prior much wider than ±10 only lets separable bags push coefficients to infinity.
    bottom = -6 if problem.family.link_name == "identity" else -2
    return 10 ** np.arange(bottom, top, 1 / 8)


def _cross_validate(problem: Problem, model: Quadratic, grid: Floats) -> float:
    losses = np.array([_held_out_loss(problem, model, fold, grid) for fold in range(len(model.hessians))])
    best = int(np.argmin(losses.sum(axis=0)))
    excess = losses - losses[:, [best]]
    rejected = excess.sum(axis=0) > 3 * np.sqrt(len(losses)) * excess.std(axis=0, ddof=1)
    # Where the bags say little, they could reject nothing, and the preference would swamp them.
    preferred = min(problem.preferred_l2, MOST_SHRINKAGE * model.hessian.diagonal()[1:].mean())
    while best + 1 < len(grid) and grid[best + 1] <= preferred and not rejected[best + 1]:
        best += 1
    return float(grid[best])


def _held_out_loss(problem: Problem, model: Quadratic, fold: int, grid: Floats) -> Floats:
    gradient, hessian = model.gradients[fold], model.hessians[fold]
    steps = Ridge(problem, model.hessian - hessian).step(model.theta, model.gradient - gradient, grid)
    return _changes(steps, gradient, hessian)


def _changes(steps: Floats, gradient: Floats, hessian: Floats) -> Floats:
    return steps @ gradient + np.einsum("ij,ij->i", steps @ hessian, steps) / 2
