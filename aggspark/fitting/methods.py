"""The table of fitting methods. Each one picks the blocks that it needs and hands them to a solver."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from aggspark.core.errors import AggsparkError
from aggspark.fitting.blocks import LocalBlocks
from aggspark.fitting.em import fit_em
from aggspark.fitting.families import BINOMIAL, GAUSSIAN
from aggspark.fitting.glm import OVERDISPERSION, fit_glm, with_bag_defaults
from aggspark.fitting.inputs import Inputs
from aggspark.fitting.linear import fit_linear, fit_linear_instances
from aggspark.fitting.mean_operator import Operator, fit_operator, rows_with_gram, variance_within
from aggspark.fitting.problem import MAX_NEWTON_WIDTH, Problem, Solution
from aggspark.fitting.proportions import methods as proportions
from aggspark.fitting.proportions.options import AMM, LMM, InvCal, Options, RadoBoost


@dataclass(frozen=True)
class Method:
    solve: Callable[..., Solution]
    """Takes the inputs and the problem, and then the options if the method has any."""
    aggregates: tuple[str, ...] = ("mean", "sample")
    """The kinds of release that it fits."""
    options: Options | None = None
    """Its default options."""

    def run(self, inputs: Inputs, problem: Problem, options: Options | None = None) -> Solution:
        options = options or self.options
        return self.solve(inputs, problem, options) if options else self.solve(inputs, problem)


def bag(inputs: Inputs, problem: Problem) -> Solution:
    # Without a link, or with one row a bag, the mean prediction is the prediction at the centroid.
    if inputs.has_centroids and (problem.family is GAUSSIAN or (inputs.largest_bag == 1 and not inputs.has_members)):
        return aggregate(inputs, problem)
    if problem.family is not GAUSSIAN and inputs.largest_bag > 1:
        problem = with_bag_defaults(problem, _overdispersion(inputs))
    with inputs.members() as members:
        return fit_glm(problem, members)


def aggregate(inputs: Inputs, problem: Problem) -> Solution:
    exact = problem.family is GAUSSIAN or inputs.largest_bag == 1
    if exact and not inputs.has_centroids:
        return bag(inputs, problem)
    if problem.family is GAUSSIAN:
        with inputs.centroids(once=True) as centroids:
            return fit_linear(problem, centroids)
    if not exact:
        reason = "under a link the aggregate loss is biased, as a centroid's prediction is not its bag's mean"
        problem = replace(problem.without_errors(reason), overdispersion=_overdispersion(inputs))
    with inputs.centroids() as centroids:
        return fit_glm(problem, centroids)


def instance(inputs: Inputs, problem: Problem) -> Solution:
    if inputs.largest_bag == 1:
        return bag(inputs, problem)
    problem = problem.without_errors("the instance loss gives rows labels that are not their own, which biases it")
    if problem.family is GAUSSIAN and inputs.stores("gram") and inputs.has_centroids:
        with inputs.centroids(once=True, by_size=True) as centroids:
            return fit_linear_instances(problem, centroids, inputs.total("gram"))
    with inputs.members() as members:
        return fit_glm(problem, members, by_row=True)


def em(inputs: Inputs, problem: Problem) -> Solution:
    if problem.wide or inputs.has_split_bags:
        raise AggsparkError(
            f'method="em" takes up to {MAX_NEWTON_WIDTH:,} features and bags of up to '
            f'{inputs.readings[0].split_rows:,} rows. Use method="bag".'
        )
    if problem.family is BINOMIAL or inputs.largest_bag == 1:
        return _noted(bag(inputs, problem), "The likelihood that EM climbs is the bag loss here, so that was solved.")
    if problem.family is not GAUSSIAN and inputs.noisy:
        return _noted(bag(inputs, problem), "EM has no likelihood for this family under noise: the bag loss was used.")
    with inputs.members() as members:
        start = aggregate(inputs, problem) if problem.family is GAUSSIAN else fit_glm(problem, members)
        return fit_em(problem, members, start)


def mean_operator(inputs: Inputs, problem: Problem) -> Solution:
    if inputs.aggregates == {"rados"}:
        return proportions.operator_of_rados(inputs, problem)
    weighted = zip(inputs.readings, inputs.manifests, strict=True)
    noise = sum(reading.weight**2 * facts.operator.noise_variance for reading, facts in weighted if facts.operator)
    operator = Operator(inputs.total("operator"), noise)
    if problem.family is GAUSSIAN:
        operator = replace(operator, dispersion=_likely_variance(inputs, operator))
        if inputs.stores("gram") and not problem.wide:
            return fit_operator(problem, LocalBlocks([rows_with_gram(inputs.total("gram"))]), operator)
    with inputs.weighted_rows() as rows:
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


def _overdispersion(inputs: Inputs) -> float:
    return 0.0 if all(facts.keys_are_features for facts in inputs.manifests) else OVERDISPERSION


def _likely_variance(inputs: Inputs, operator: Operator) -> float:
    """A Gaussian label's variance, from its bounds, or else about what its best feature explains."""
    if bounds := inputs.manifests[-1].label.bounds:
        return variance_within(bounds)
    sums = inputs.total("sums")
    return float(np.max(np.abs(operator.total - inputs.mean_label * sums)) / sums[0]) ** 2 or 1.0


def _noted(solution: Solution, note: str) -> Solution:
    return replace(solution, notes=(*solution.notes, note))
