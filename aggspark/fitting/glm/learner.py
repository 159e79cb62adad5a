"""The linear learner: a method is chosen and run, and its solution is put in the input's units."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np

from aggspark.core.errors import AggsparkError
from aggspark.features.encoding import Encoding
from aggspark.features.matrix import Floats, Ints
from aggspark.fitting.checks import look_up
from aggspark.fitting.data.training import TrainingData
from aggspark.fitting.glm.choice import choose_method
from aggspark.fitting.glm.methods import METHODS
from aggspark.fitting.glm.problem import Problem, Solution
from aggspark.fitting.glm.tuning import folds_for
from aggspark.fitting.learner import Layout, Learner, Outcome, Task
from aggspark.fitting.objective.families import GAUSSIAN
from aggspark.models.linear import Linear

log = logging.getLogger(__name__)

_HASHED_SAMPLE = 20_000


class Glm(Learner):
    def check(self, task: Task, layout: Layout | None = None) -> None:
        if task.method != "auto":
            look_up("method", task.method, METHODS, ["auto"])
        if layout:
            _check_method(task.method, task, layout.aggregate)

    def learn(self, data: TrainingData, task: Task) -> Outcome:
        problem, method, reason, doubts = _problem(data, task), task.method, "", []
        if method == "auto":
            method, reason, stretches = choose_method(data, problem)
            if stretches:
                data.readers = [replace(r, stretch=each) for r, each in zip(data.readers, stretches, strict=True)]
            for aggregate in sorted(data.aggregates):
                _check_method(method, task, aggregate)
        log.info("Fitting a %s model by the %s method", task.family.name, method)
        # A pass returns three vectors, and with a Hessian one matrix for each fold and one more.
        size, has_hessian = problem.width + 1, problem.has_hessian or (data.has_centroids and task.family is GAUSSIAN)
        data.pass_bytes = 8 * size * (3 + has_hessian * size * (folds_for(problem.width) + 1))
        solution = METHODS[method].run(data, problem, task.options)

        if reason and method == "aggregate" and data.largest_bag > 1 and data.lacks_rows:
            doubts.append(
                "Without its members' features, the fit had to use centroids, which is less accurate. Pass rows=."
            )
        failure = f"The fit did not converge in {solution.passes} passes. A larger l2 makes the problem easier."
        fields = _in_input_units(solution, data.encoding, task.intercept)
        return Outcome(
            _with_spreads(Linear(**fields, l2=solution.l2, iterations=solution.passes), data),
            method,
            reason,
            solution.converged,
            None if solution.converged else failure,
            tuple(doubts),
            tuple(_notes(problem, solution, data.encoding)),
        )


def _check_method(method: str, task: Task, aggregate: str) -> None:
    """Refuse a method or a family that cannot fit this kind of release."""
    if method != "auto" and aggregate not in (fits := METHODS[method].aggregates):
        raise AggsparkError(
            f'method="{method}" cannot fit a release with aggregate="{aggregate}". Use method="auto", '
            f'or publish with aggregate="{fits[0]}".'
        )
    if "mean_operator" in (method, aggregate) and not task.family.canonical:
        raise AggsparkError(
            f"A mean operator cannot fit the {task.family.name} family, whose link is not canonical. "
            'Use family="poisson", which has the same link, or publish bags.'
        )


def _with_spreads(model: Linear, data: TrainingData) -> Linear:
    """Stored sums give each level's frequency. Hashed terms share their levels, so only rows tell them apart."""
    if data.encoding.hash_size and data.has_members:
        spreads = np.append(model.coefficients[data.encoding.numbers :], 0)[data.sample(_HASHED_SAMPLE).slots].std(0)
    else:
        spreads = model.spreads_under(data.encoding, data.total("sums")[1 + data.encoding.numbers :])
    return model.model_copy(update={"spreads": tuple(spreads.tolist())})


def _problem(data: TrainingData, task: Task) -> Problem:
    encoding = data.encoding
    origin = None if task.intercept else np.pad(-np.divide(encoding.centre, encoding.scale), (0, encoding.levels))
    problem = Problem(task.family, encoding.width, data.mean_label, task.l2, origin, independent=not data.overlapping)
    if data.overlapping:
        return problem.without_errors("the bags share rows, so their labels are not independent")
    if any(manifest.strategy == "label" and manifest.largest_bag > 1 for manifest in data.manifests):
        return problem.without_errors("the bags were formed from the labels, which selects their errors")
    return problem.without_errors("noise swamps the labels") if data.swamped(task.family) else problem


def _in_input_units(solution: Solution, encoding: Encoding, intercept: bool) -> dict[str, Any]:
    if not np.isfinite(solution.theta).all():
        raise AggsparkError("The fit overflowed. Rescale features or labels of extreme size, or give a larger l2.")
    scale = np.concatenate([encoding.scale, np.ones(encoding.levels)])
    at_zero = np.concatenate([[1.0], -np.pad(encoding.centre, (0, encoding.levels)) / scale])
    fields: dict[str, Any] = {
        "intercept": float(at_zero @ solution.theta) if intercept else 0.0,
        "coefficients": (solution.theta[1:] / scale).tolist(),
    }
    if (covariance := solution.covariance) is not None:
        errors = np.sqrt(np.maximum(covariance.diagonal()[1:], 0)) / scale
        errors[_unidentified_columns(solution.undetermined, encoding)] = np.inf
        fields["standard_errors"] = errors.tolist()
        if intercept:
            fields["intercept_standard_error"] = float(np.sqrt(max(at_zero @ covariance @ at_zero, 0)))
    return fields


def _unidentified_columns(directions: Floats, encoding: Encoding) -> Ints:
    """The features that the undetermined directions move. A term's levels can always move together: that is no fault.

    Hashed slots are left out, since most may be empty and none belongs to one term.
    """
    parts, first = [directions[:, 1 : 1 + encoding.numbers]], 1 + encoding.numbers
    for term in encoding.categorical if len(directions) and not encoding.hash_size else ():
        levels = directions[:, first : first + len(term.values)]
        parts.append(levels - np.median(levels, axis=1, keepdims=True))
        first += len(term.values)
    return np.flatnonzero((np.abs(np.hstack(parts)) > 1e-4).any(axis=0))


def _notes(problem: Problem, solution: Solution, encoding: Encoding) -> list[str]:
    notes = list(solution.notes)
    if problem.l2 is None:
        notes.append(f"l2 is {solution.l2_reason}.")
    # Each categorical term adds up to the intercept, which a penalty settles without comment.
    if (unknown := len(solution.undetermined)) > (len(encoding.categorical) if solution.l2 else 0):
        notes.append(
            f"The bags leave {unknown:,} combination{'s' * (unknown > 1)} of coefficients "
            "undetermined: columns are constant or collinear, or outnumber the bags. This is the minimum-norm answer."
        )
    if solution.covariance is None:
        notes.append(f"There are no standard errors: {solution.no_errors_reason or 'this method has none'}.")
    return notes
