"""The table of fitting methods. Each one picks the blocks that it needs and hands them to a solver."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from aggspark.core.errors import AggsparkError
from aggspark.fitting.data.blocks import LocalBlocks
from aggspark.fitting.data.training import TrainingData
from aggspark.fitting.glm.em import fit_em
from aggspark.fitting.glm.iterative import fit_glm, with_bag_defaults
from aggspark.fitting.glm.least_squares import fit_linear, fit_linear_instances
from aggspark.fitting.glm.mean_operator import Operator, fit_operator, rows_with_gram, variance_within
from aggspark.fitting.glm.problem import MAX_NEWTON_WIDTH, Problem, Solution
from aggspark.fitting.glm.proportions import methods as proportions
from aggspark.fitting.glm.proportions.options import AMM, LMM, InvCal, RadoBoost
from aggspark.fitting.learner import Options
from aggspark.fitting.objective.families import BINOMIAL, GAUSSIAN


@dataclass(frozen=True)
class Method:
    solve: Callable[..., Solution]
    """Takes the data and the problem, and then the options if the method has any."""
    aggregates: tuple[str, ...] = ("mean", "sample")
    """The kinds of release that it fits."""
    options: Options | None = None
    """Its default options."""

    def run(self, data: TrainingData, problem: Problem, options: Options | None = None) -> Solution:
        options = options or self.options
        return self.solve(data, problem, options) if options else self.solve(data, problem)


def bag(data: TrainingData, problem: Problem) -> Solution:
    # Without a link, or with one row a bag, the mean prediction is the prediction at the centroid.
    if data.has_centroids and (problem.family is GAUSSIAN or (data.largest_bag == 1 and not data.has_members)):
        return aggregate(data, problem)
    if problem.family is not GAUSSIAN and data.largest_bag > 1:
        problem = with_bag_defaults(problem, data.overdispersion)
    with data.members() as members:
        return fit_glm(problem, members)


def aggregate(data: TrainingData, problem: Problem) -> Solution:
    exact = problem.family is GAUSSIAN or data.largest_bag == 1
    if exact and not data.has_centroids:
        return bag(data, problem)
    if problem.family is GAUSSIAN:
        with data.centroids(once=True) as centroids:
            return fit_linear(problem, centroids)
    if not exact:
        reason = "under a link the aggregate loss is biased, as a centroid's prediction is not its bag's mean"
        problem = replace(problem.without_errors(reason), overdispersion=data.overdispersion)
    with data.centroids() as centroids:
        return fit_glm(problem, centroids)


def instance(data: TrainingData, problem: Problem) -> Solution:
    if data.largest_bag == 1:
        return bag(data, problem)
    problem = problem.without_errors("the instance loss gives rows labels that are not their own, which biases it")
    if problem.family is GAUSSIAN and data.stores("gram") and data.has_centroids:
        with data.centroids(once=True, by_size=True) as centroids:
            return fit_linear_instances(problem, centroids, data.total("gram"))
    with data.members() as members:
        return fit_glm(problem, members, by_row=True)


def em(data: TrainingData, problem: Problem) -> Solution:
    if not problem.has_hessian or data.has_split_bags:
        raise AggsparkError(
            f'method="em" takes up to {MAX_NEWTON_WIDTH:,} features and bags of up to '
            f'{data.readers[0].split_rows:,} rows. Use method="bag".'
        )
    if problem.family is BINOMIAL or data.largest_bag == 1:
        return _noted(bag(data, problem), "The likelihood that EM climbs is the bag loss here, so that was solved.")
    if problem.family is not GAUSSIAN and data.noisy:
        return _noted(bag(data, problem), "EM has no likelihood for this family under noise: the bag loss was used.")
    with data.members() as members:
        start = aggregate(data, problem) if problem.family is GAUSSIAN else fit_glm(problem, members)
        return fit_em(problem, members, start)


def mean_operator(data: TrainingData, problem: Problem) -> Solution:
    if data.aggregates == {"rados"}:
        return proportions.operator_of_rados(data, problem)
    weighted = zip(data.readers, data.manifests, strict=True)
    noise = sum(reader.weight**2 * facts.operator.noise_variance for reader, facts in weighted if facts.operator)
    operator = Operator(data.total("operator"), noise)
    if problem.family is GAUSSIAN:
        operator = replace(operator, dispersion=_likely_variance(data, operator))
        if data.stores("gram") and problem.has_hessian:
            return fit_operator(problem, LocalBlocks([rows_with_gram(data.total("gram"))]), operator)
    with data.weighted_rows() as rows:
        return fit_operator(problem, rows, operator)


METHODS: dict[str, Method] = {
    "bag": Method(bag),
    "aggregate": Method(aggregate),
    "instance": Method(instance),
    "em": Method(em, ("sample",)),
    "mean_operator": Method(mean_operator, ("mean_operator", "rados")),
    "mean_map": Method(proportions.mean_map, ("mean",)),
    "lmm": Method(proportions.mean_map, ("mean",), LMM()),
    "amm_min": Method(proportions.amm, ("mean",), AMM(variant="min")),
    "amm_max": Method(proportions.amm, ("mean",), AMM(variant="max")),
    "invcal": Method(proportions.invcal, ("mean",), InvCal()),
    "radoboost": Method(proportions.radoboost, ("rados",), RadoBoost()),
}


def _likely_variance(data: TrainingData, operator: Operator) -> float:
    """A Gaussian label's variance, from its bounds, or else about what its best feature explains."""
    if bounds := data.manifests[-1].label.bounds:
        return variance_within(bounds)
    sums = data.total("sums")
    return float(np.max(np.abs(operator.total - data.mean_label * sums)) / sums[0]) ** 2 or 1.0


def _noted(solution: Solution, note: str) -> Solution:
    return replace(solution, notes=(*solution.notes, note))
