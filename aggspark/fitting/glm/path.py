"""Models with too many columns for a Hessian: L-BFGS along a path of falling l2, until held-out bags stop improving."""

from dataclasses import replace
from functools import partial

import numpy as np

from aggspark.fitting.data.blocks import Blocks
from aggspark.fitting.glm.lbfgs import Lbfgs
from aggspark.fitting.glm.passes import GlmLoss
from aggspark.fitting.glm.problem import TOO_WIDE, Problem, Solution
from aggspark.fitting.glm.tuning import fixed_l2
from aggspark.fitting.objective.bags import FOLDS
from aggspark.fitting.objective.losses import estimate_dispersion

_HELD_OUT = 2
"""Folds kept back while l2 is chosen."""
_STRONGEST, _RATIO, _STOPS, _PASSES_A_STOP = 1024.0, 4.0, 9, 4


def fit_along_path(problem: Problem, loss: GlmLoss, blocks: Blocks) -> Solution:
    start, extra_passes = problem.start(), 0
    held_out = _HELD_OUT if problem.l2 is None and problem.independent else 0
    first = loss.gradient(blocks, start, held_out, curvature=True)
    fixed = fixed_l2(problem, first["bags"])
    reweigh = problem.family.has_dispersion and first["noise squares"] > 0
    if reweigh:
        # The constant model's dispersion is too large, but weights need only be roughly right.
        loss = replace(loss, dispersion=estimate_dispersion(first, 1))
    if reweigh or (fixed and held_out):
        held_out = 0 if fixed else held_out
        first, extra_passes = loss.gradient(blocks, start, held_out, curvature=True), 1

    solver = Lbfgs(problem, partial(loss.gradient, blocks, held_out=held_out), first)
    l2, reason = fixed or (_follow_path(solver), f"chosen on {_HELD_OUT / FOLDS:.0%} of the bags, held out")
    if held_out:
        solver.evaluate = partial(loss.gradient, blocks)
        solver.move(solver.theta, loss.gradient(blocks, solver.theta, curvature=True))
        solver.precondition(solver.sums)
    converged = solver.minimise(l2)
    return Solution(solver.theta, l2, reason, solver.passes + extra_passes, converged, no_errors_reason=TOO_WIDE)


def _follow_path(solver: Lbfgs) -> float:
    """The best l2 on held-out bags. Leaves the solver at the best point of the path."""
    scores: list[float] = []
    best = solver.theta
    for stop in range(_STOPS):
        solver.minimise(_STRONGEST / _RATIO**stop, tolerance=3e-3, max_passes=_PASSES_A_STOP + 2 * (stop == 0))
        scores.append(float(solver.sums["held-out loss"]))
        if stop and scores[-1] >= scores[-2]:
            break
        best = solver.theta
    solver.theta = best
    position = float(at := int(np.argmin(scores)))
    if 0 < at < len(scores) - 1:
        before, here, after = scores[at - 1 : at + 2]
        position += (before - after) / (2 * (before - 2 * here + after))
    return _STRONGEST / _RATIO**position
