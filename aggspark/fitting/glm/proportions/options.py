"""Options that `fit` takes in place of a method's name."""

from typing import Literal, Self

from pydantic import Field, model_validator

from aggspark.core.errors import AggsparkError
from aggspark.fitting.learner import Options


class LMM(Options):
    """Laplacian Mean Map: each bag has its own class means, which `gamma` ties to those of similar bags.

    Similarity `"G,s"` is exp(−distance / `s`) between standardised centroids, with s = 0.5 by default, and `"G"` is
    s = 1. `"nc"` is the normalised association of the two bags' rows.
    """

    method = "lmm"
    positional = ("similarity",)

    similarity: Literal["G", "G,s", "nc"] = "G"
    gamma: float = Field(default=0.1, ge=1e-4, le=1e4)
    s: float | None = Field(default=None, gt=0)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.s is not None and self.similarity != "G,s":
            raise AggsparkError(f'Similarity "{self.similarity}" has no s. Leave it out, or use similarity="G,s".')
        return self

    @property
    def reach(self) -> float:
        """The distance at which similarity falls to 1/e."""
        return self.s or (0.5 if self.similarity == "G,s" else 1.0)


class AMM(Options):
    """Alternating Mean Map: label each bag's rows by their scores, refit, and repeat for up to `rounds`.

    `"min"` calls the highest-scoring rows positive, and `"max"` the lowest. The first scores come from `start`: Mean
    Map, LMM (by name or with options), coefficients of one, or the best of `restarts` random ones.
    """

    positional = ("variant", "start")

    variant: Literal["min", "max"] = "min"
    start: Literal["mean_map", "lmm", "ones", "random"] | LMM = "lmm"
    restarts: int = Field(default=10, ge=1)
    rounds: int = Field(default=50, ge=1)
    seed: int = Field(default=0, ge=0)

    @property
    def name(self) -> str:
        return f"amm_{self.variant}"


class InvCal(Options):
    """Support-vector regression from centroids to log-odds. A proportion off by under `tolerance` costs nothing."""

    method = "invcal"

    tolerance: float = Field(default=0.001, ge=0, lt=0.5)


class ProportionSVM(Options):
    """Alternating proportion-SVM: fit an SVM to guessed labels, guess them again, and keep the best of `restarts`.

    `strictness` is the cost of each row by which a bag misses its proportion, in units of hinge loss.
    """

    method = "proportion_svm"

    strictness: float = Field(default=10.0, gt=0)
    restarts: int = Field(default=3, ge=1)
    seed: int = Field(default=0, ge=0)


class RadoBoost(Options):
    """Boosting on rados, one coefficient in each of `rounds`.

    A large table's rados are nearly equal, so boosting on them stops at a few features and leaves every probability
    near one half. `rescale` first gives them the mean and spread of a tiny table's, and afterwards sets the model's
    scale and intercept from the release's sums. `rescale=False` is the published algorithm.
    """

    method = "radoboost"

    rounds: int = Field(default=1000, ge=1)
    rescale: bool = True
