"""Trees start from a part of the curves, and see only bags. What totals alone showed is given back afterwards.

A pilot's totals need none of this, since the bags beside them hold four times their rows.
"""

import numpy as np

from aggspark.fitting.data.training import TrainingData
from aggspark.fitting.objective.families import Family
from aggspark.models.forest import Forest
from aggspark.models.linear import Linear
from aggspark.models.predictor import Predictor

_ROWS, _STEPS = 20_000, 12


def restored(forest: Forest, curves: Predictor, data: TrainingData, family: Family) -> Forest:
    """With its start stretched until its predictions rise along the curves as much as the curves' own do."""
    if not (start := forest.start) or not forest.trees:
        return forest
    rows, encoding = data.sample(_ROWS), data.encoding
    scores, own = rows.with_offsets(forest.scores(encoding, rows)), start.scores(encoding, rows)
    wanted = family.mean(rows.with_offsets(curves.scores(encoding, rows)))
    wanted += family.mean(scores).mean() - wanted.mean()
    design, theta = np.column_stack([np.ones(len(rows)), own - own.mean()]), np.zeros(2)
    for _ in range(_STEPS):
        means = family.mean(scores + design @ theta)
        step = np.linalg.lstsq(design.T * family.slope(means) @ design, (wanted - means) @ design)[0]
        theta += step / max(1, 2 * abs(step[1]))
    shift, stretch = theta
    if not stretch > 0:
        return forest
    fields = {"coefficients": ((1 + stretch) * start.weights).tolist(), "intercept": (1 + stretch) * start.intercept}
    return forest.model_copy(update={"start": Linear(**start.model_dump() | fields)}).shifted(
        shift - stretch * own.mean()
    )
