"""`fit`: releases become a model. It reads only what was published, so it spends no privacy."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from pyspark.sql import DataFrame

from aggspark.core.errors import AggsparkWarning
from aggspark.core.frames import require_frame
from aggspark.fitting.checks import check_labels, check_numbers, look_up, release_list
from aggspark.fitting.data.combining import combined
from aggspark.fitting.data.doubts import few_bag_doubts, swamping, unidentified
from aggspark.fitting.glm.learner import Glm, curves
from aggspark.fitting.learner import Layout, Learner, Options, Task
from aggspark.fitting.level import hold_to_total
from aggspark.fitting.objective.families import FAMILIES
from aggspark.fitting.trees.learner import Trees
from aggspark.models.fitted import Fitted
from aggspark.models.model import Model
from aggspark.releases.manifest import fitted_as
from aggspark.releases.release import Release

LEARNERS: dict[str, type[Learner]] = {"linear": Glm, "trees": Trees}


def fit(
    releases: Release | Sequence[Release],
    family: str = "gaussian",
    method: str | Options = "auto",
    l2: float | Literal["auto"] = "auto",
    intercept: bool = True,
    rows: DataFrame | None = None,
    decay: float = 1.0,
    learner: str | Learner = "linear",
) -> Model:
    """Fit a model of single rows to one release, or to a list of them from oldest to newest.

    `learner` is `"linear"`, `"trees"` or `Trees(…)`. `family` is `"gaussian"`, `"binomial"`, `"poisson"` or `"gamma"`.
    `method="auto"` picks the loss that suits the bags, and the model's summary says why. `l2` penalises standardised
    coefficients, or leaves; `"auto"` leaves it to the learner. `rows` gives the features for releases that hold only
    their members' ids. Each step of age in the list multiplies a release's weight by `decay`. For a linear model,
    `method` also takes options: `LMM`, `AMM`, `InvCal` or `RadoBoost`.
    """
    learner, task = checked_task(learner, family, method, l2, intercept, decay)
    contents = release_list(releases)
    if rows is not None:
        require_frame(rows, "rows")
    data = combined(contents, rows, decay)
    for release in contents:
        check_labels(release, task.family)
    for facts in data.manifests:
        learner.check(
            task, Layout(fitted_as(facts.aggregate), facts.members, facts.strategy, facts.privacy is not None)
        )
    if learner.wants_start(data, task):
        data = data.with_curves()
        task = replace(task, start=curves(data, task.family))
    outcome = learner.learn(data, task)

    predictor, stray = hold_to_total(outcome.predictor, data, task)
    blind = unidentified(data)
    failure = (None if blind else swamping(data, task.family)) or outcome.failure or stray
    doubts = [*(blind or few_bag_doubts(data, task.family)), *outcome.doubts, *filter(None, [failure])]
    manifests = [release.manifest for release in contents]
    for doubt in doubts:
        warnings.warn(doubt, AggsparkWarning, stacklevel=2)
    return Model(
        Fitted(
            encoding=data.encoding,
            label=data.manifests[-1].label,
            family=family,
            predictor=predictor,
            method=outcome.method,
            reason=outcome.reason,
            converged=outcome.converged,
            releases=tuple(manifest.name for manifest in manifests),
            rows=sum(manifest.rows for manifest in manifests),
            bags=data.bag_count,
            private=all(manifest.privacy for manifest in manifests),
            sound=not failure and not blind,
            notes=(*doubts, *outcome.notes),
        )
    )


def checked_task(
    learner: str | Learner, family: str, method: str | Options, l2: float | str, intercept: bool, decay: float
) -> tuple[Learner, Task]:
    """All that can be checked without a release."""
    chosen = learner if isinstance(learner, Learner) else look_up("learner", learner, LEARNERS)()
    name, options = (method.name, method) if isinstance(method, Options) else (method, None)
    kind = look_up("family", family, FAMILIES)
    check_numbers(l2, intercept, decay)
    task = Task(kind, name, options, None if l2 == "auto" else float(l2), intercept)
    chosen.check(task)
    return chosen, task
