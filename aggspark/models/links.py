"""From a predictor's score to the expected label."""

from typing import Literal

import numpy as np
from scipy import special

from aggspark.features.matrix import Floats

FamilyName = Literal["gaussian", "binomial", "poisson", "gamma", "tweedie"]

LINKS = {"gaussian": "identity", "binomial": "logit", "poisson": "log", "gamma": "log", "tweedie": "log"}
MAX_LOG_MEAN = 700.0  # exp() of more overflows a double.


def expected_label(family: str, scores: Floats) -> Floats:
    if LINKS[family] == "identity":
        return scores
    return special.expit(scores) if LINKS[family] == "logit" else np.exp(np.minimum(scores, MAX_LOG_MEAN))


def score_of(family: str, mean: float) -> float:
    """Noise may have put the mean out of range."""
    if LINKS[family] == "identity":
        return mean
    return float(special.logit(np.clip(mean, 1e-9, 1 - 1e-9)) if LINKS[family] == "logit" else np.log(max(mean, 1e-9)))
