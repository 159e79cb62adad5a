"""EM's error and the coverage of intervals, where the true coefficients are known. No Spark is needed."""

import numpy as np

import aggspark as ag
from aggspark.fitting.data.blocks import Block, LocalBlocks
from aggspark.fitting.glm.em import fit_em
from aggspark.fitting.glm.problem import Problem
from aggspark.fitting.objective.families import BINOMIAL, GAUSSIAN
from aggspark.privacy.mechanisms import BagLabels
from benchmarks.in_memory import Rows
from benchmarks.tables import write_table


def em_errors(seed: int) -> list[float]:
    rng = np.random.default_rng(seed)
    rows, truth = Rows.of_numbers(rng.normal(size=(50_000, 32))), np.append(0, rng.normal(size=32))
    labels, bagged = rows.predictor(truth) + rng.normal(0, 0.5, 50_000), rows.bagged(ag.KMeansBags(10))
    bags = bagged.release(labels, BagLabels.calibrate(None, None, "sample", 10))
    problem = Problem(GAUSSIAN, 32, bags.label.mean())
    aggregate = bagged.solve(bags)
    em = fit_em(problem, LocalBlocks([Block(bagged.members, bagged.sizes, bags)]), aggregate)
    return [np.sum((theta - truth)[1:] ** 2) for theta in (rows.fit_raw(labels), aggregate.theta, em.theta)]


def coverage(family_name: str, privacy: ag.Privacy | None, draws: int = 200) -> float:
    rng, covered = np.random.default_rng(0), []
    rows, truth = Rows.of_numbers(rng.normal(size=(10_000, 5))), np.array([-1, 0.8, -0.5, 0.3, 0.1, 0])
    bagged, linear = rows.bagged(ag.KMeansBags(10)), family_name == "gaussian"
    mechanism = BagLabels.calibrate(privacy, (-7, 5) if linear else (0, 1), "mean", 10)
    for _ in range(draws):
        eta = rows.predictor(truth)
        bags = bagged.release(rng.normal(eta, 1) if linear else 1.0 * rng.binomial(1, BINOMIAL.mean(eta)), mechanism)
        solution = bagged.solve(bags, family=GAUSSIAN if linear else BINOMIAL)
        covered.append((abs(solution.theta - truth) <= 1.96 * np.sqrt(solution.covariance.diagonal()))[1:])
    return float(np.mean(covered))


def main() -> None:
    errors = np.mean([em_errors(seed) for seed in range(5)], axis=0)
    names = ("least squares on raw labels", "Aggregate-MIR", "EM")
    rows = [(name, f"{error:.2g}", f"{error / errors[0]:,.0f}") for name, error in zip(names, errors, strict=True)]
    write_table("accuracy.md", "em", ["Estimator", "‖θ̂ − θ*‖²", "× raw labels"], rows)
    rows = [(f, *(f"{coverage(f, p):.1%}" for p in (None, ag.Privacy(1.0)))) for f in ("gaussian", "binomial")]
    write_table("accuracy.md", "coverage", ["Family", "No noise", "ε = 1"], rows)


if __name__ == "__main__":
    main()
