"""`plan`: the ways to publish a table, ranked by predicted error before any budget is spent."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator
from pyspark.sql import DataFrame

from aggspark.analysis.designs import MAX_LEVELS, BagDesign, Sample
from aggspark.analysis.forecast import Belief, bag_error, operator_error
from aggspark.bagging.keys import check_id
from aggspark.bagging.kmeans import KMeansBags
from aggspark.bagging.prepared import Preparation
from aggspark.bagging.random import RandomBags
from aggspark.bagging.strategy import MAX_BAG_SIZE
from aggspark.core.display import facts_text, html_table
from aggspark.core.errors import AggsparkError
from aggspark.core.frames import require_frame
from aggspark.core.spec import Spec
from aggspark.features.columns import FeatureList, Features
from aggspark.features.selection import choose_features
from aggspark.fitting.objective.families import FAMILIES
from aggspark.privacy.mechanisms import BagLabels, Grid
from aggspark.privacy.operator import MeanOperator
from aggspark.privacy.terms import Privacy

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Mechanism = Literal["laplace", "gaussian"]

_LOSSES = {"gaussian": "mean squared error", "binomial": "log loss"}
_SHOWN = 8


def plan(
    rows: DataFrame,
    features: FeatureList = None,
    *,
    family: str = "gaussian",
    epsilon: float,
    min_size: int,
    bounds: tuple[float, float] | None = None,
    delta: float = 0.0,
    label_std: float | None = None,
    label_mean: float | None = None,
    explained: float = 0.4,
    id: str | None = None,
) -> "Plan":
    """Rank bagging strategies, bag sizes from `min_size` up, mechanisms and the mean operator by predicted error.

    Only a bounded sample of the `features` is read: no label is, and no budget is spent. `bounds` are the label's,
    (0, 1) by default for `"binomial"`. A `delta` above 0 admits Gaussian noise. `label_std`, `label_mean` and
    `explained`, the share of the label's variance that the features explain, are guesses. Take them from public
    knowledge or earlier releases, since a choice that was made from the labels can reveal them.
    """
    require_frame(rows, "The input")
    request = Request(
        family=family,
        epsilon=epsilon,
        delta=delta,
        min_size=min_size,
        bounds=bounds,
        label_std=label_std,
        label_mean=label_mean,
        explained=explained,
    )
    if features is None or (isinstance(features, Features) and not features.columns()):
        raise AggsparkError(
            "plan does not know which column is the label, so it cannot choose the features. Name them with features=."
        )
    check_id(id)
    chosen, guessed = choose_features(rows, features, [id])
    prepared = Preparation(chosen, guessed, RandomBags(min_size=request.min_size), id).apply(rows)
    return Plan(
        request, Sample(prepared.encoding.standardise(prepared.encoding.matrix(prepared.sample)), prepared.count)
    )


class Request(Spec):
    """The arguments of `plan` that do not name data."""

    family: Literal["gaussian", "binomial", "poisson", "gamma"] = "gaussian"
    epsilon: float = Field(gt=0)
    delta: float = Field(default=0.0, ge=0, lt=1)
    min_size: int = Field(ge=1, le=MAX_BAG_SIZE)
    bounds: tuple[float, float] | None = None
    label_std: float | None = Field(default=None, ge=1e-100, le=1e100)
    label_mean: float | None = None
    explained: float = Field(default=0.4, ge=1e-6, lt=1)

    @classmethod
    def title(cls) -> str:
        return "plan"

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.bounds is None and self.family != "binomial":
            raise AggsparkError("The noise depends on the label's bounds. Give them, as in bounds=(0, 10).")
        family, grid = FAMILIES[self.family], Grid.over(self.label_bounds)
        if grid.low < family.lowest or grid.high > family.highest:
            raise AggsparkError(
                f"A {self.family} label lies from {family.lowest:g} to {family.highest:g}, so it cannot have the "
                f"bounds {self.bounds}. Change the bounds or the family."
            )
        if self.label_mean is not None and not grid.low < self.label_mean < grid.high:
            raise AggsparkError(f"label_mean must lie inside the bounds {self.label_bounds}. Change it or them.")
        return self

    @property
    def label_bounds(self) -> tuple[float, float]:
        return self.bounds or (0.0, 1.0)

    @property
    def mean(self) -> float:
        """Rates, counts and amounts tend to lie near their lower bound. A Gaussian fit ignores the mean."""
        low, high = self.label_bounds
        return low + (high - low) / 5 if self.label_mean is None else self.label_mean

    @property
    def std(self) -> float:
        low, high = self.label_bounds
        usual = (self.mean * (1 - self.mean)) ** 0.5 if self.family == "binomial" else (high - low) / 6
        return self.label_std or usual

    def privacy(self, mechanism: Mechanism, epsilon: float | None = None) -> Privacy:
        delta = self.delta if mechanism == "gaussian" else 0.0
        return Privacy(epsilon=epsilon or self.epsilon, delta=delta, mechanism=mechanism)


@dataclass(frozen=True)
class Candidate:
    design: BagDesign | None
    """None for the mean operator."""
    privacy: Privacy
    error: float

    @property
    def strategy(self) -> str:
        return self.design.strategy if self.design else "mean_operator"

    def arguments(self) -> dict[str, Any]:
        if self.design is None:
            return {"bagging": None, "aggregate": "mean_operator", "privacy": self.privacy}
        bagging = KMeansBags if self.design.strategy == "kmeans" else RandomBags
        return {"bagging": bagging(min_size=self.design.min_size), "aggregate": "mean", "privacy": self.privacy}

    def __str__(self) -> str:
        if self.design is None:
            return f"mean operator, {self.privacy.mechanism.title()} noise"
        name = "k-means" if self.design.strategy == "kmeans" else "random"
        return f"{name} bags of {self.design.min_size:,}, {self.privacy.mechanism.title()} noise"


class Plan:
    """The ways to publish one table, best first. Get one from `plan`."""

    def __init__(self, request: Request, sample: Sample) -> None:
        self._request, self._sample = request, sample
        variance = float(np.trace(sample.covariance))
        if variance <= 1e-12:
            raise AggsparkError("Every feature is constant, so there is nothing to plan for. Choose other features.")
        self._belief = Belief.of(FAMILIES[request.family], request.mean, request.std, request.explained, variance)
        sizes = sample.bag_sizes(request.min_size)
        self._designs = [make(k) for make in (sample.kmeans_bags, sample.random_bags) for k in sizes]
        self._grams: dict[Mechanism, tuple[np.ndarray, np.ndarray]] = {}
        self._raw_error = operator_error(self._belief, sample.moments, *sample.operator_grams(None, 2), 0.0)
        self._candidates = self._ranked(request.epsilon)

    @property
    def best(self) -> dict[str, Any]:
        """`bagging`, `aggregate` and `privacy`, as keyword arguments for `publish`. Its label needs the same bounds."""
        return self._candidates[0].arguments()

    def table(self) -> pd.DataFrame:
        """One row a candidate, best first.

        `excess_error` is the expected loss on a new row beyond the true model's, and `relative_error` is that as a
        multiple of the excess error of a fit to the raw labels.
        """
        found = pd.DataFrame(
            {
                "strategy": each.strategy,
                "min_size": each.design.min_size if each.design else None,
                "mechanism": each.privacy.mechanism,
                "bags": each.design.bags if each.design else None,
                "retained_variance": each.design.retained if each.design else None,
                "excess_error": each.error,
                "relative_error": each.error / self._raw_error,
            }
            for each in self._candidates
        )
        return found.astype({"min_size": "Int64", "bags": "Int64"})

    def plot(self) -> "Figure":
        """Predicted error against ε, with each strategy at its best bag size, and against the bag size."""
        from aggspark.analysis.charts import plan_figure  # Matplotlib is slow to import

        epsilons = self._request.epsilon * 2 ** np.arange(-3, 3.1, 0.5)
        points = [
            (epsilon, each.strategy, each.design.min_size if each.design else 0, each.error)
            for epsilon in epsilons
            for each in self._ranked(float(epsilon))
        ]
        errors = pd.DataFrame(points, columns=["epsilon", "strategy", "min_size", "error"])
        return plan_figure(errors, self._request.epsilon, self._raw_error, f"Predicted excess {self._loss}")

    def _ranked(self, epsilon: float) -> list[Candidate]:
        request, sample, found = self._request, self._sample, []
        mechanisms: list[Mechanism] = ["laplace", "gaussian"] if request.delta else ["laplace"]
        for mechanism in mechanisms:
            privacy = request.privacy(mechanism, epsilon)
            labels = BagLabels.calibrate(privacy, request.label_bounds, "mean", request.min_size)
            noise = float(labels.noise_variance(np.ones(1, np.int64))[0])
            found += [Candidate(design, privacy, bag_error(self._belief, design, noise)) for design in self._designs]
            if self._belief.family.canonical:
                operator = MeanOperator.calibrate(privacy, request.label_bounds, sample.matrix)
                if mechanism not in self._grams:
                    self._grams[mechanism] = sample.operator_grams(operator.radius, operator.norm)
                error = operator_error(self._belief, sample.moments, *self._grams[mechanism], operator.noise_variance)
                found.append(Candidate(None, privacy, error))
        return sorted(found, key=lambda each: each.error)

    @property
    def _loss(self) -> str:
        return _LOSSES.get(self._request.family, "negative log-likelihood")

    def _describe(self) -> list[tuple[str, str]]:
        request, sample = self._request, self._sample
        mean = "" if request.family == "gaussian" else f"a mean of {request.mean:.3g}, "
        facts = [
            ("best", str(self._candidates[0])),
            ("rows", f"{sample.rows:,} ({len(sample.matrix):,} read), with {sample.matrix.width:,} features"),
            ("privacy", f"ε = {request.epsilon:g}" + (f", δ = {request.delta:g}" if request.delta else "")),
            ("assumes", f"{mean}a standard deviation of {request.std:.3g}, and {request.explained:.0%} explained"),
            ("error", f"{self._loss} beyond the true model's; raw labels would give {self._raw_error:.3g}"),
        ]
        if sample.modelled.levels == MAX_LEVELS < sample.matrix.levels:
            facts.append(("note", f"Only the {MAX_LEVELS} commonest category levels count, so errors will be larger."))
        return facts

    def _leaders(self) -> list[tuple[str, str, str]]:
        shown = self._candidates[:_SHOWN]
        return [
            ("candidate", "excess error", "× raw labels"),
            *((str(each), f"{each.error:.3g}", f"{each.error / self._raw_error:,.1f}") for each in shown),
        ]

    def __repr__(self) -> str:
        lines = [f"  {name:<40} {error:>12} {ratio:>13}" for name, error, ratio in self._leaders()]
        return "\n".join([facts_text("Plan", self._describe()), "", *lines])

    def _repr_html_(self) -> str:
        header, *leaders = self._leaders()
        title = f"The best {len(leaders)} of {len(self._candidates)} candidates"
        return html_table("Plan", self._describe()) + html_table(title, leaders, header)


def candidates_of(plan: Plan) -> list[Candidate]:
    """Best first. It is no attribute, because every public name is a promise."""
    return plan._candidates  # noqa: SLF001
