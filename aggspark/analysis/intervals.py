"""Metrics and comparisons from bags, with 95% intervals that include the noise. Plain NumPy.

Bags are independent, so a sum over them varies by the sum of its terms' squared residuals. Those show chance and
privacy noise alike. Where there are few bags, the noise's known variance is a floor.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from aggspark.core.arrow import Arrow, vector
from aggspark.core.sums import Sums
from aggspark.fitting.objective.families import BINOMIAL, Family

_EDGE = 1e-12


class Difference(NamedTuple):
    value: float
    low: float
    high: float

    @property
    def better(self) -> bool | None:
        """Whether the first has the lower loss. None if the interval holds 0."""
        return True if self.high < 0 else False if self.low > 0 else None


def metric_sums(bags: Arrow) -> Sums:
    size, label, noise, expected = (
        1.0 * vector(bags, name) for name in ("size", "label", "noise_variance", "prediction")
    )
    gap, predicted = size * (label - expected), size * expected
    terms = np.array([gap * (label - expected), size * noise, size, gap, predicted])
    return {"bags": len(size), "terms": terms.sum(axis=1), "products": terms @ terms.T, "noise": size**2 @ noise}


def bag_metrics(sums: Sums, family: Family) -> dict[str, float]:
    (squares, noise, rows, gap, predicted), bags = sums["terms"], int(sums["bags"])

    def margin(weights: list[float], floor: float = 0.0) -> float:
        """Of a weighted sum of the terms that adds up to 0."""
        variance = np.array(weights) @ sums["products"] @ weights * bags / max(bags - 1, 1)
        return _quantile(bags - 1) * math.sqrt(max(variance, floor)) if bags > 1 else math.inf

    metrics: dict[str, float] = {"rows": int(rows), "bags": bags}
    for name, less, least in (("bag_mse", 0, 0.0), ("bag_mse_less_noise", 1, -math.inf)):
        value = (squares - less * noise) / rows
        width = margin([1, -less, -value, 0, 0]) / rows
        metrics |= {name: value, f"{name}_low": max(value - width, least), f"{name}_high": value + width}
    # A count varies by at least about 1, even where none was seen.
    total, floor = predicted + gap, float(sums["noise"]) + (not family.has_dispersion)
    width = margin([0, 0, 0, 1, -gap / predicted if predicted else 0], floor)
    if family.lowest == 0:
        low, ratio, high = (
            predicted / end if end > 0 else math.inf for end in (max(total, 0) + width, total, total - width)
        )
    elif abs(total) > width:
        low, ratio, high = sorted(predicted / end for end in (total + width, total, total - width))
    else:
        low, ratio, high = -math.inf, predicted / total if total else math.nan, math.inf
    metrics |= {"calibration": ratio, "calibration_low": low, "calibration_high": high}
    return {name: value if isinstance(value, int) else float(value) for name, value in metrics.items()}


def contrast_sums(family: Family, bags: Arrow) -> Sums:
    """For bags with a `first` and a `second` prediction. `count` is the number of labels that a bag's label averages.

    The difference of two losses is a straight line in the label. So noise adds to its variance, and not to its mean.
    """
    size, count, label, noise = (1.0 * vector(bags, name) for name in ("size", "count", "label", "noise_variance"))
    both = np.clip([vector(bags, "first"), vector(bags, "second")], family.lowest + _EDGE, family.highest - _EDGE)
    first, second, exact = both[0], both[1], np.zeros(len(size))

    def difference(at: np.ndarray) -> np.ndarray:
        """In log loss, or else in deviance."""
        return (1 if family.name == BINOMIAL.name else 2) * (
            family.loss(at, first, exact) - family.loss(at, second, exact)
        )

    variances, step = family.variance(both), np.abs(first - second) + np.sqrt(family.variance(first))
    slope = (difference(first + step) - (at_first := difference(first))) / step
    pulls, at_stake = (size * slope) ** 2, np.abs(slope * (second - first)) / 2
    shares = pulls * variances[0] / count
    return {
        "rows": size.sum(),
        "difference": size @ (at_first + slope * (label - first)),
        "seen": (label - both) ** 2 @ pulls,
        "expected": (variances / count + noise) @ pulls,
        "noise": noise @ pulls,
        "at stake": np.array([size @ at_stake, size @ at_stake**2]),
        "shares": np.array([shares.sum(), shares @ shares]),
    }


def contrast(sums: Sums, family: Family) -> Difference:
    """Residuals from the worse model hold its error too, so those from the better one are used."""
    rows, (stake, stake_squares), (shares, share_squares) = float(sums["rows"]), sums["at stake"], sums["shares"]
    value, variance = float(sums["difference"]) / rows, max(sums["seen"].min(), sums["noise"])
    if not share_squares:
        return Difference(value, value, value)
    if family.has_dispersion:
        quantile = _quantile(shares**2 / share_squares - 1)
    else:
        quantile, variance = _quantile(math.inf), max(variance, sums["expected"].min())
    # Other rows would put more or less at stake.
    width = quantile * math.sqrt(variance + max(stake_squares - stake**2 / rows, 0)) / rows
    return Difference(value, value - width, value + width)


def _quantile(freedom: float) -> float:
    return float(special.stdtrit(max(freedom, 1), 0.975))
